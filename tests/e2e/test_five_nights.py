"""Five nights of the sample for XPU, with real pytest, two moving repositories, bisecting, and then a test host."""

import json
import shlex
import shutil
import sys
from dataclasses import dataclass
from xml.etree import ElementTree

import pytest
from browser import SIZES, chromium, copy_by_keyboard, serving, with_our_programs
from harness import Tool, commit, edit, git, require, require_root, script, sh
from nightly_support import Page, follow_links, webhook

pytestmark = pytest.mark.long

MATRIX = """
emulate = true
source = "{main}"
ref = "main"
xpu-ops = "{ops}@main"
arch = "none"
yes = true
bisect = true
notify = ["{address}"]

[[suite]]
name = "ops"
command = "pytest $XPUBUILD_SOURCE_DIR/third_party/torch-xpu-ops/test -k 'not elsewhere' --junitxml $XPUBUILD_JUNIT"
requirements = ["pytest"]
timeout = "5min"
known-failures = "known.txt"
hosts = ["build"]
"""
ON_THE_TEST_HOST = """
[[suite]]
name = "lab"
command = "pytest $XPUBUILD_SOURCE_DIR/third_party/torch-xpu-ops/test -k elsewhere --junitxml $XPUBUILD_JUNIT"
requirements = ["pytest"]
hosts = ["lab-1"]
"""
TESTS = """
import pathlib
import minitorch
import pytest

RUNS = pathlib.Path({runs!r})

@pytest.mark.parametrize("value", [1, 7])
def test_relu(value):
    assert minitorch.run("relu", [value]) == [value]

def test_answer():
    assert minitorch.ANSWER == 42

def test_moody():
    if RUNS.exists():
        RUNS.write_text(RUNS.read_text() + ".")
        assert len(RUNS.read_text()) % 2 == 0

@pytest.mark.parametrize("total", [3, 4])
def test_elsewhere(total):
    assert minitorch.run("add_one", [2]) == [total]
"""
# pytest names a test from the directory that has setup.py.
MODULE = "third_party.torch-xpu-ops.test.test_ops"
RELU, ANSWER = f"{MODULE}::test_relu[7]", f"{MODULE}::test_answer"
COMPILERS = "/usr/bin/gcc /usr/bin/g++ /usr/bin/ld /usr/bin/cmake /usr/bin/make"


@dataclass
class Night:
    cell: dict
    page: dict  # the text under each heading
    junit: dict  # the text of each test that failed, by name
    messages: list
    terminal: str
    culprit: str = ""


class Server(Tool):
    def night(self, day, code, culprit=""):
        told = len(self.messages)
        done = self.run("nightly", "--matrix", "matrix.toml", "--date", f"2026-01-0{day}", "--json", code=code)
        [cell] = json.loads(done.stdout)["cells"]
        public = self.directory / "public"
        assert json.loads((public / "nightly.json").read_text())["cells"] == [cell]
        cases = ElementTree.parse(public / "junit.xml").iterfind("*/testcase[failure]")
        junit = {case.get("name"): case.find("failure").text for case in cases}
        return Night(cell, Page(public / "index.html").sections, junit, self.messages[told:], done.stderr, culprit)


def innocent(repository):
    with (repository / "NOTES").open("a") as notes:
        notes.write("A line.\n")
    return commit(repository, "Innocent")


@pytest.fixture(scope="module")
def server(toolchain, cache, copy_sample, tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("five"), cache)
    sample = copy_sample(server.directory / "sample")
    server.main, server.ops = sample / "main", sample / "ops"
    shutil.rmtree(server.ops / "test")
    script(server.ops / "test/test_ops.py", TESTS.format(runs=str(server.directory / "runs")))
    commit(server.ops)
    script(server.directory / "known.txt", "# Not written yet\ntest/test_ops.py::test_answer\n")
    with webhook() as (address, server.messages):
        matrix = MATRIX.format(main=server.main.as_uri(), ops=server.ops.as_uri(), address=address)
        script(server.directory / "matrix.toml", matrix)
        yield server


@pytest.fixture(scope="module")
def first(server):
    return server.night(1, code=0)


@pytest.fixture(scope="module")
def second(first, server):
    """A commit of PyTorch breaks the build."""
    innocent(server.main)
    edit(server.main / "c10/sum.cpp", "<ideep.h>", "<ideep.h>\n#error Broken")
    culprit = commit(server.main, "Break the build")
    innocent(server.main)
    return server.night(2, code=1, culprit=culprit)


