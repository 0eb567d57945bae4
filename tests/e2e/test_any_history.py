"""Whatever a user does between builds, and during them, each build that succeeds is right and loses nothing."""

import collections
import hashlib
import itertools
import json
import os
import re
import shlex
import shutil
import signal
import time
from pathlib import Path

from harness import Tool, commit, git, on_a_copy, processes_in, ran, script, until_it_starts, wait_for
from hypothesis import HealthCheck, Phase, assume, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test
from tiny_source import OPS, append_mark, during_compile, make_tiny, marked, marks_in

from xpubuild.config.options import BUILD_FLAGS

QUICK_ACTIONS, LONG_ACTIONS = 20, 2000
LONG_AGO = 1_500_000_000
SUBMODULE = "third_party/ideep"

# A switch, or an option with fixed choices, needs no entry here. Any other new option fails the test below.
SAMPLE_VALUES = {
    "torch": ["2.5.0", "2.5.1", "../own.toml"],
    "set": ["CXXFLAGS=-DTINY=1", "CXXFLAGS=-DTINY=2", "BUILD_TEST=0", "UNUSED="],
    "patch": ["../add.patch"],
    "arch": ["none"],
    "dev-date": ["20250101", "20250102"],
    "jobs": ["1", "3"],
    "cache-size": ["30G"],
    "target": ["c10"],
    "pass-env": ["HOME"],
    "test": ["python ../../../../check.py"],
}
LEFT_OUT = {
    "the actions give it": ["source", "workdir", "cache-dir", "settings", "redo", "until", "yes", "json"],
    "the actions give all choices anew": [
        "fresh",
        "amend",
        "no-develop",
        "no-sandbox",
        "no-portable",
        "no-pip-runtime",
    ],
    "it names another source": ["ref", "xpu-ops", "onednn", "lock", "bundle"],
    "it needs another system": ["distro", "sandbox", "sandbox-root", "toolchain", "python", "driver", "pti"],
    "it needs a server": ["with", "remote-cache", "from-nightly", "distcc", "offline"],
    "it needs an environment of the user's, or --develop": ["into", "debug-file"],
    "the tiny source has no SYCL code": ["portable", "pip-runtime"],
}


def option_values():
    left_out = set(itertools.chain(*LEFT_OUT.values()))
    values = {}
    for flag in BUILD_FLAGS:
        if flag.name in left_out:
            continue
        values[flag.name] = [True] if flag.kind == "switch" else list(flag.choices or SAMPLE_VALUES.get(flag.name, ()))
    return values


def test_every_option_is_tried_or_left_out_for_a_reason():
    assert [name for name, values in option_values().items() if not values] == []


class World:
    """What all the histories share: the tiny source, two warm workdirs, and what was learnt of clean builds."""

    def __init__(self, directory, cache, copy_sample):
        self.directory = directory / "user"
        self.sample = copy_sample(self.directory / "sample")
        self.checkout = make_tiny(self.sample)
        # Where "lib.h" is looked for, in order. git sees the first, and ignores the second.
        outside = [self.directory / name for name in ("early", "late")]
        self.header_places = [self.checkout / "c10/parts", self.checkout / "c10/ignored", *outside]
        append_mark(outside[-1] / "lib.h", "system")
        directories = " ".join(f'"{place}"' for place in outside)
        for name, line in (
            ("c10/parts/first.cpp", '#include "lib.h"'),
            ("CMakeLists.txt", f"target_include_directories(c10 PRIVATE c10/ignored {directories})"),
            (".gitignore", "/c10/ignored/"),
        ):
            with (self.checkout / name).open("a") as file:
                file.write(f"{line}\n")
        commit(self.checkout)
        self.tools = [Tool(self.directory / name, cache) for name in ("first", "second")]
        self.judge = Tool(self.directory / "judge", cache)
        script(self.directory / "own.toml", 'format = 1\nextends = "2.5.1"\nwhen.always.flags.CXXFLAGS = "-DTINY=9"\n')
        hunk = f"@@ -0,0 +1 @@\n+{marked('patched.cpp', 'patched')}"
        script(self.directory / "add.patch", f"--- /dev/null\n+++ b/c10/parts/patched.cpp\n{hunk}")
        for tool in (*self.tools, self.judge):
            tool.build("--source", self.checkout, "--device", "cpu", "--until", "python")
        self.clean_results = {}
        self.wheels = {}
        self.actions = collections.Counter()
        self.counts = collections.Counter()

    def clean_build(self, flags):
        """Its marks, and its wheel's name and digest. Only the venv and the checks of the compilers are kept."""
        work = self.judge.work
        for name in ("pytorch", "dist", "wheel"):
            shutil.rmtree(work / name, ignore_errors=True)
        for file in (work / "state").glob("*.json"):
            if file.stem not in ("system", "toolchain", "python", "env", "probe"):
                file.unlink()
        wheel = Path(self.judge.build(*flags, "--no-compiler-cache", "--until", "wheel")["wheel"])
        self.counts["clean builds"] += 1
        return marks_in(wheel), wheel.name, digest(wheel)


