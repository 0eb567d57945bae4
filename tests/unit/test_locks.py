"""Lock files: reading, writing, replaying, and what needs the user's trust."""

import json

import msgspec
import pytest
from harness import ROOT
from msgspec.structs import replace

from xpubuild.cli import output
from xpubuild.config import recipes
from xpubuild.config.options import Options
from xpubuild.config.places import OPS_DIRECTORY
from xpubuild.config.user_options import UserOptions
from xpubuild.engine.checkpoints import Checkpoint
from xpubuild.environment.build import Build, Resolved, fetcher_for
from xpubuild.errors import UsageError
from xpubuild.pipeline.lock.differences import differences_after, differences_before
from xpubuild.pipeline.lock.replay import Replay
from xpubuild.pipeline.lock.write import write_lock
from xpubuild.repro.report import BugReport, write_archive
from xpubuild.resolve.build_spec import MOCK_OPS_NOTICE
from xpubuild.resolve.facts import CheckoutFacts, HostFacts
from xpubuild.resolve.make_spec import make_spec
from xpubuild.source.patches import read_patches
from xpubuild.store import encode_stored
from xpubuild.vcs.checkout import Edit
from xpubuild.workdir.lock import (
    CHECKSUMS,
    NAME,
    Compiler,
    LockedRepository,
    LockedSource,
    Package,
    checksums,
    read_lock,
)
from xpubuild.workdir.pins import Patch, Pin
from xpubuild.workdir.results import EnvResult, PythonResult, SourceResult, ToolchainResult

STORED = ROOT / "tests/stored/format-1" / NAME
RELEASE = recipes.release("2.5.1")
OTHER_COMMIT, OPS_COMMIT = "a" * 40, "b" * 40
FORK = "https://git.invalid/fork.git"
PACKAGES = {"some-package": Package("1.0", "c" * 64)}
NEWER_PACKAGES = {"some-package": Package("2.0", "d" * 64)}


def at(commit, **more):
    return Pin(identity=commit, commits={"": commit}, **more)


@pytest.fixture
def build_with(tmp_path):
    """A build of the release for Debian 12, as a host of another distro sees it."""
    host = HostFacts("ubuntu 24.04", False, tmp_path, tmp_path / "cache", lambda: (), lambda: None)

    def make(**chosen):
        usual = {"distro": "debian12", "torch": "2.5.1", "arch": "none", "workdir": str(tmp_path / "work")}
        spec = make_spec(Options(**usual | chosen), host, CheckoutFacts())
        ops = Pin(identity="sample") if spec.ops else None
        return Build(spec, Resolved(at(RELEASE.commit), ops, read_patches(spec, pinner=None)), fetcher_for(spec))

    return make


def finish(build, stage, result):
    stored = json.loads(msgspec.json.encode(result))
    build.results.checkpoints.write(stage, Checkpoint(state="done", result=stored))


def written(build, stale=()):
    write_lock(build, stale)
    return read_lock(build.layout.lock_file)


@pytest.fixture
def lock(build_with):
    return written(build_with())


@pytest.fixture
def replay_of(tmp_path):
    def replay(lock, **own_choices):
        (tmp_path / "theirs.json").write_bytes(encode_stored(lock))
        return Replay(tmp_path / "theirs.json", UserOptions(**own_choices))

    return replay


def test_a_lock_without_the_optional_keys_is_read():
    lock = read_lock(STORED)
    assert (lock.options["distro"], lock.toolchain.version) == ("debian12", "2024.2.1")
    assert (lock.notices, lock.ocloc_packages, lock.source_packages, lock.toolchain.pti_packages) == ([], {}, {}, {})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_lock_that_went_through_windows_is_read(tmp_path, encoding):
    (tmp_path / NAME).write_text(STORED.read_text(), encoding, newline="\r\n")
    assert read_lock(tmp_path / NAME) == read_lock(STORED)