@pytest.fixture(scope="module")
def third(second, server):
    """The build is fixed, and a commit of the ops breaks one test."""
    git(server.main, "revert", "--no-edit", second.culprit)
    innocent(server.main)
    innocent(server.ops)
    edit(server.ops / "src/kernels/Relu.cpp", "> 0.0f", "> 0.0f && input[index] < 6.0f")
    culprit = commit(server.ops, "Cut ReLU off")
    innocent(server.ops)
    return server.night(3, code=1, culprit=culprit)


@pytest.fixture(scope="module")
def fourth(third, server):
    """The known failure is fixed."""
    with (server.main / "minitorch/__init__.py").open("a") as file:
        file.write("ANSWER = 42\n")
    commit(server.main)
    return server.night(4, code=1)


@pytest.fixture(scope="module")
def fifth(fourth, third, server):
    """The broken test is fixed, and another begins to fail every second time."""
    git(server.ops, "revert", "--no-edit", third.culprit)
    (server.directory / "runs").touch()
    return server.night(5, code=1)


def results(night):
    [suite] = night.cell["suites"]
    return suite["passed"], suite["failed"], suite["new_failures"], suite["newly_passing"]


def test_a_known_failure_is_no_news(first):
    assert (first.cell["state"], first.cell["culprit"], results(first)) == ("passed", None, (3, 1, [], []))
    assert (first.junit, first.messages) == ({}, [])
    assert "Nothing is broken" in first.page[""] and "New in this night" not in first.page


def test_the_terminal_shows_each_stage(first):
    for stage in ("source", "configure", "compile", "verify"):
        assert f"main-none: {stage}\n" in first.terminal


def test_a_broken_build_is_blamed_on_its_commit(second):
    assert (second.cell["stage"], second.cell["suites"]) == ("compile", [])
    culprit = {"repo": "pytorch", "commit": second.culprit, "author": "xpubuild", "subject": "Break the build"}
    assert second.cell["culprit"].items() >= culprit.items()
    [message] = second.messages
    for text in (second.page["New in this night"], second.junit["main-none"], message):
        assert f"The culprit is pytorch {second.culprit[:12]}" in text and "#error Broken" in text


def test_a_broken_test_is_blamed_on_its_commit_of_the_ops(third, server):
    assert results(third) == (2, 2, [RELU], [])
    assert (third.cell["culprit"]["repo"], third.cell["culprit"]["commit"]) == ("xpu-ops", third.culprit)
    assert [(span["repo"], span["count"]) for span in third.cell["ranges"]] == [("pytorch", 5), ("xpu-ops", 3)]
    assert third.cell["xpu_ops_commit"] == third.cell["ranges"][1]["commits"][0]["commit"]
    assert list(third.junit) == ["main-none", RELU] and "assert [0.0] == [7]" in third.junit[RELU]
    [message] = third.messages
    for text in (third.page["New in this night"], third.junit[RELU], message):
        assert f"The culprit is xpu-ops {third.culprit[:12]}" in text and "Innocent" not in text
    for text in (third.page["Fixed"], message):
        assert "The compile stage works again" in text and 'Revert "Break the build"' in text


def test_a_build_that_failed_its_tests_is_measured_and_has_the_commits_of_its_own_night(third, server):
    assert third.cell["wheel_bytes"] and third.cell["hit_rate"] is not None
    record = json.loads((server.directory / "public/nights/20260103/main-none/record.json").read_text())
    assert [(span["repo"], span["count"]) for span in record["new_commits"]] == [("pytorch", 2), ("xpu-ops", 3)]


def test_the_wheel_that_failed_its_tests_is_in_no_index(third, server):
    public = server.directory / "public"
    assert third.cell["wheels"] == [] and third.cell["download"] in follow_links(public)
    assert list(public.glob("index/*/*/*dev20260103*")) == []


def test_a_fixed_known_failure_is_the_only_news_while_the_test_still_fails(fourth, third):
    assert results(fourth) == (3, 1, [RELU], [ANSWER])
    assert "bisects" not in fourth.terminal and "New in this night" not in fourth.page
    assert "since 2026-01-03" in fourth.page["Still failing"] and third.culprit[:12] in fourth.page["Still failing"]
    [message] = fourth.messages
    assert message.splitlines()[0].endswith(": 1 fixed") and RELU not in message
    for text in (fourth.page["Fixed"], message):
        assert "1 known failure of the suite ops passes again" in text and "test_answer" in text


