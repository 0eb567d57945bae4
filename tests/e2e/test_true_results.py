"""A build's result, id and verdict are those of its inputs, whatever file times and earlier runs say."""

import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest
from harness import Tool, commit, git, ran, script, wait_for
from tiny_source import append_mark, during_compile, marked, marks_in


@pytest.fixture
def developer(tiny):
    tiny.flags += ("--develop",)
    tiny.build()
    return tiny


@pytest.fixture
def tester(tiny):
    """Its builds go on to `verify`."""
    tiny.flags = tiny.flags[:4]
    return tiny


def built_marks(tool):
    return marks_in(tool.checkout / "minitorch")


def test_another_release_gives_a_wheel_of_that_version(tiny):
    tiny.build("--torch", "2.5.0")
    result = tiny.build("--torch", "2.5.1")
    assert ran(result) == ["wheel"] and result["version"].startswith("2.5.1+")
    with zipfile.ZipFile(result["wheel"]) as wheel:
        assert result["version"] in wheel.read("minitorch/version.py").decode()
    # The recipe's own value changes no stage's input, only the id.
    assert list(tiny.reruns("--torch", "2.5.1", "--set", "BUILD_TEST=0")) == ["wheel"]


def test_a_cmake_file_that_a_variable_names_is_an_input(tiny):
    file = script(tiny.directory / "mine.cmake", "add_compile_definitions(TINY=1)\n")
    first = tiny.build("--set", f"CMAKE_PROJECT_INCLUDE_BEFORE={file}")
    file.write_text("add_compile_definitions(TINY=2)\n")
    second = tiny.build("--set", f"CMAKE_PROJECT_INCLUDE_BEFORE={file}")
    assert first["version"] != second["version"] and "flag2" in marks_in(Path(second["wheel"]))


def test_a_header_that_the_flags_name_is_an_input(tiny):
    header = script(tiny.directory / "mine.h", "#define TINY 1\n")
    tiny.build("--set", f"CXXFLAGS=-include {header}")
    header.write_text("#define TINY 2\n")
    assert "flag2" in marks_in(Path(tiny.build("--set", f"CXXFLAGS=-include {header}")["wheel"]))


def test_an_empty_variable_is_not_an_unset_one(tiny):
    tiny.build("--until", "env")
    assert tiny.reruns("--set", "A=")["env"] == "A changed from nothing to an empty text"


def test_the_bill_of_materials_names_edits_and_a_source_without_commits(tiny):
    def parts():
        document = json.loads(Path(f"{tiny.build()['wheel']}.spdx.json").read_text())
        return {package["name"] for package in document["packages"]}

    append_mark(tiny.checkout / "c10/sum.cpp", "edited")
    assert "uncommitted edits to minitorch" in parts()
    shutil.rmtree(tiny.checkout / ".git")
    assert "minitorch source" in parts()


def test_two_tests_are_not_one_and_a_changed_script_is_run(tester):
    tester.build("--test", "false; true")
    assert tester.build("--test", "false", "--test", "true", code=1)["failed_stage"] == "verify"
    check = script(tester.directory / "check.sh", "true")
    tester.build("--test", check)
    check.write_text("false")
    assert tester.build("--test", check, code=1)["failed_stage"] == "verify"


def test_a_restored_backup_is_compiled_despite_its_old_time(developer):
    file = developer.checkout / "c10/common.h"
    backup = shutil.copy2(file, developer.directory / "backup")
    append_mark(file, "undone")
    developer.build()
    assert "undone" in built_marks(developer)
    shutil.move(backup, file)
    developer.build()
    assert "undone" not in built_marks(developer) and ran(developer.build()) == []


@pytest.mark.parametrize("undone_during_the_build", [False, True])
def test_an_edit_during_a_build_that_is_undone_is_not_up_to_date(developer, undone_during_the_build):
    file = developer.checkout / "c10/sum.cpp"
    backup = shutil.copy2(file, developer.directory / "backup")
    during_compile(developer.sample, "before", f"echo '{marked(file, 'undone')}' >> {file}")
    if undone_during_the_build:
        during_compile(developer.sample, "after", f"cp -p {backup} {file}")
    done = developer.run("build", *developer.flags, "--redo", "compile")
    shutil.copy2(backup, file)
    developer.build()
    assert "undone" not in built_marks(developer) and ran(developer.build()) == []
    assert "c10/sum.cpp changed during the build" in done.stdout + done.stderr


def test_what_was_compiled_by_hand_and_undone_is_compiled_again(developer):
    file = developer.checkout / "c10/sum.cpp"
    backup = shutil.copy2(file, developer.directory / "backup")
    append_mark(file, "undone")
    developer.run("shell", "--command", "ninja -C build install")
    assert "undone" in built_marks(developer)
    shutil.copy2(backup, file)
    developer.build()
    assert "undone" not in built_marks(developer)


def test_ninja_by_hand_installs_a_library_that_was_linked_in_the_same_second(developer):
    """CMake compares whole seconds, and would call the installed one up to date."""
    append_mark(developer.checkout / "c10/sum.cpp", "edited")
    same_time = "touch -r build/lib/libc10.so minitorch/lib/libc10.so"
    developer.run("shell", "--command", f"ninja -C build && {same_time} && ninja -C build install")
    assert "edited" in built_marks(developer)


def test_deleted_libraries_are_installed_again(developer):
    shutil.rmtree(developer.checkout / "minitorch/lib")
    assert ran(developer.build()) == ["compile"] and "common" in built_marks(developer)