def test_an_unknown_key_is_ignored(tmp_path):
    (tmp_path / NAME).write_text(json.dumps(json.loads(STORED.read_text()) | {"added_later": 1}))
    assert read_lock(tmp_path / NAME) == read_lock(STORED)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "not a whole lock file"),
        ('{"format": 1, "version": "2.5', "not a whole lock file"),
        ('{"format": 1, "version": "1", "options": {}}', "`source`"),
        ('{"format": 3}', "has format 3"),
    ],
)
def test_what_is_no_lock_is_refused(tmp_path, text, problem):
    (tmp_path / NAME).write_text(text)
    with pytest.raises(UsageError, match=problem):
        read_lock(tmp_path / NAME)


def test_a_report_gives_its_lock_unless_one_of_its_files_was_changed(tmp_path):
    archive, files = tmp_path / "report.tar.gz", {NAME: STORED.read_bytes(), "compile.log": b"error"}
    files[CHECKSUMS] = checksums(files)
    write_archive(BugReport(files, "", []), archive)
    assert read_lock(archive) == read_lock(STORED)
    write_archive(BugReport(files | {"compile.log": b"fine"}, "", []), archive)
    with pytest.raises(UsageError, match="was changed"):
        read_lock(archive)


def test_a_lock_records_what_was_decided_and_nothing_of_how_the_run_went(build_with):
    lock = written(build_with(arch="pvc", set_=("USE_DISTRIBUTED=0",), jobs=3, test=("true",), offline=True))
    assert lock.options == {
        "distro": "debian12",
        "torch": "2.5.1",
        "device": "xpu",
        "driver": "auto",
        "pti": False,
        "arch": "pvc",
        "profile": "release",
        "set": ["USE_DISTRIBUTED=0"],
        "with": [],
        "test": ["true"],
        "portable": False,
        "pip-runtime": False,
        "sandbox": False,
    }
    assert lock.source == LockedSource(location=RELEASE.url, pin=at(RELEASE.commit))


def test_a_lock_holds_no_password(build_with):
    address = "https://me:hunter22@git.invalid/fork.git"
    build = build_with(source=address, set_=(f"MIRROR={address}",))
    assert written(build).source.location == "https://***@git.invalid/fork.git"
    assert "hunter22" not in build.layout.lock_file.read_text()


def test_a_lock_says_when_the_operators_are_a_stand_ins(build_with):
    assert written(build_with(xpu_ops="sample")).notices == [MOCK_OPS_NOTICE]
    assert written(build_with()).notices == []


def test_a_lock_records_what_the_stages_found_unless_they_are_stale(build_with):
    build = build_with()
    source, pti, ocloc = ({name: Package("1.0", "c" * 64)} for name in ("source", "pti", "ocloc"))
    finish(build, "source", SourceResult([("", RELEASE.url, RELEASE.commit)], 1730160000, packages=source))
    finish(build, "toolchain", ToolchainResult(PACKAGES, pti_packages=pti))
    finish(build, "python", PythonResult(PACKAGES, "3.11.2"))
    finish(build, "env", EnvResult({}, [], ocloc))

    lock = written(build)
    assert (lock.source_packages, lock.toolchain.pti_packages, lock.ocloc_packages) == (source, pti, ocloc)
    assert lock.repositories == [LockedRepository("", RELEASE.url, RELEASE.commit)]
    assert (lock.source_date_epoch, lock.python, lock.python_packages) == (1730160000, "3.11.2", PACKAGES)

    lock = written(build, stale={"source", "env"})
    assert (lock.source_packages, lock.source_date_epoch, lock.ocloc_packages) == ({}, None, {})
    assert lock.toolchain.pti_packages == pti