def digest(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


def action(alone=False, **arguments):
    """A rule, which a build follows now and then.

    With `alone`, a build goes before it too. Any other change would run the stages that overlook this one.
    """

    def decorate(function):
        def run(self, builds, **values):
            self.world.actions[function.__name__] += 1
            if builds and alone:
                self.build_and_check()
            function(self, **values)
            if builds:
                self.build_and_check()

        run.__name__ = function.__name__
        return rule(builds=st.sampled_from([False, True, False]), **arguments)(run)

    return decorate


ANY = st.integers(0, 11)
OPTION = st.sampled_from(sorted(option_values()))


class History(RuleBasedStateMachine):
    world: World

    def __init__(self):
        super().__init__()
        self.copy = on_a_copy(self.world.directory)
        self.copy.__enter__()
        self.checkout, self.ops = self.world.checkout, self.world.checkout / OPS
        self.tool = self.world.tools[0]
        self.options = {}
        self.numbers = itertools.count()
        self.backups = {}
        self.test_passes = True
        self.owns_the_ops = False
        self.ops_commits = []
        self.marks_in_workdirs = collections.defaultdict(set)
        self.write_test()

    @initialize(develop=st.booleans(), device=st.sampled_from(["cpu", "xpu", "cpu"]), number=st.integers())
    def first_build(self, develop, device, number):
        # Hypothesis first tries the history of all zeros, which repeats one action and never builds.
        assume(number)
        self.options = {"device": device, "develop": develop}
        self.build_and_check()

    def teardown(self):
        self.copy.__exit__(None, None, None)

    # What users do to their checkout.

    @action(which=ANY, keeps_old_time=st.booleans())
    def edit(self, which, keeps_old_time):
        file = self.pick(which)
        self.backups[file] = file.read_text()
        append_mark(file, self.new_mark())
        if keeps_old_time:
            os.utime(file, (LONG_AGO, LONG_AGO))

    @action()
    def restore_backups_with_their_old_time(self):
        for file, text in self.backups.items():
            if file.exists():
                self.restore(file, text)

    @action(directory=st.sampled_from(["c10/parts/{}.cpp", "minitorch/{}.py"]))
    def add(self, directory):
        mark = self.new_mark()
        append_mark(self.checkout / directory.format(mark), mark)

    @action(which=ANY, renames=st.booleans())
    def delete_or_rename(self, which, renames):
        files = self.removable_files()
        if not files:
            return
        file = files[which % len(files)]
        if renames:
            file.rename(file.with_stem(self.new_mark()))
        else:
            file.unlink()

    @action()
    def commit(self):
        commit(self.checkout)

    @action(branch=st.sampled_from(["topic", "main"]))
    def switch_branch(self, branch):
        commit(self.checkout)
        exists = git(self.checkout, "branch", "--list", branch)
        git(self.checkout, "switch", *([] if exists else ["--create"]), branch)

    @action(stages_it=st.booleans())
    def bump_the_submodule(self, stages_it):
        append_mark(self.checkout / SUBMODULE / "include/ideep.h", self.new_mark())
        commit(self.checkout / SUBMODULE)
        if stages_it:
            git(self.checkout, "add", SUBMODULE)

    @action(on_a_branch=st.booleans())
    def commit_in_the_ops(self, on_a_branch):
        if not self.ops.exists():
            git(self.checkout, "clone", "--quiet", self.world.sample / "ops", OPS)
        if on_a_branch:
            git(self.ops, "switch", "--create", self.new_mark())
        append_mark(self.ops / "src/op.cpp", self.new_mark())
        self.ops_commits.append(commit(self.ops))
        self.owns_the_ops = True

    @action()
    def move_the_pin(self):
        append_mark(self.world.sample / "ops/src/op.cpp", self.new_mark())
        (self.checkout / "third_party/xpu.txt").write_text(f"{commit(self.world.sample / 'ops')}\n")

    @action(name=st.sampled_from(["c10/sum.cpp", "c10/parts/mine.cpp", "minitorch/mine.py", "my_repro.py"]))
    def edit_the_workdirs_source(self, name):
        if (self.tool.work / "pytorch/setup.py").exists():
            mark = self.new_mark()
            append_mark(self.tool.work / "pytorch" / name, mark)
            self.marks_in_workdirs[self.tool.work].add(mark)

    @action(alone=True, which=ANY)
    def write_a_header_that_may_hide_another(self, which):
        file = self.world.header_places[which % 4] / "lib.h"
        script(file, marked(file, self.new_mark()))
        os.utime(file, (LONG_AGO, LONG_AGO))

    @action(alone=True)
    def remove_the_header_that_hides_the_others(self):
        if len(headers := self.headers()) > 1:
            headers[0].unlink()

    @action()
    def change_the_test_script(self):
        self.options["test"] = SAMPLE_VALUES["test"][0]
        self.test_passes = not self.test_passes
        self.write_test()

    # What users do with xpubuild.

    @action(alone=True, name=OPTION, which=ANY)
    def change_an_option(self, name, which):
        values = option_values()[name]
        self.options[name] = values[which % len(values)]
        # A switch together with its opposite is refused.
        self.options.pop(name.removeprefix("no-") if name.startswith("no-") else f"no-{name}", None)
        if self.options.get("develop") and self.options.get("patch"):
            del self.options["develop" if name == "patch" else "patch"]

    @action(alone=True, which=ANY)
    def change_the_release(self, which):
        self.options["torch"] = SAMPLE_VALUES["torch"][which % 3]

    @action(which=ANY)
    def drop_an_option(self, which):
        names = sorted(self.options.keys() - {"device"})
        if names:
            del self.options[names[which % len(names)]]

    @action()
    def switch_develop(self):
        self.options.pop("patch", None)
        self.options["develop"] = not self.options.get("develop")

    @action()
    def use_the_other_workdir(self):
        self.tool = next(tool for tool in self.world.tools if tool is not self.tool)

    @action(flags=st.sampled_from([(), ("--stage", "compile"), (), ("--stage", "wheel"), ("--all",)]))
    def clean(self, flags):
        before = self.users_state()
        self.tool.run("clean", *flags)
        self.check_nothing_is_lost(before)
        displaced = self.tool.work / "displaced"
        # A workdir that still holds something stays xpubuild's.
        assert not displaced.exists() or (self.tool.work / ".xpubuild").exists()

    @rule(stage=st.sampled_from(["compile", "source", "patch", "configure", "wheel"]))
    def redo(self, stage):
        self.world.actions["redo"] += 1
        self.build_and_check("--redo", stage)

    @action(stage=st.sampled_from(["compile", "source", "configure", "wheel"]), tenths=st.integers(0, 4))
    def kill_a_build(self, stage, tenths):
        before, wait = self.users_state(), until_it_starts(self.tool, stage)
        with self.tool.start("build", "--yes", *self.flags(), "--redo", stage) as build:
            wait(build)
            time.sleep(tenths / 10)
            build.send_signal(signal.SIGKILL)
        wait_for(lambda: not processes_in(self.world.directory))
        self.check_nothing_is_lost(before)

    @rule(which=ANY, undone=st.sampled_from(["afterwards", "during", "never"]))
    def edit_during_a_build(self, which, undone):
        self.world.actions["edit_during_a_build"] += 1
        file = self.pick(which)
        text, line, path = file.read_text(), marked(file.name, self.new_mark()), shlex.quote(str(file))
        during_compile(self.world.sample, "before", f"printf %s {shlex.quote(line)} >> {path}")
        if undone == "during":
            during_compile(self.world.sample, "after", f"printf %s {shlex.quote(text)} > {path}; touch -d @1 {path}")
        self.build("--redo", "compile")
        if undone == "afterwards":
            self.restore(file, text)
        for hook in ("before", "after"):
            (self.world.sample / "hooks" / hook).unlink(missing_ok=True)
        self.build_and_check()

    # What must hold.

    def build_and_check(self, *more):
        before = self.users_state()
        result = self.build(*more)
        self.check_nothing_is_lost(before)
        # It stops before there is a result, so it lasts for one build.
        if self.options.pop("target", None):
            self.build_and_check()
            return
        if self.runs_tests():
            assert (result["status"] == "ok") == self.test_passes
        if result["status"] != "ok":
            self.test_passes = True
            self.write_test()
            result = self.tool.build(*self.flags())
        self.world.counts["checked builds"] += 1
        self.check_the_result(result)
        again = self.tool.build(*self.flags())
        assert ran(again) == (["verify"] if self.runs_tests() else [])
        # Tests take longer than builds, so they come back only with the next change of their script.
        self.options.pop("test", None)

    def build(self, *more):
        done = self.tool.run("build", "--yes", "--json", *self.flags(), *more, code=None)
        if done.returncode == 2 and "--redo patch" in done.stderr:
            self.world.counts["refused edits"] += 1
            done = self.tool.run("build", "--yes", "--json", *self.flags(), "--redo", "patch", code=None)
        result = json.loads(done.stdout)
        assert done.returncode == 0 or "The test `" in result["error"], done.stderr
        return result

    def check_the_result(self, result):
        wheel = Path(result["wheel"] or self.checkout / "minitorch")
        found = marks_in(wheel)
        assert {mark for mark in found if not mark.startswith(("flag", "patched"))} == self.marks_of_the_source()

        shaping = {name: value for name, value in self.options.items() if name not in ("develop", "test", "jobs")}
        # A clean build is of a copy, which lacks the files that git ignores.
        header = marks_in(self.headers(with_ignored=False)[0])
        found = (found - marks_in(self.headers()[0])) | header
        key = repr((self.users_state(), self.marks_of_the_source(sorted), header, sorted(shaping.items())))
        if key not in self.world.clean_results:
            self.world.clean_results[key] = self.world.clean_build(self.flags(shaping))
        clean_marks, clean_name, clean_digest = self.world.clean_results[key]
        assert found == clean_marks
        if not result["wheel"]:
            assert result["version"] in (self.checkout / "minitorch/version.py").read_text()
            return

        assert wheel.name == clean_name and f"-{result['version']}-" in wheel.name
        # Debug information holds the workdir's path.
        has_paths = self.options.get("profile") in ("debug", "profile")
        assert has_paths or digest(wheel) == clean_digest
        # A wheel's name no more shows a header outside the source than it does the system's libraries.
        name = (wheel.name, *header, self.tool.work if has_paths else None)
        assert self.world.wheels.setdefault(name, digest(wheel)) == digest(wheel)

    def check_nothing_is_lost(self, before):
        assert self.users_state() == before
        if self.ops_commits:
            assert set(self.ops_commits) <= set(git(self.ops, "rev-list", "--all").split())
        for work, marks in self.marks_in_workdirs.items():
            assert marks <= marks_in(work / "pytorch", work / "displaced")

    # Helpers.

    def users_state(self):
        repositories = [self.checkout, self.checkout / SUBMODULE, *([self.ops] if self.owns_the_ops else [])]
        heads = [git(directory, "rev-parse", "HEAD", "--symbolic-full-name", "HEAD") for directory in repositories]
        files = [*self.editable_files(), self.checkout / "third_party/xpu.txt", *self.checkout.glob("c10/*/lib.h")]
        return heads, [(str(file), file.read_text()) for file in files]

    def marks_of_the_source(self, collect=set):
        marks = marks_in(*(file for file in self.editable_files() if not file.is_relative_to(self.ops)))
        marks |= marks_in(self.headers()[0])
        if self.options["device"] == "xpu" and self.owns_the_ops:
            marks |= marks_in(self.ops / "src")
        elif self.options["device"] == "xpu":
            pin = (self.checkout / "third_party/xpu.txt").read_text().strip()
            marks.update(re.findall(r"MARK:(\w+)", git(self.world.sample / "ops", "show", f"{pin}:src/op.cpp")))
        return collect(marks)

    def headers(self, with_ignored=True):
        """The first is the one that the compiler is to read."""
        sees_ignored = with_ignored and self.options.get("develop")
        files = [place / "lib.h" for place in self.world.header_places if sees_ignored or place.name != "ignored"]
        return [file for file in files if file.exists()]

    def removable_files(self):
        return sorted([*self.checkout.glob("c10/parts/m*.cpp"), *self.checkout.glob("minitorch/m*.py")])

    def editable_files(self):
        names = ["c10/sum.cpp", "c10/common.h", f"{SUBMODULE}/include/ideep.h", "minitorch/__init__.py"]
        if self.owns_the_ops:
            names.append(f"{OPS}/src/op.cpp")
        return [self.checkout / name for name in names] + self.removable_files()

    def pick(self, which):
        files = self.editable_files()
        return files[which % len(files)]

    def restore(self, file, text):
        file.write_text(text)
        os.utime(file, (LONG_AGO, LONG_AGO))

    def new_mark(self):
        return f"m{next(self.numbers)}"

    def write_test(self):
        script(self.tool.directory.parent / "check.py", f"raise SystemExit({int(not self.test_passes)})\n")

    def runs_tests(self):
        # The sample's own checks run kernels, which the tiny source does not have.
        return bool(self.options.get("test")) and self.options["device"] == "cpu"

    def flags(self, options=None):
        words = ["--source", self.checkout]
        for name, value in (options or self.options).items():
            if value:
                words += [f"--{name}"] if value is True else [f"--{name}", value]
        if options is None and not (self.runs_tests() or self.options.get("target")):
            words += ["--until", "wheel"]
        return words


def test_any_history_of_actions(toolchain, cache, copy_sample, tmp_path, request, monkeypatch):
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_DATE", "1730160000 +0000")
    wanted = LONG_ACTIONS if request.config.getoption("--long") else QUICK_ACTIONS
    wanted = int(os.environ.get("TESTS_ACTIONS", wanted))
    History.world = world = World(tmp_path, cache, copy_sample)
    # A failure's history is printed as it was: shrinking it would take hours.
    limits = settings(
        max_examples=1,
        stateful_step_count=min(wanted + 1, 40),  # One step is the first build.
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    for number in itertools.count(int(os.environ.get("TESTS_SEED", 0))):
        run_state_machine_as_test(seed(number)(History), settings=limits)
        print(f"seed {number}: {world.actions.total()} actions, {dict(world.counts)}")
        if world.actions.total() >= wanted:
            break
    print(dict(world.actions))
    assert world.counts["checked builds"] >= wanted / 10
