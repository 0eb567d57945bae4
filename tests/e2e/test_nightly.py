"""Three nights over four cells of the sample, and the matrix file."""

import json
import os
import signal
import xml.etree.ElementTree as ElementTree

import pytest
from harness import Tool, commit, edit, git, processes_in, script, sh, wait_for

from xpubuild.errors import UsageError
from xpubuild.nightly.history import History, Record
from xpubuild.nightly.matrix import read_matrix, shard_of
from xpubuild.nightly.publish import add_wheel, apply_retention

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


@pytest.fixture(scope="module")
def server(can_build, cache, copy_sample, tmp_path_factory):
    top = tmp_path_factory.mktemp("nightly")
    main = copy_sample(top / "sample") / "main"
    for branch in ("steady", "moving", "breaking", "hanging"):
        git(main, "branch", branch)
    tool = Tool(top, cache, env={"GITHUB_STEP_SUMMARY": str(top / "summary.md")})
    (top / "matrix.toml").write_text(MATRIX.format(source=main.as_uri()))
    tool.main, tool.public = main, top / "public"
    return tool


def night(server, day, *flags, code):
    result = server.json("nightly", "--matrix", "matrix.toml", "--date", f"2026-01-0{day}", *flags, code=code)
    return {cell["cell"].removesuffix("-quick"): cell for cell in result["cells"]}


def states(cells):
    return {name: cell["state"] for name, cell in cells.items()}


def move(server, branch, subject="A change", change=lambda: None):
    git(server.main, "switch", branch)
    change()
    return commit(server.main, subject)


def test_the_first_night_in_two_shards_one_of_them_killed(server):
    words = ("nightly", "--matrix", "matrix.toml", "--date", "2026-01-01", "--shard", "1/2")
    with server.start(*words) as killed:
        wait_for(lambda: list(server.public.glob("nights/*/steady-quick/record.json")) or killed.poll() is not None)
        assert "holds" in server.run(*words, code=4).stderr
        os.kill(killed.pid, signal.SIGKILL)
    wait_for(lambda: not processes_in(server.work))
    before = git(server.main, "rev-parse", "moving")
    move(server, "moving")
    assert states(night(server, 1, "--shard", "1/2", code=0)) == {"steady": "passed", "breaking": "passed"}
    assert night(server, 1, "--shard", "2/2", code=0)["moving"]["commit"] == before
    merged = json.loads((server.public / "nightly.json").read_text())
    assert (merged["night"], len(merged["cells"]), merged["pending"]) == ("20260101", 4, [])


def test_the_second_night_builds_only_what_moved(server):
    assert states(night(server, 2, code=0)) == {
        "steady": "unchanged",
        "moving": "passed",
        "breaking": "unchanged",
        "hanging": "unchanged",
    }


def test_the_third_night_has_a_broken_cell_and_one_that_times_out(server):
    move(server, "moving", change=lambda: edit(server.main / "setup.py", "setup(", "setup(install_requires=['six'],"))
    move(server, "hanging", change=(server.main / "hang").touch)
    move(server, "breaking", "Harmless")
    bad = move(
        server,
        "breaking",
        SUBJECT,
        lambda: edit(server.main / "c10/sum.cpp", "<ideep.h>", "<ideep.h>\n#error <b>&\x07"),
    )
    with (server.folder / "matrix.toml").open("a") as matrix:
        matrix.write('[[override]]\nwhere = { ref = "hanging" }\ntimeout = "10s"\n')
    cells = night(server, 3, code=1)
    assert states(cells) == {"steady": "unchanged", "moving": "passed", "breaking": "failed", "hanging": "timeout"}
    assert not processes_in(server.work) and cells["hanging"]["wheels"] == []
    broken = cells["breaking"]
    assert broken["stage"] == "compile" and [subject for _, subject in broken["commits"]] == [SUBJECT, "Harmless"]
    assert f"--bad {bad[:12]}" in broken["bisect"] and broken["bisect"].endswith("--broken-build")
    server.run(*broken["bisect"].split()[1:], "--dry")


def test_status_lists_the_cells(server):
    assert "cells/breaking-quick: compile failed" in server.run("status").stdout


