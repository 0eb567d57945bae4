"""What a released xpubuild stored must open in every later one. Never rewrite a file in stored/: add a directory."""

import json
import shutil
from pathlib import Path

import pytest
from harness import STAGES

from xpubuild.config.user_options import UserOptions
from xpubuild.engine.checkpoints import Checkpoints
from xpubuild.engine.planner import plan
from xpubuild.pipeline.lock.replay import Replay
from xpubuild.pipeline.prepare import prepare, status_of
from xpubuild.pipeline.stages.sequence import stages_of
from xpubuild.resolve.facts import HostFacts
from xpubuild.source.bundle import parse_manifest
from xpubuild.testing.judging import Counts
from xpubuild.workdir.results import Results
from xpubuild.workdir.saved import load_saved

STORED = Path(__file__).parents[1] / "stored/format-1"
# The files and keys that test suites added to that format.
WITH_SUITES = STORED.with_name("format-1-suites")


def test_a_workdir():
    workdir = STORED / "workdir"
    assert [stage.state for stage in status_of(workdir).stages] == ["done"] * 11
    assert Results(workdir).env().programs["sycl"].version == "2024.2.1"
    assert load_saved(workdir).given_choices() == UserOptions(source="sample")


def test_a_lock_file():
    replay = Replay(STORED / "xpubuild.lock.json", UserOptions())
    expected = {"source": "sample", "torch": "2.5.1", "toolchain": "conda", "arch": "none"}
    assert replay.options().values.items() >= expected.items()
    assert len(replay.lock.repositories) == 4 and replay.lock.python_packages["setuptools"].version == "72.1.0"
    assert replay.untrusted_inputs == []


def test_a_bundle_manifest():
    manifest = parse_manifest((STORED / "xpubuild-bundle.json").read_bytes(), STORED)
    assert any(name.startswith("wheels/cmake-3") for name in manifest.files)
    assert [len(pin.identity) for pin in manifest.pins.values()] == [40]


@pytest.fixture
def server(tmp_path):
    return shutil.copytree(WITH_SUITES, tmp_path / "server")


def test_a_lock_file_with_a_suite():
    [suite] = Replay(WITH_SUITES / "xpubuild.lock.json", UserOptions()).options().options.suite.values()
    assert (suite.name, suite.expected_tests, list(suite.known_failures)) == (
        "ops",
        4,
        ["test/test_ops.py::test_answer"],
    )


def test_the_number_of_tests_that_a_suite_last_had(server):
    given = Replay(server / "xpubuild.lock.json", UserOptions()).options()
    suite = given.options.suite["ops"].changed(expected_tests=0)
    build = prepare(UserOptions(source="sample", workdir=str(server / "workdir"))).build
    assert Counts(build).expecting(suite).expected_tests == 4


@pytest.mark.parametrize(
    "case", json.loads((STORED / "stage-inputs.json").read_text()), ids=lambda case: case["given"]["distro"]
)
def test_an_upgrade_installs_nothing_again(case, monkeypatch, tmp_path):
    host = HostFacts("another 1", False, Path("/home"), Path("/cache"), tuple, lambda: None)
    monkeypatch.setattr("xpubuild.pipeline.prepare.host_facts", lambda: host)
    build = prepare(UserOptions.from_stored(case["given"])).build
    (tmp_path / "state").mkdir()
    for name, inputs in case["inputs"].items():
        result = json.loads((STORED / f"workdir/state/{name}.json").read_text())["result"] if name in STAGES else {}
        checkpoint = {"format": 1, "state": "done", "inputs": inputs, "result": result}
        (tmp_path / f"state/{name}.json").write_text(json.dumps(checkpoint))
    reasons = {
        each.stage.name: each.reason for each in plan(stages_of(build), Checkpoints(tmp_path)) if each.is_pending
    }
    # Any scikit-build-core would do for that one.
    if case["given"].get("torch") == "2.14":
        assert reasons.pop("python").startswith("requirements changed")
    assert not {"system", "toolchain", "python"} & reasons.keys()
    assert set(reasons.values()) == {"an earlier xpubuild ran it"}