def test_a_branch_is_followed_although_a_later_stage_was_once_interrupted(tiny):
    tiny.flags = ("--source", tiny.checkout.as_uri(), "--ref", "main", "--device", "cpu")
    test = f"touch {tiny.directory}/waiting; sleep 600"
    with tiny.start("build", *tiny.flags, "--test", test) as build:
        wait_for((tiny.directory / "waiting").exists)
        build.terminate()
    append_mark(tiny.checkout / "c10/sum.cpp", "newer")
    commit(tiny.checkout)
    assert "newer" in marks_in(Path(tiny.build("--test", test, "--until", "wheel")["wheel"]))


def test_two_workdirs_take_turns_in_one_checkout(tiny):
    tiny.flags += ("--develop",)
    other = Tool(tiny.directory / "other", tiny.cache, (*tiny.flags, "--set", "CXXFLAGS=-DTINY=1"))
    tiny.build("--set", "CXXFLAGS=-DTINY=2")
    other.build()
    told = tiny.run("shell", "--command", "true")
    during_compile(tiny.sample, "before", f"cd {tiny.directory}; touch waiting; until [ -f go ]; do sleep 0.1; done")
    with tiny.start("build", "--until", "wheel") as build:
        try:
            wait_for(lambda: (tiny.directory / "waiting").exists() or build.poll() is not None)
            assert "only one build tree" in other.build(code=4)["error"]
            other.run("clean", code=4)
        finally:
            (tiny.directory / "go").touch()
    assert build.returncode == 0 and "flag2" in built_marks(tiny)
    assert f"holds the build of {other.work}" in told.stdout + told.stderr


def test_a_stale_submodule_is_named_when_the_build_fails(tiny):
    ideep = tiny.checkout / "third_party/ideep"
    old = git(ideep, "rev-parse", "HEAD")
    script(ideep / "include/new.h", "")
    commit(ideep)
    with (tiny.checkout / "c10/sum.cpp").open("a") as file:
        file.write("#include <new.h>\n")
    commit(tiny.checkout)
    git(ideep, "checkout", old)
    ending = tiny.run("build", *tiny.flags, code=1).stderr.partition("  log: ")[2]
    assert "third_party/ideep" in ending and "git submodule update" in " ".join(ending.split())


def commits_that_count_up(checkout):
    commits = []
    for number in (1, 2, 3):
        with (checkout / "minitorch/__init__.py").open("a") as file:
            file.write(f"V = {number}\n")
        commits.append(commit(checkout, f"v{number}"))
    return commits


@pytest.mark.long
def test_bisect_notices_a_corrected_test_script(tester):
    first, second, third = commits_that_count_up(tester.checkout)
    check = tester.directory / "check.py"
    for threshold, culprit in ((3, third), (2, second)):
        check.write_text(f"import minitorch, sys; sys.exit(minitorch.V >= {threshold})")
        search = ("--good", first, "--bad", third, "--test", f"python {check}")
        assert tester.json("bisect", *tester.flags, *search)["commit"] == culprit


def test_bisect_builds_the_source_that_the_workdir_remembers(tester):
    good = git(tester.checkout, "rev-parse", "HEAD")
    (tester.checkout / "c10/sum.cpp").write_text("not C++")
    bad = commit(tester.checkout)
    tester.build("--until", "source")
    assert tester.json("bisect", "--good", good, "--bad", "main", "--broken-build")["commit"] == bad


@pytest.mark.long
def test_a_night_without_changes_still_runs_the_tests(tiny):
    check = script(tiny.directory / "check.sh", "true")
    script(tiny.directory / "m.toml", f'source = "{tiny.checkout}"\ndevice = "cpu"\ntest = ["{check}"]\n')

    def night(day, code=0):
        words = ("nightly", "--matrix", "m.toml", "--workdir", "nights", "--date", f"2025010{day}")
        return tiny.json(*words, code=code)["cells"][0]

    passed, unchanged = night(1), night(2)
    assert (passed["state"], unchanged["state"], unchanged["wheels"]) == ("passed", "unchanged", passed["wheels"])
    check.write_text("false")
    assert night(3, code=1)["stage"] == "verify"
    assert len(list(tiny.directory.glob("nights/cells/default/logs/wheel-*.log"))) == 1


def test_the_report_of_a_failed_test_replays_as_a_failure(tester):
    tester.build("--test", "exit 7", code=1)
    tester.run("report", "--output", "report.tar.gz")
    assert "--test exit 7" in tester.run("build", "--lock", "report.tar.gz", code=3).stderr
    assert "exit code 7" in tester.json("build", "--lock", "report.tar.gz", "--trust-lock", code=1)["error"]


def test_a_report_names_the_commit_of_the_ops(tiny):
    tiny.run("build", "--yes", "--source", tiny.checkout, "--until", "source")
    assert git(tiny.sample / "ops", "rev-parse", "HEAD") in tiny.run("report").stdout


def test_a_test_is_told_of_a_source_directory_only_if_there_is_one(tester):
    wheel = tester.build("--test", 'test -f "$XPUBUILD_SOURCE_DIR/setup.py"')["wheel"]
    tester.run("verify", "--wheel", wheel, "--test", 'test -z "${XPUBUILD_SOURCE_DIR+set}"')


def test_an_edit_of_the_same_size_and_time_in_the_workdir_is_seen(tiny):
    tiny.build()
    file = tiny.work / "pytorch/c10/common.h"
    before = file.stat()
    file.write_text(file.read_text().replace("MARK:common", "MARK:COMMON"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert "c10/common.h" in tiny.build(code=2)["error"]