def test_cells_for_another_host_are_pointed_out_beforehand(tool):
    (tool.folder / "m.toml").write_text(
        'distro = ["windows", "ubuntu24"]\nsandbox = true\n[[override]]\nwhere.distro = "windows"\nsandbox = false'
    )
    assert "This host is not Windows" in tool.run("nightly", "--matrix", "m.toml", "--dry").stderr
    assert tool.run("nightly", "--matrix", "m.toml", "--dry", "--shard", "2/2").stderr == ""


def test_the_reports_keep_text_as_text(server):
    suite = ElementTree.parse(server.public / "junit.xml").getroot()[0]
    assert [suite.get(name) for name in ("tests", "failures", "errors", "skipped")] == ["4", "1", "1", "1"]
    assert "#error <b>&" in suite.find("testcase/failure").text
    page = (server.public / "index.html").read_text()
    assert "&lt;script&gt;alert(1)" in page and not any(
        bad in page for bad in ("<script", "\x1b", "\x07", "http://", "https://")
    )
    assert page.count("<polyline") >= 8
    assert "````\n" in (server.folder / "summary.md").read_text()


def test_pip_installs_the_newest_and_retention_kept_each_last_good_wheel(server, tmp_path):
    index = next(server.public.glob("index/*"))
    assert index.name.endswith("-none-quick-cpu")
    assert sorted({wheel.name.split("dev")[1][:8] for wheel in index.glob("minitorch/*.whl")}) == [
        "20260101",
        "20260103",
    ]
    python = next(server.work.glob("cells/steady-quick/venv/bin/python"))
    only_ours = {**os.environ, "PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": str(tmp_path)}
    install = (python, "-m", "pip", "install", "--pre", "--index-url", index.as_uri(), "--target", tmp_path / "site")
    sh(*install, "minitorch", env=only_ours)
    assert (tmp_path / "site/six.py").exists()
    assert ".dev20260103+cpu." in (tmp_path / "site/minitorch/version.py").read_text()


def test_retention_by_size_spares_the_last_and_follows_no_link(tmp_path):
    history, records = History(tmp_path / "public"), []
    for day in range(1, 5):
        wheel = tmp_path / f"x-{day}-py3-none-any.whl"
        wheel.write_bytes(b"0" * 100)
        records.append(
            Record(night=f"2026010{day}", cell="a", axes={}, state="passed", wheels=[add_wheel(history, "i", wheel)])
        )
    (history.folder / "out").symlink_to(tmp_path)
    dead, live = (script(history.folder / f"index/i/x/.x.whl.{number}-1.partial", "half") for number in (1, 2))
    os.utime(dead, (0, 0))
    records[0].wheels.append("out/x-1-py3-none-any.whl")
    for limit, left in ((250, ["3", "4"]), (1, ["4"])):
        apply_retention(history, records, 10, limit)
        assert sorted(wheel.name[2] for wheel in history.folder.glob("index/i/x/*.whl")) == left
    assert (tmp_path / "x-1-py3-none-any.whl").exists() and live.exists() and not dead.exists()
    assert (history.folder / "index/i/x/index.html").read_text().count("<a ") == 1


def test_a_matrix_as_people_write_it(tmp_path):
    text = (
        'Distro = ["Ubuntu-22.04", "rhel9"]\narch = ["PVC, A770", "none"]\n'
        'python = "3.11"\n[[Exclude]]\ndistro = "jammy"\narch = "none"\n'
    )
    (tmp_path / "m.toml").write_text(text, "utf-16", newline="\r\n")
    cells = read_matrix(tmp_path / "m.toml", {}).cells
    assert [cell.name for cell in cells] == ["ubuntu22-3.11-pvc+a770", "rhel9-3.11-pvc+a770", "rhel9-3.11-none"]
    assert sorted(cell.name for shard in ("1/2", "2/2") for cell in shard_of(cells, shard)) == sorted(
        cell.name for cell in cells
    )


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("python = [3.10]", "final zero"),
        ("timeout = 90", "timeout"),
        ('ref = ["a"]\n[[exclude]]\nref = "b"', "no cell has"),
        ("[matrix]\nkeep = 3", "unknown key `keep`"),
        ("ref = []", "no cell"),
        ("", "is empty"),
        (f"ref = {[f'r{number}' for number in range(1001)]}", "limit is 1000"),
    ],
    ids=lambda value: value[:15],
)
def test_a_wrong_matrix_names_the_cause(tmp_path, text, problem):
    (tmp_path / "m.toml").write_text(text)
    with pytest.raises(UsageError, match=problem):
        read_matrix(tmp_path / "m.toml", {})