@pytest.mark.parametrize(
    "chosen",
    [
        {},
        {"device": "cpu", "arch": ""},
        {"arch": "pvc", "profile": "debug", "set_": ("A=1", "B=two words"), "dev_date": "20260101"},
        {"distro": "ubuntu22", "sandbox": True, "driver": "lts", "pti": False, "toolchain": "installer"},
        {"with_": ("audio", "vision"), "portable": True},
    ],
    ids=lambda chosen: ",".join(chosen),
)
def test_the_options_of_a_lock_give_the_same_lock(build_with, replay_of, chosen):
    lock = written(build_with(**chosen))
    options = replay_of(lock).options()
    assert written(build_with(**options.values)) == lock
    assert options.options.ref == RELEASE.commit


def test_a_lock_cannot_give_programs_or_directories(lock, replay_of):
    more = {"workdir": "/theirs", "python": "/theirs/python", "yes": True, "unheard-of": 1}
    toolchain = replace(lock.toolchain, method="/theirs")
    options = replay_of(replace(lock, options=lock.options | more, toolchain=toolchain)).options()
    assert options == replay_of(lock).options().without("toolchain")


def test_a_wrong_value_is_blamed_on_the_lock(lock, replay_of):
    with pytest.raises(UsageError, match="`profile` in the lock file"):
        replay_of(replace(lock, options=lock.options | {"profile": "fast"})).options()


@pytest.mark.parametrize(("version", "asked_for"), [("3.11.2", ""), ("3.12.7", "3.12"), ("", "")])
def test_a_python_is_asked_for_only_if_it_is_not_the_distros(lock, replay_of, version, asked_for):
    assert replay_of(replace(lock, python=version)).options().options.python == asked_for


def test_the_ops_are_pinned_unless_the_user_chooses_other_sources(lock, replay_of):
    lock = replace(lock, repositories=[LockedRepository(OPS_DIRECTORY, RELEASE.ops_url, OPS_COMMIT)])
    assert replay_of(lock).options().options.xpu_ops == f"{RELEASE.ops_url}@{OPS_COMMIT}"
    assert replay_of(lock).untrusted_inputs == []
    for own_choice in ({"ref": "main"}, {"source": FORK}, {"xpu_ops": "sample"}):
        assert "xpu_ops" not in replay_of(lock, **own_choice).options()


def test_a_checkout_that_is_not_here_is_taken_from_its_remote(lock, replay_of, tmp_path):
    source = LockedSource(location=str(tmp_path / "gone"), remote=FORK.replace("://", "://***@"), pin=at(OTHER_COMMIT))
    options = replay_of(replace(lock, source=source)).options().options
    assert (options.source, options.ref) == (FORK, OTHER_COMMIT)


def test_a_replay_pins_packages_edits_and_patches(build_with, lock, replay_of):
    theirs, ours, shipped = Patch("theirs", b"1"), Patch("ours", b"2"), Patch("shipped since", b"3", shipped=True)
    pin = at(RELEASE.commit, edits={"setup.py": Edit("100644", b"edited")})
    lock = replace(
        lock,
        source=replace(lock.source, pin=pin),
        patches=[theirs],
        toolchain=replace(lock.toolchain, pti_packages=PACKAGES),
        ocloc_packages=NEWER_PACKAGES,
        python_packages={"numpy": Package("1.26.4")},
        companions={"vision": {"commit": OTHER_COMMIT}},
    )
    found = Resolved(at(RELEASE.commit), patches=(shipped, ours))
    assert replay_of(lock).resolved(found, build_with().spec) == Resolved(
        source=pin,
        patches=(theirs, ours),
        version=lock.version,
        python_packages={"numpy": "1.26.4"},
        toolchain=lock.toolchain,
        ocloc_packages=NEWER_PACKAGES,
        companions={"vision": OTHER_COMMIT},
    )
    assert replay_of(lock, python="3.12").resolved(found, build_with().spec).python_packages == {}


@pytest.mark.parametrize(
    ("own_choices", "commit", "keeps_it"),
    [
        ({"sandbox": True, "toolchain": "installer", "test": ("true",)}, RELEASE.commit, True),
        ({"profile": "debug"}, RELEASE.commit, False),
        ({}, OTHER_COMMIT, False),
    ],
    ids=["another place", "another profile", "another commit"],
)
def test_only_the_same_build_keeps_the_version(build_with, lock, replay_of, own_choices, commit, keeps_it):
    version = replay_of(lock, **own_choices).resolved(Resolved(at(commit)), build_with().spec).version
    assert (version == lock.version) == keeps_it


