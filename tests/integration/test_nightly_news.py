"""What the history makes of a row of nights: the news, the pages, the index and the message."""

import json
import shlex
from xml.etree import ElementTree

import pytest
from harness import free_port, script
from nightly_support import MadeUpServer, Page, follow_links, webhook

from xpubuild.nightly.indexes import add_wheel
from xpubuild.nightly.regressions import MOST_TESTS_LISTED
from xpubuild.nightly.results import Range, Result

SUITE = 'ref = "main"\n[[suite]]\nname = "ops"\ncommand = "pytest"\n'
ALL = ["a", "b", "c"]


def night(number):
    return f"202601{number:02}"


def regressions(run):
    return [
        (regression.stage or regression.tests, regression.since[-1], regression.not_run)
        for regression in run.regressions
    ]


def fixed(run):
    return [regression.stage or regression.tests for regression in run.fixed]


@pytest.fixture
def server(tmp_path):
    return MadeUpServer(tmp_path, SUITE)


def test_a_failure_is_new_once_then_still_failing_and_then_fixed(server):
    server.record(night(1), passed=ALL)
    assert regressions(server.record(night(2), passed="bc", failed="a")) == [(["a"], "2", False)]
    third = server.record(night(3), passed="c", failed="ab")
    assert regressions(third) == [(["a"], "2", False), (["b"], "3", False)]
    assert [regression.good.pytorch[:8] for regression in third.regressions] == [night(1), night(2)]
    fourth = server.record(night(4), passed="ac", failed="b")
    assert (fixed(fourth), fourth.suites[0].newly_passing) == ([["a"]], ["a"])


@pytest.mark.parametrize("hidden_by", [{"stage": "compile"}, {"crashes": True}])
def test_a_night_that_could_not_run_a_test_neither_fixes_nor_renews_it(server, hidden_by):
    server.record(night(1), passed="bc", failed="a")
    second = server.record(night(2), **hidden_by)
    assert fixed(second) == [] and (["a"], "1", True) in regressions(second)
    third = server.record(night(3), passed="c", failed="ab")
    assert regressions(third) == [(["a"], "1", False), (["b"], "3", False)]
    assert third.regressions[1].good.pytorch[:8] == night(1)
    assert len(third.fixed) == 1


def test_a_test_that_is_gone_is_not_fixed(server):
    server.record(night(1), passed="bc", failed="a")
    second = server.record(night(2), passed="bcd")
    assert (regressions(second), fixed(second)) == ([], [])


def test_a_known_failure_that_passes_is_news_only_once(tmp_path):
    server = MadeUpServer(tmp_path, SUITE + 'known-failures = ["a"]')
    server.record(night(1), passed="bc", failed="a")
    assert fixed(server.record(night(2), passed=ALL)) == [["a"]]
    server.record(night(3), crashes=True)
    fourth = server.record(night(4), passed=ALL)
    assert (fixed(fourth), fourth.suites[0].newly_passing) == ([[]], ["a"])


def test_a_drop_in_the_number_of_tests_fails_night_after_night(server):
    server.record(night(1), passed=ALL)
    for number in (2, 3):
        [regression] = server.record(night(number), passed="ab").regressions
        assert (regression.since, "where 3 were expected" in regression.error) == (night(2), True)
    assert "expected-tests = 3" in regression.bisect and "--case" not in regression.bisect


def test_when_every_test_fails_the_suite_is_broken_as_a_whole(server):
    tests = [f"t{number}" for number in range(2 * MOST_TESTS_LISTED)]
    server.record(night(1), passed=tests)
    run = server.record(night(2), failed=tests)
    assert regressions(run) == [([], "2", False)]
    assert (len(run.suites[0].new_failures), run.suites[0].new_failure_count) == (MOST_TESTS_LISTED, len(tests))
    assert sum(word.startswith("--case=") for word in shlex.split(run.regressions[0].bisect)) == 20


def offered(server):
    return sorted(link[6:14] for link in Page(server.history.directory / "index/main/torch/index.html").links)


