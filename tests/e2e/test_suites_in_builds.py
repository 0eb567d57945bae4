"""Suites with real pytest in `build`, `verify`, `bisect` and on a test host, on the tiny source."""

import json
import os
import shlex
import signal

import pytest
from harness import Tool, commit, git, processes_in, script, wait_for

PYTEST = "pytest $XPUBUILD_SOURCE_DIR/test_it.py --junitxml $XPUBUILD_JUNIT"
TESTS = """
import os, minitorch, pytest

class TestSum:
    @pytest.mark.parametrize("values", ["1.2/3", "x::y"])
    def test_it(self, values):
        assert minitorch.host_sum([1, 2]) == 3 and not getattr(minitorch, "BROKEN", "") == values

def test_known():
    open({ran!r}, "a").write(".")
    assert os.environ["MY_TOKEN"] == "another"
"""
SECRET = "hunter2222"


def writes(*names):
    cases = "".join(f'<testcase name="{name}"/>' for name in names)
    return f"echo '<testsuite>{cases}</testsuite>' > $XPUBUILD_JUNIT"


@pytest.fixture
def tester(tiny):
    tiny.flags = tiny.flags[:4]
    script(tiny.checkout / "test_it.py", TESTS.format(ran=str(tiny.directory / "ran")))
    commit(tiny.checkout)
    return tiny


def add_to_package(checkout, line):
    with (checkout / "minitorch/__init__.py").open("a") as file:
        file.write(f"{line}\n")
    return commit(checkout, line)


def test_every_suite_runs_and_is_judged_whatever_the_others_do(tester):
    suites = [
        {"name": "crash", "command": "kill -SEGV $$"},
        {"name": "hang", "command": "sleep 600", "timeout": 0.5},
        {"name": "silent", "command": "true"},
        {"name": "another torch", "command": writes("a"), "requirements": ["--no-index", "minitorch==1"]},
        {"name": "real", "command": f"MY_TOKEN={SECRET} {PYTEST}", "requirements": ["pytest"]},
    ]
    tester.settings(suite=suites)
    done = tester.run("build", *tester.flags, "--json", code=1)
    result = json.loads(done.stdout)
    *broken, real = result["suites"]
    for suite, named in zip(broken, ["signal 11", "time limit", "no report", "pip could not"], strict=True):
        assert named in suite["problem"]
    assert (real["passed"], real["failed"], real["new_failures"]) == (2, 1, ["test_it::test_known"])
    assert (result["wheel"], result["rejected"]["by"]) == (None, "suite")
    assert "def test_known():" in done.stderr and not processes_in(tester.work)
    kept = [*tester.work.glob("logs/*"), tester.work / "xpubuild.lock.json", tester.work / real["report"]]
    assert SECRET not in "".join([done.stdout, done.stderr, *(path.read_text() for path in kept)])


def test_a_drop_in_the_number_of_tests_fails_until_it_is_accepted(tester):
    suite = {"name": "count", "command": f"sh {tester.directory}/count.sh"}
    tester.settings(suite=[suite])
    script(tester.directory / "count.sh", writes("a", "b"))
    assert tester.build()["suites"][0]["passed"] == 2
    script(tester.directory / "count.sh", writes("a"))
    for _ in range(2):
        assert "where 2 were expected" in tester.build(code=1)["error"]
    tester.settings(suite=[{**suite, "expected-tests": 1}])
    assert tester.build()["wheel"]


def test_a_lock_carries_the_suites_and_verify_runs_them(tester):
    failing = """echo '<a><testcase name="old"><failure/></testcase><testcase name="b"/></a>' > $XPUBUILD_JUNIT"""
    script(tester.directory / "known.txt", "old\nb\n")
    tester.settings(suite=[{"name": "s", "command": failing, "known-failures": "known.txt"}])
    built = tester.build()
    assert tester.json("verify", "--wheel", built["wheel"])["suites"][0]["newly_passing"] == ["b"]
    lock = tester.directory / "kept.json"
    lock.write_text((tester.work / "xpubuild.lock.json").read_text())
    (tester.directory / "known.txt").unlink()
    tester.settings()
    assert "suite s: echo" in tester.run("build", "--lock", lock, code=3).stderr
    [suite] = tester.json("build", "--lock", lock, "--trust-lock")["suites"]
    assert (suite["failed"], suite["new_failures"]) == (1, [])


@pytest.mark.long
def test_bisect_finds_where_a_number_crosses_the_threshold(tester):
    commits = [add_to_package(tester.checkout, f"MS = {number}") for number in (10.0, 11.0, 19.5, 20.0)]
    test = 'python -c \'import minitorch, sys; print("3 runs:", minitorch.MS, "ms"); print(99, file=sys.stderr)\''
    words = ("bisect", *tester.flags, "--good", commits[0], "--bad", commits[-1], "--test", test, "--threshold")
    answer = tester.json(*words, "15")
    assert (answer["commit"], answer["author"], answer["numbers"][commits[2]]) == (commits[2], "xpubuild", 19.5)
    assert "10 at --good, and 20 at --bad" in tester.json(*words, "5", code=1)["error"]