def test_the_recipes_own_inputs_need_no_trust(lock, replay_of):
    assert lock.patches
    assert replay_of(lock).untrusted_inputs == []
    assert Replay(STORED, UserOptions()).untrusted_inputs == []


@pytest.mark.parametrize(
    ("change", "listed"),
    [
        ({"source": LockedSource(location=FORK, pin=at(RELEASE.commit))}, f"source: {FORK} at {RELEASE.commit}"),
        (
            {"source": LockedSource(location=RELEASE.url, pin=at(OTHER_COMMIT))},
            f"source: {RELEASE.url} at {OTHER_COMMIT}",
        ),
        (
            {"ops": LockedSource(location=RELEASE.ops_url, pin=at(OPS_COMMIT))},
            f"torch-xpu-ops: {RELEASE.ops_url} at {OPS_COMMIT}",
        ),
        (
            {"repositories": [LockedRepository(OPS_DIRECTORY, FORK, OPS_COMMIT)]},
            f"torch-xpu-ops: {FORK} at {OPS_COMMIT}",
        ),
        ({"patches": [Patch("a.patch", b"-old\n+new", shipped=True)]}, "patch a.patch\n    -old\n    +new"),
        ({"python_packages": {"numpy": Package("1"), "odd_one": Package("1")}}, "Python packages: odd-one"),
    ],
    ids=["fork", "commit", "ops", "ops of xpu.txt", "patch that claims to be shipped", "package"],
)
def test_anything_else_is_listed_and_asked_about_anew(lock, replay_of, change, listed):
    replay = replay_of(replace(lock, **change))
    assert replay.untrusted_inputs == [listed]
    assert replay.digest != replay_of(lock).digest


def test_submodules_edits_and_variables_are_listed(lock, replay_of):
    pin = Pin(
        identity=RELEASE.commit,
        commits={"": RELEASE.commit, "third_party/ideep": OTHER_COMMIT},
        edits={"setup.py": Edit("100644", b"edited"), "README.md": Edit("")},
    )
    lock = replace(lock, source=replace(lock.source, pin=pin), options=lock.options | {"set": ["CC=theirs"]})
    assert replay_of(lock).untrusted_inputs == [
        f"source: submodule third_party/ideep at {OTHER_COMMIT}",
        "source: an edit to setup.py\n    edited",
        "source: the removal of README.md",
        "variable CC=theirs",
    ]


def test_a_long_patch_is_cut_but_its_end_still_counts(lock, replay_of):
    one, other = (replay_of(replace(lock, patches=[Patch("long", b"\x1b[2J\n" * 300 + end)])) for end in (b"1", b"2"))
    [shown] = one.untrusted_inputs
    assert "101 more lines" in shown and "\x1b" not in shown
    assert one.digest != other.digest


@pytest.mark.parametrize(
    "change",
    [
        lambda lock: {"version": "1; rm"},
        lambda lock: {"options": lock.options | {"distro": "theirs.toml"}},
        lambda lock: {"options": {"distro": "debian12"}},
        lambda lock: {"python_packages": {"--index-url": Package("1")}},
        lambda lock: {"python_packages": {"numpy": Package("1 --pre")}},
        lambda lock: {"toolchain": replace(lock.toolchain, packages={"channel::name": Package("1")})},
        lambda lock: {"toolchain": replace(lock.toolchain, pti_packages={"channel::name": Package("1")})},
        lambda lock: {
            "python_packages": {"tbb": Package("1 --pre")},
            "toolchain": replace(lock.toolchain, packages={"tbb": Package("1")}),
        },
        lambda lock: {"source": replace(lock.source, pin=at("--all"))},
        lambda lock: {"repositories": [LockedRepository(OPS_DIRECTORY, FORK, "main")]},
        lambda lock: {"companions": {"vision": {"commit": "main"}}},
    ],
)
def test_what_poses_as_a_name_version_or_commit_is_refused(lock, replay_of, change):
    with pytest.raises(UsageError, match="where a name, version or commit belongs"):
        replay_of(replace(lock, **change(lock)))


