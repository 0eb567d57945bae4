"""Files that the release 4185d9b wrote, by real builds of the sample. Each must open whole."""

import shutil
import tarfile
from pathlib import Path

import pytest
from harness import script
from stored_support import assert_is_whole

from xpubuild.bisect.verdicts import Search
from xpubuild.config.layout import Layout
from xpubuild.config.settings import read_layers
from xpubuild.config.user_options import UserOptions
from xpubuild.pipeline.lock.replay import Replay
from xpubuild.pipeline.prepare import status_of
from xpubuild.source.bundle import parse_manifest
from xpubuild.source.source_copy import SourceCopy
from xpubuild.store import read_stored
from xpubuild.workdir.lock import NAME, read_lock
from xpubuild.workdir.results import Results
from xpubuild.workdir.saved import load_saved

STORED = Path(__file__).parents[1] / "stored/format-1-4185d9b"


@pytest.mark.parametrize("name", ["workdir", "develop"])
def test_a_workdir_knows_its_stages(name, tmp_path):
    workdir = shutil.copytree(STORED / name, tmp_path / name)
    states = {stage.name: stage.state for stage in status_of(workdir).stages}
    assert len(states) == 11 and set(states.values()) == {"done"}
    assert "host_sum" in Results(workdir).verify().passed


def test_a_workdir_remembers_its_choices(tmp_path):
    options = load_saved(shutil.copytree(STORED / "workdir", tmp_path / "workdir")).given_choices().options
    assert (options.source, options.device, options.patch) == ("sample", "cpu", ("/tmp/specimen/fix.patch",))
    assert options.variables == {"SERVICE_TOKEN": "9f8e7d6c5b4a39281706abcdef"}
    choices = load_saved(shutil.copytree(STORED / "develop", tmp_path / "develop")).given_choices()
    assert choices == UserOptions(source="/tmp/specimen/checkout", develop=True, device="cpu")


def test_a_lock_file():
    assert_is_whole(read_lock(STORED / NAME), STORED / NAME)
    replay = Replay(STORED / NAME, UserOptions())
    assert [patch.content for patch in replay.lock.patches] == [(STORED / "fix.patch").read_bytes()]
    assert list(replay.lock.suites[0].known_failures) == ["ops::c"]


def test_a_report(tmp_path):
    files = STORED / "report/xpubuild-report"
    with tarfile.open(tmp_path / "report.tar.gz", "w:gz") as archive:
        for file in files.iterdir():
            archive.add(file, f"{files.name}/{file.name}")
    assert_is_whole(read_lock(tmp_path / "report.tar.gz"), files / NAME)


def test_a_bundle_manifest():
    file = STORED / "xpubuild-bundle.json"
    assert_is_whole(parse_manifest(file.read_bytes(), file), file)


def test_a_bisection():
    file = STORED / "bisect/search.json"
    assert_is_whole(read_stored(file, Search), file)


def test_a_settings_file():
    options = read_layers({"settings": str(STORED / "settings.toml")}, {}, STORED).merged.options
    assert (options.source, options.patch, list(options.suite)) == ("sample", (str(STORED / "fix.patch"),), ["ops"])
    assert list(options.variables) == ["SERVICE_TOKEN"] and len(options.mirrors) == 7


def test_a_workdir_still_tells_generated_files_from_the_users(tmp_path):
    layout = Layout(shutil.copytree(STORED / "workdir", tmp_path / "workdir"), tmp_path / "cache")
    for name in ("minitorch/version.py", "minitorch/mine.py"):
        script(layout.source / name, "")
    assert SourceCopy(layout).new_code() == ["minitorch/mine.py"]