def matrix_of(tool, suites):
    text = f'source = "{tool.checkout}"\ndevice = "cpu"\nref = "main"\n{suites}'
    return ("nightly", "--matrix", script(tool.directory / "m.toml", text), "--workdir", tool.directory / "nights")


@pytest.mark.long
def test_a_night_out_of_time_prints_a_command_that_runs_only_the_broken_test(tester):
    suite = f'name = "s"\ncommand = "{PYTEST}"\nrequirements = ["pytest"]\nknown-failures = ["test_known"]'
    nightly = matrix_of(tester, f'bisect = true\nbisect-budget = "0.1s"\n[[suite]]\n{suite}')
    tester.run(*nightly, "--date", "20260101")
    culprit = add_to_package(tester.checkout, "BROKEN = 'x::y'")
    [cell] = tester.json(*nightly, "--date", "20260102", code=1)["cells"]
    assert cell["culprit"] is None and "ran out" in cell["hosts"][0]["troubles"][0]["bisect_error"]
    answer = tester.json(*shlex.split(cell["bisect"])[1:])
    assert (answer["commit"], answer["causes"][0]["tests"]) == (culprit, ["test_it.TestSum::test_it[x::y]"])
    assert (tester.directory / "ran").read_text() == ".."


@pytest.mark.long
def test_a_test_host_that_dies_loses_nothing_and_blocks_no_one(tester):
    ran, hang = tester.directory / "ran", script(tester.directory / "hang", "")
    commands = {"one": f"echo one >> {ran}", "two": f"echo two >> {ran}; test ! -e {hang} || sleep 600"}
    suites = ""
    for name, command in commands.items():
        line = json.dumps(f"{command}; test -e $XPUBUILD_SOURCE_DIR/test_it.py && {writes(name)}")
        suites += f'[[suite]]\nname = "{name}"\nhosts = ["a", "b"]\ncommand = {line}\n'
    nightly = matrix_of(tester, suites)[:3]
    tester.run(*nightly, "--workdir", "nights")
    git(tester.checkout, "rm", "test_it.py")
    a, b = (Tool(tester.directory / name, tester.directory / f"cache-{name}") for name in "ab")
    with a.start(*nightly, "--only", "test", "--host", "a") as dying:
        wait_for(lambda: (ran.exists() and "two" in ran.read_text()) or dying.poll() is not None)
        os.killpg(dying.pid, signal.SIGKILL)
    hang.unlink()
    b.run(*nightly, "--only", "test", "--host", "b")
    [cell] = a.json(*nightly, "--only", "test", "--host", "a")["cells"]
    assert [f"{suite['host']} {suite['name']}" for suite in cell["suites"]] == ["a one", "a two", "b one", "b two"]
    assert ran.read_text().split() == ["one", "two", "one", "two", "two"]


def test_bisect_takes_a_case_as_pytest_prints_it_and_refuses_one_that_is_not_there(tester):
    good = git(tester.checkout, "rev-parse", "HEAD")
    bad = add_to_package(tester.checkout, 'BROKEN = "x::y"')
    tester.settings(suite=[{"name": "real", "command": PYTEST, "requirements": ["pytest"]}])
    search = ("bisect", *tester.flags, "--good", good, "--bad", bad, "--case")
    assert "No suite has the test test_absent" in tester.json(*search, "test_absent", code=2)["error"]
    assert tester.json(*search, "test_it.py::TestSum::test_it[x::y]")["commit"] == bad


@pytest.mark.parametrize(
    ("fault", "named"),
    [
        ({"requirements": ["-r $XPUBUILD_SOURCE_DIR/../../needed.txt"], "command": writes("a")}, "pip could not"),
        ({"command": "test -f ../../../needed.txt || kill -9 $$; " + writes("a")}, "killed"),
    ],
)
def test_a_fault_of_the_machine_is_no_verdict_on_a_commit(tester, fault, named):
    good = git(tester.checkout, "rev-parse", "HEAD")
    bad = add_to_package(tester.checkout, "# Another commit")
    needed = script(tester.directory / "needed.txt", "")
    # The bad end fails, and takes away what the next commit's suite needs.
    tester.settings(suite=[{"name": "s", **fault}])
    search = ("bisect", *tester.flags, "--good", good, "--bad", bad, "--suite", "s")
    test = f"test $(git -C $XPUBUILD_SOURCE_DIR rev-parse HEAD) = {good} || {{ rm -f {needed}; false; }}"
    assert named in tester.json(*search, "--test", test, code=1)["error"]
    needed.touch()
    assert tester.json(*search, "--test", test.replace(f"rm -f {needed}; ", ""))["commit"] == bad