def test_a_wheel_that_fails_on_a_test_host_leaves_the_index_and_the_last_good_one_stays(tmp_path):
    server = MadeUpServer(tmp_path, "keep = 1\n" + SUITE)
    server.record(night(1), passed=ALL)
    server.record(night(2), passed=ALL)
    server.record(night(2), host="bmg", passed="bc", failed="a")
    [outcome] = server.publish()
    assert (outcome.state, outcome.wheels, [suite.host for suite in outcome.suites]) == ("failed", [], ["build", "bmg"])
    assert offered(server) == [night(1)]
    assert outcome.download in follow_links(server.history.directory)
    server.record(night(2), host="bmg", passed=ALL)
    assert server.publish()[0].state == "passed"
    assert offered(server) == [night(2)]


def test_pip_still_gets_a_wheel_when_the_last_good_one_fails_after_old_wheels_were_removed(tmp_path):
    server = MadeUpServer(tmp_path, "keep = 2\n" + SUITE)
    for number in (1, 2, 3):
        server.record(night(number), passed=ALL)
        if number == 2:
            server.record(night(2), host="bmg", passed="bc", failed="a")
        server.publish()
    server.record(night(3), host="bmg", passed="bc", failed="a")
    server.publish()
    assert offered(server) == [night(1)]


def links(server, index):
    """The version of each wheel, and whether it is yanked."""
    page = (server.history.directory / index / "torch/index.html").read_text()
    return {
        line.split(">torch-")[1].split("-")[0]: "data-yanked" in line for line in page.splitlines() if "<a " in line
    }


def test_an_earlier_wheel_of_the_same_day_does_not_outrank_the_later_one(server):
    server.record(night(1), passed=ALL, version="1.dev1+b7")
    server.record(f"{night(1)}.2", passed=ALL, version="1.dev1+b6")
    server.publish()
    assert links(server, "index/main") == links(server, "branches/main/main") == {"1.dev1+b7": True, "1.dev1+b6": False}
    server.record(f"{night(1)}.2", host="bmg", failed=ALL)
    server.publish()
    assert links(server, "index/main") == {"1.dev1+b7": False}


def test_a_branch_has_its_own_wheels_and_all_dependencies_and_yanks_none_of_anothers(tmp_path):
    server = MadeUpServer(tmp_path, SUITE.replace('"main"', '["main", "release/2"]'))
    add_wheel(server.history, "main", script(tmp_path / "six-1-py3-none-any.whl", ""))
    server.record(night(1), passed=ALL, version="3")
    server.record(night(1), passed=ALL, version="2", cell=1)
    main, release = (outcome.index for outcome in server.publish())
    assert (links(server, main), links(server, release)) == ({"3": False}, {"2": False})
    assert links(server, "index/main") == {"2": False, "3": False}
    assert f"{release}six/index.html" in follow_links(server.history.directory)


def test_a_host_that_has_not_finished_does_not_bring_a_wheel_back(server):
    server.record(night(1), passed=ALL, version="1")
    server.record(night(1), host="bmg", failed=ALL)
    server.record(night(2), passed=ALL, version="1")
    server.history.add(server.history.record(night(2), "main"), Result(host="bmg", is_complete=False))
    server.publish()
    assert links(server, "index/main") == {}


def test_nights_keep_the_order_in_which_they_began(server):
    names = ["20260102", "20360101", "20260103", "20260101", "20360101.2", "20360102"]
    for name in names:
        server.record(name, passed=ALL)
    assert server.history.nights() == names


def test_a_result_that_comes_late_corrects_the_nights_after_it(server):
    for number in (1, 2):
        server.record(night(number), passed=ALL)
    server.record(night(2), host="bmg", failed="a")
    server.record(night(3), passed=ALL)
    server.publish()
    server.record(night(1), host="bmg", failed="a")
    server.publish()
    assert "since 2026-01-01" in Page(server.history.page_of(night(2))).sections["Still failing"]


def test_no_commits_are_listed_for_a_host_that_never_saw_the_test_pass(server):
    server.record(night(1), passed=ALL)
    record = server.history.record(night(1), "main")
    record.result.ranges = [Range(repo="pytorch", good="a", bad="b")]
    server.history.add(record, record.result)
    assert server.record(night(1), host="bmg", failed="a").regressions[0].good is None
    server.publish()
    assert "last passed" not in Page(server.history.directory / "index.html").sections["New in this night"]


