"""The commands on a real server's pages work when they are copied from Chromium into a shell."""

import copy

import pytest
from browser import SIZES, chromium, copy_by_keyboard, first_screen, pip_install, serving, with_our_programs
from harness import commit, on_a_copy, require, script, sh
from tiny_source import append_mark, marks_in

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def reader(tiny_with_venv):
    """The first night passes. Before the second, one of two commits breaks the build."""
    require("curl")
    tool = copy.copy(tiny_with_venv)
    with on_a_copy(tool.directory):
        script(tool.directory / "m.toml", f'source = "{tool.checkout.as_uri()}"\nref = "main"\ndevice = "cpu"\n')
        nightly = ("nightly", "--matrix", "m.toml", "--workdir", "nights", "--date")
        append_mark(tool.checkout / "minitorch/__init__.py", "good")
        commit(tool.checkout)
        [tool.good] = tool.json(*nightly, "2026-01-01")["cells"]
        script(tool.checkout / "c10/parts/broken.cpp", "#error Broken\n")
        tool.culprit = commit(tool.checkout, "Break the build")
        commit(tool.checkout, "Innocent")
        tool.run(*nightly, "2026-01-02", code=1)
        with chromium() as browser, serving(tool.directory / "public") as tool.address:
            tool.tabs = [browser.new_page(viewport=size) for size in SIZES.values()]
            yield tool


def copied(reader, path, purpose):
    """It must be the same at both sizes."""
    commands = set()
    for tab in reader.tabs:
        tab.goto(reader.address + path)
        commands.add(copy_by_keyboard(tab, purpose))
    [command] = commands
    return command


def paste(reader, command):
    """In another workdir than the server's. The variable stands for the answer to the question about a lock file."""
    options = reader.options()
    options["env"]["XPUBUILD_TRUST_LOCK"] = "1"
    return sh("sh", "-c", command, input="", cwd=options["cwd"], env=with_our_programs(options["env"])).stdout


def test_the_first_screen_has_the_compilers_error(reader):
    for tab in reader.tabs:
        tab.goto(reader.address)
        seen = first_screen(tab)
        assert "1 of 1 cell broken" in seen and "2 commits came since it last passed" in seen
        assert " c10/parts/broken.cpp:1:2: error: #error Broken New on 2026-01-02" in seen


def test_the_pip_line_installs_the_last_good_wheel(reader, tmp_path):
    pip_install(copied(reader, "", "installs the last good wheel of main"), tmp_path)
    assert "good" in marks_in(tmp_path) and list(tmp_path.glob("minitorch-*.dev20260101+*.dist-info"))


def test_the_rebuild_command_builds_the_same_wheel(reader):
    command = copied(reader, "nights/20260101/main/", "builds it again")
    assert reader.address in command and str(reader.directory) not in command
    paste(reader, command)
    [wheel] = reader.work.glob("dist/*.whl")
    assert wheel.read_bytes() == (reader.directory / "public" / reader.good["wheels"][0]).read_bytes()


def test_the_bisect_command_finds_the_culprit(reader):
    assert f"The first bad commit is {reader.culprit}" in paste(reader, copied(reader, "", "finds the culprit"))
