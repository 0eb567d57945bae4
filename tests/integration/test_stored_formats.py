"""What a released xpubuild stored must open in every later one. Never rewrite a file in stored/: add a folder."""

import json
import shutil
from pathlib import Path

import pytest

from xpubuild.engine.planner import changes_between
from xpubuild.formats.bundle import parse_manifest
from xpubuild.lockfile.replay import Replay
from xpubuild.nightly.history import History
from xpubuild.nightly.matrix import Cell
from xpubuild.nightly.reports import write_reports
from xpubuild.pipeline.prepare import prepare
from xpubuild.pipeline.reopen import status_of
from xpubuild.spec.facts import HostFacts
from xpubuild.spec.user_options import UserOptions
from xpubuild.stages.sequence import stages_of
from xpubuild.workdir.results import Results
from xpubuild.workdir.saved import load_saved

STORED = Path(__file__).parents[1] / "stored/format-1"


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


def test_a_nightly_history(tmp_path):
    history = History(shutil.copytree(STORED / "public", tmp_path / "public"))
    records = history.records()
    assert len(records) == len(list(history.folder.glob("nights/*/*/record.json"))) == 12
    assert {record.state for record in records} == {"passed", "unchanged", "failed", "timeout"}
    cells = [Cell(record.cell, record.axes, UserOptions(), 1) for record in records[:4]]
    write_reports(history, cells, records, history.nights()[-1])
    assert "2 of 4 cells are broken" in (history.folder / "index.html").read_text()


@pytest.mark.parametrize(
    "case", json.loads((STORED / "stage-inputs.json").read_text()), ids=lambda case: case["given"]["distro"]
)
def test_an_upgrade_throws_no_build_away(case, monkeypatch):
    host = HostFacts("another 1", False, Path("/home"), Path("/cache"), tuple, lambda: None)
    monkeypatch.setattr("xpubuild.pipeline.prepare.host_facts", lambda: host)
    build = prepare(UserOptions.from_stored(case["given"])).build
    changes = [
        change for stage in stages_of(build) for change in changes_between(case["inputs"][stage.name], stage.inputs())
    ]
    # That wheel was wrong: it had MPI, which the official one has not.
    corrected = {"USE_MPI"} if case["given"].get("torch") == "2.14" else set()
    assert {change.name for change in changes} == corrected
    assert build.version == case["version"]