def test_every_night_opens_and_no_link_is_dead_after_old_files_have_gone(tmp_path):
    server = MadeUpServer(tmp_path, "keep = 2\n" + SUITE)
    for number in range(1, 7):
        server.record(night(number), passed=ALL[number % 2 :], failed=ALL[: number % 2])
        server.record(night(number), host="bmg", passed=ALL)
        server.publish()
        reached = follow_links(server.history.directory)
    assert {f"nights/{night(number)}/main/index.html" for number in range(1, 7)} <= reached
    assert sorted(name[-25:-17] for name in reached if name.endswith(".whl")) == [night(4), night(5), night(6)]
    assert sorted(path.parts[-3] for path in server.history.directory.glob("nights/*/*/tests")) == [
        night(number) for number in (4, 5, 6)
    ]
    first = Page(server.history.cell_directory(night(1), "main") / "index.html").sections
    assert "assert <1> == 2" in first["New in this night"] and "The log of" in first["The host bmg"]


def test_the_first_page_tells_the_news_first_and_once_for_all_cells(tmp_path):
    server = MadeUpServer(tmp_path, 'python = ["3.10", "3.11"]\n' + SUITE)
    for cell in (0, 1):
        server.record(night(1), passed="c", failed="ab", cell=cell)
        server.record(night(2), passed="a", failed="bc", cell=cell)
    server.publish()
    sections = Page(server.history.directory / "index.html").sections
    assert list(sections)[1:4] == ["New in this night", "Still failing", "Fixed"]
    assert sections["New in this night"].count("1 test of the suite ops fails") == 1
    assert "in main-3.10 , main-3.11 " in sections["New in this night"]
    assert "since 2026-01-01" in sections["Still failing"]


def test_a_tests_name_stays_text(server):
    name = "m::<script>]]>&\"'```$(x)"
    server.record(night(1), passed=[name])
    run = server.record(night(2), failed=[name])
    server.publish()
    public = server.history.directory
    for page in public.rglob("*.html"):
        assert Page(page).tags.count("script") <= 1, "only the page's own"
    assert ElementTree.parse(public / "junit.xml").findall("testsuite")[1].find("testcase").get("name") == name
    assert json.loads((public / "nightly.json").read_text())["cells"][0]["suites"][0]["new_failures"] == [name]
    assert shlex.split(run.regressions[0].bisect)[-1] == f"--case={name}"


@pytest.fixture
def hook():
    with webhook() as address_and_messages:
        yield address_and_messages


def test_one_message_a_night_and_none_without_news(tmp_path, hook):
    address, messages = hook
    server = MadeUpServer(tmp_path, f'notify = ["{address}"]\nurl = "https://ci.example/x"\n' + SUITE)
    for number, failed in enumerate(["", "a", "a", ""], 1):
        server.record(night(number), passed=set(ALL) - set(failed), failed=failed)
        server.publish()
        server.publish()
    assert [message.splitlines()[0][-24:] for message in messages] == [
        "20260102: 1 newly broken",
        "ightly 20260104: 1 fixed",
    ]
    assert messages[0].endswith("https://ci.example/x/nights/20260102/index.html")


def test_the_message_waits_for_a_named_host_until_it_is_asked_for_and_late_news_comes_next_night(tmp_path, hook):
    address, messages = hook
    server = MadeUpServer(tmp_path, f'notify = "{address}"\n{SUITE}hosts = ["build", "bmg"]')
    server.record(night(1), passed="bc", failed="a")
    server.publish()
    assert messages == []
    server.publish("notify")
    server.record(night(1), host="bmg", passed="ac", failed="b")
    server.publish()
    assert len(messages) == 1
    server.record(night(2), passed="bc", failed="a")
    server.record(night(2), host="bmg", passed="ac", failed="b")
    server.publish()
    assert "fails on bmg" in messages[1] and "1 newly broken" in messages[1]


def test_a_dead_address_fails_nothing_and_no_address_is_shown(tmp_path, hook, monkeypatch, capfd):
    address, messages = hook
    monkeypatch.setenv("XPUBUILD_NOTIFY", address)
    dead = [f"json://127.0.0.1:{free_port()}/dead-is-secret", "nothing://nor-is-secret"]
    server = MadeUpServer(tmp_path, f"notify = {dead}\n{SUITE}")
    server.record(night(1), stage="compile")
    server.publish()
    assert len(messages) == 1
    assert server.said == [f"The message could not be sent to address {number} of 3." for number in (1, 2)]
    published = [path.read_text() for path in server.history.directory.rglob("*") if path.is_file()]
    assert "is-secret" not in "".join([*published, *capfd.readouterr()])