def test_versions_that_only_debian_would_write_are_accepted(build_with, lock, replay_of):
    packages = {"zlib1g": Package("1:1.3.dfsg+really1.3.1-1~bpo", "c" * 64)}
    replay = replay_of(replace(lock, ocloc_packages=packages, source_packages=packages, system_packages=packages))
    assert replay.resolved(Resolved(at(RELEASE.commit)), build_with().spec).ocloc_packages == packages


def test_overrides_and_another_host_are_named_beforehand(build_with, lock, replay_of):
    own_choices = {"profile": "debug", "pti": False, "set_": ("MIRROR=https://me:hunter22@git.invalid/",)}
    replay = replay_of(replace(lock, host="another 1"), **own_choices)
    assert list(differences_before(replay, build_with(**own_choices))) == [
        "--profile debug overrides it",
        "--no-pti overrides it",
        "--set MIRROR=https://***@git.invalid/ overrides it",
        f"the host was another 1, and is {lock.host}",
    ]


def test_what_was_installed_otherwise_is_named_afterwards(lock):
    def with_versions(packages, compiler):
        toolchain = replace(lock.toolchain, packages=packages, pti_packages=packages)
        found = {"python_packages": packages, "source_packages": packages, "compilers": {"sycl": compiler}}
        return replace(lock, toolchain=toolchain, **found)

    old, new = with_versions(PACKAGES, Compiler("1", "one")), with_versions(NEWER_PACKAGES, Compiler("1", "other"))
    change = f"some-package was 1.0 {'c' * 12}, and is 2.0 {'d' * 12}"
    assert list(differences_after(old, new)) == [
        "the compiler sycl was 1 one, and is 1 other",
        f"the toolchain package {change}",
        f"PTI's package {change}",
        f"the Python package {change}",
        f"the source package {change}",
    ]
    assert list(differences_after(old, old)) == list(differences_after(old, lock)) == []


def test_the_variables_of_another_workdir_are_no_difference(build_with, lock, replay_of, tmp_path):
    assert any(str(tmp_path) in value for value in lock.variables.values())
    assert replay_of(lock).unmatched_settings(build_with(workdir="/elsewhere").spec) == []


def test_a_secret_is_left_out_and_asked_for_again(build_with, replay_of):
    lock = written(build_with(set_=("MY_TOKEN=hunter22", "A=1"), test=("HF_TOKEN=hunter22 python t.py",)))
    assert b"hunter22" not in encode_stored(lock)
    replay = replay_of(lock)
    assert replay.options().options.set_ == ("A=1",)
    assert replay.missing_secrets() == ["MY_TOKEN"]
    assert replay.unmatched_settings(build_with(set_=("A=1",)).spec) == []
    assert replay_of(lock, set_=("MY_TOKEN=other",)).missing_secrets() == []


@pytest.mark.parametrize("test", ["x://$(evil)@", "A_TOKEN=x$(evil)", "echo ?token=x$(evil)"])
def test_a_test_is_shown_whole_even_if_it_poses_as_a_secret(lock, replay_of, capsys, test):
    replay = replay_of(replace(lock, options=lock.options | {"test": [test]}))
    assert replay.options().options.secrets
    output.ask("Trust it", replay.untrusted_inputs)
    assert test in capsys.readouterr().err


def test_a_lock_that_shows_one_commit_and_builds_another_is_refused(lock, replay_of):
    pin = Pin(identity=RELEASE.commit, commits={"": OTHER_COMMIT})
    with pytest.raises(UsageError, match="two commits"):
        replay_of(replace(lock, source=replace(lock.source, pin=pin)))
