"""Three nights over four cells of the sample. Each night is a fixture that keeps what it published."""

import json
import os
import shutil
import signal
import xml.etree.ElementTree as ElementTree
from dataclasses import dataclass
from pathlib import Path

import pytest
from harness import Tool, commit, edit, git, processes_in, sh, wait_for

SUBJECT = "<script>alert(1)</script> & ]]> \x1b[31m``` broke it"
MATRIX = """
source = "{source}"
device = "cpu"
keep = 1
test = ["test ! -e $XPUBUILD_SOURCE_DIR/hang || sleep 600"]

[matrix]
ref = ["steady", "moving", "breaking", "hanging"]
profile = ["quick", "debug"]

[[exclude]]
profile = "debug"
"""


@dataclass
class Night:
    cells: dict
    public: Path  # a copy, which later nights leave alone


@dataclass
class ShardedNight:
    first_shard: dict
    second_shard: dict
    public: Path
    refusal: str  # what a second run of the first shard said while that was running


@pytest.fixture(scope="module")
def main(can_build, copy_sample, tmp_path_factory):
    repository = copy_sample(tmp_path_factory.mktemp("branches") / "sample") / "main"
    for branch in ("steady", "moving", "breaking", "hanging"):
        git(repository, "branch", branch)
    return repository


@pytest.fixture(scope="module")
def server(main, cache, tmp_path_factory):
    top = tmp_path_factory.mktemp("nightly")
    (top / "matrix.toml").write_text(MATRIX.format(source=main.as_uri()))
    return Tool(top, cache, env={"GITHUB_STEP_SUMMARY": str(top / "summary.md")})


def nightly_on(day, *flags):
    return ("nightly", "--matrix", "matrix.toml", "--date", f"2026-01-0{day}", *flags)


def run_night(server, day, *flags, code=0):
    result = server.json(*nightly_on(day, *flags), code=code)
    return {cell["cell"].removesuffix("-quick"): cell for cell in result["cells"]}


def copy_of_public(server, day):
    return shutil.copytree(server.directory / "public", server.directory / f"public-{day}")


def states(cells):
    return {name: cell["state"] for name, cell in cells.items()}


@pytest.fixture(scope="module")
def first_night(server, main):
    """In two shards. The first is killed after one cell, and `moving` moves before it goes on."""
    words = nightly_on(1, "--shard", "1/2")
    first_record = server.directory / "public/nights/20260101/steady-quick/record.json"
    with server.start(*words) as killed:
        wait_for(lambda: first_record.exists() or killed.poll() is not None)
        refusal = server.run(*words, code=4).stderr
        os.kill(killed.pid, signal.SIGKILL)
    wait_for(lambda: not processes_in(server.work))
    git(main, "switch", "moving")
    commit(main)
    first_shard = run_night(server, 1, "--shard", "1/2")
    second_shard = run_night(server, 1, "--shard", "2/2")
    return ShardedNight(first_shard, second_shard, copy_of_public(server, 1), refusal)


@pytest.fixture(scope="module")
def second_night(first_night, server):
    return Night(run_night(server, 2), copy_of_public(server, 2))


@pytest.fixture(scope="module")
def third_night(second_night, server, main):
    """`moving` gains a dependency, `hanging` a test that never ends, and `breaking` two commits and an error."""
    git(main, "switch", "moving")
    edit(main / "setup.py", "setup(", "setup(install_requires=['six'],")
    commit(main)
    git(main, "switch", "hanging")
    (main / "hang").touch()
    commit(main)
    git(main, "switch", "breaking")
    commit(main, "Harmless")
    edit(main / "c10/sum.cpp", "<ideep.h>", "<ideep.h>\n#error <b>&\x07")
    commit(main, SUBJECT)
    with (server.directory / "matrix.toml").open("a") as matrix:
        matrix.write('[[override]]\nwhere = { ref = "hanging" }\ntimeout = "10s"\n')
    return Night(run_night(server, 3, code=1), copy_of_public(server, 3))


def test_a_shard_runs_only_once_at_a_time(first_night):
    assert "holds" in first_night.refusal


def test_a_killed_shard_goes_on_and_the_shards_merge(first_night):
    assert states(first_night.first_shard) == {"steady": "passed", "breaking": "passed"}
    assert states(first_night.second_shard) == {"moving": "passed", "hanging": "passed"}
    merged = json.loads((first_night.public / "nightly.json").read_text())
    assert (merged["night"], len(merged["cells"]), merged["pending"]) == ("20260101", 4, [])


def test_a_later_shard_builds_the_commits_that_the_night_began_with(first_night, main):
    assert first_night.second_shard["moving"]["commit"] == git(main, "rev-parse", "steady")


def test_the_second_night_builds_only_what_moved(second_night):
    assert states(second_night.cells) == {
        "steady": "unchanged",
        "moving": "passed",
        "breaking": "unchanged",
        "hanging": "unchanged",
    }


def test_a_broken_cell_and_one_that_times_out_stop_no_other(third_night, server):
    assert states(third_night.cells) == {
        "steady": "unchanged",
        "moving": "passed",
        "breaking": "failed",
        "hanging": "timeout",
    }
    assert third_night.cells["hanging"]["wheels"] == []
    assert not processes_in(server.work)


def test_a_broken_cell_lists_its_commits_and_a_bisect_command_that_is_accepted(third_night, server, main):
    broken = third_night.cells["breaking"]
    assert broken["stage"] == "compile"
    assert [subject for _, subject in broken["commits"]] == [SUBJECT, "Harmless"]
    assert f"--bad {git(main, 'rev-parse', 'breaking')[:12]}" in broken["bisect"]
    assert broken["bisect"].endswith("--broken-build")
    server.run(*broken["bisect"].split()[1:], "--dry")


def test_status_lists_the_cells(third_night, server):
    assert "cells/breaking-quick: compile failed" in server.run("status").stdout


def test_the_reports_keep_text_as_text(third_night, server):
    suite = ElementTree.parse(third_night.public / "junit.xml").getroot()[0]
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["4", "1", "1", "1"]
    assert "#error <b>&" in suite.find("testcase/failure").text
    page = (third_night.public / "index.html").read_text()
    assert "&lt;script&gt;alert(1)" in page
    assert [text for text in ("<script>alert", "\x1b", "\x07", "http://", "https://") if text in page] == []
    assert page.count("<polyline") >= 8
    assert "````\n" in (server.directory / "summary.md").read_text()


def test_retention_kept_each_last_good_wheel(third_night):
    [index] = third_night.public.glob("index/*")
    assert index.name.endswith("-none-quick-cpu")
    dates = {wheel.name.split("dev")[1][:8] for wheel in index.glob("minitorch/*.whl")}
    assert dates == {"20260101", "20260103"}


def test_pip_installs_the_newest_with_its_dependency(third_night, server, tmp_path):
    [index] = third_night.public.glob("index/*")
    python = server.work / "cells/steady-quick/venv/bin/python"
    only_ours = {**os.environ, "PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": str(tmp_path)}
    install = (python, "-m", "pip", "install", "--pre", "--index-url", index.as_uri(), "--target", tmp_path / "site")
    sh(*install, "minitorch", env=only_ours)
    assert (tmp_path / "site/six.py").exists()
    assert ".dev20260103+cpu." in (tmp_path / "site/minitorch/version.py").read_text()