def test_no_commit_is_blamed_for_a_flaky_test(fifth):
    moody = f"{MODULE}::test_moody"
    assert results(fifth) == (3, 1, [moody], [ANSWER, RELU])
    assert fifth.cell["culprit"] is None and "Still failing" not in fifth.page
    [message] = fifth.messages
    for text in (fifth.page["New in this night"], fifth.junit[moody], message):
        assert "It is flaky" in text and "The culprit is" not in text
    assert RELU in fifth.page["Fixed"] and "test_answer" not in message


def test_every_night_opens_and_no_address_is_published(fifth, server):
    reached = follow_links(server.directory / "public")
    for day in range(1, 6):
        for name in ("index.html", "xpubuild.lock.json", "build.log"):
            assert f"nights/2026010{day}/main-none/{name}" in reached
    files = [path for path in (server.directory / "public").rglob("*") if path.is_file()]
    assert [path for path in files if b"is-secret" in path.read_bytes()] == []


@pytest.fixture(scope="module")
def copied(fifth, server):
    """The bisect and rebuild commands, as Chromium copies them from a page that is being served."""
    commands = []
    with serving(server.directory / "public") as address:
        with chromium() as browser:
            page = browser.new_page(viewport=SIZES["phone"])
            for purpose in ("finds the culprit", "builds it again"):
                page.goto(f"{address}nights/20260103/main-none/")
                commands.append(copy_by_keyboard(page, purpose))
        yield commands


def test_the_copied_rebuild_command_fetches_a_lock_file_that_is_accepted(copied, third, server):
    require("curl")
    options = Tool(server.directory / "rebuild", server.cache, env={"XPUBUILD_TRUST_LOCK": "1"}).options()
    done = sh("sh", "-c", f"{copied[1]} --dry", input="", cwd=options["cwd"], env=with_our_programs(options["env"]))
    assert third.cell["commit"][:12] in done.stdout


def test_the_copied_bisect_command_finds_the_same_commit(copied, third, server):
    assert copied[0] == third.cell["bisect"]
    words = shlex.split(copied[0])[1:]
    assert Tool(server.directory / "desk", server.cache).json(*words)["commit"] == third.culprit


def test_a_host_with_an_empty_cache_and_no_compiler_tests_the_wheel(fifth, server, tmp_path):
    require_root()
    (server.directory / "runs").unlink()
    matrix = server.directory / "matrix.toml"
    matrix.write_text(f"portable = true\n{matrix.read_text()}{ON_THE_TEST_HOST}")
    sixth = server.night(6, code=0)
    assert sixth.messages == [], "it waits for the host"

    hide = f'for file in {COMPILERS}; do mount --bind /dev/null $file; done; exec "$@"'
    program = ("unshare", "--mount", "sh", "-ec", hide, "sh", sys.executable, "-m", "xpubuild")
    host = Tool(tmp_path / "lab", tmp_path / "cache", program=program)
    words = ("nightly", "--matrix", matrix, "--only", "test", "--host", "Lab-1")
    # Its sources must come from the published directory.
    shutil.move(server.ops / ".git", tmp_path / "hidden")
    try:
        [cell] = host.json(*words, code=1)["cells"]
    finally:
        shutil.move(tmp_path / "hidden", server.ops / ".git")

    wrong = f"{MODULE}::test_elsewhere[4]"
    suite = cell["suites"][1]
    assert (cell["state"], suite["host"], suite["passed"], suite["new_failures"]) == ("failed", "lab-1", 1, [wrong])
    public = server.directory / "public"
    page = Page(public / "index.html").sections
    assert "lab-1" in page["Machines"] and wrong in page["New in this night"]
    assert "fails on lab-1" in server.messages[-1]
    assert suite["report"] in follow_links(public)
    assert "dev20260106" not in next(public.glob("index/*/minitorch/index.html")).read_text()
    assert [run["ran_on"] for run in cell["hosts"]] == ["emulated", "emulated"]
    assert "an emulated device" in page["Machines"] and not list(host.cache.glob("toolchains/dpcpp*"))
    assert "tests the wheel" not in host.run(*words, code=1).stdout
