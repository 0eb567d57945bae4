"""The page, the summary, JUnit, the JSON and the message tell the same of a night, with one problem for each cause."""

import json
import shlex
from xml.etree import ElementTree

import pytest
from made_up_week import BREAKS_RELU, BREAKS_THE_BUILD, GPU, ON_THE_GPU, RELU, REVERT, Week, night
from nightly_support import MadeUpServer, Page, follow_links, webhook

from xpubuild.bisect.causes import Cause
from xpubuild.diagnose.explain.finding import Finding
from xpubuild.nightly.history import MARKER
from xpubuild.nightly.night import Nightly
from xpubuild.nightly.results import Range


def texts(server):
    public = server.history.directory
    junit = ElementTree.parse(public / "junit.xml").getroot()
    said = [f"{element.get('message', '')} {element.text or ''}" for element in junit.iter()]
    page = Page(public / "index.html").text.replace(" :", ":").replace(" ,", ",")
    return [" ".join(text.split()) for text in (page, (public / "summary.md").read_text(), " ".join(said))]


def document(server):
    return json.loads((server.history.directory / "nightly.json").read_text())


def cells_of(problems):
    return [[place["cell"] for place in problem["places"]] for problem in problems]


def suspects(problem):
    return [commit["subject"] for span in problem["ranges"] for commit in span["commits"]]


def test_every_view_has_the_old_failures_date_and_culprit_and_no_innocent_commit(tmp_path):
    with webhook() as (address, messages):
        week = Week(tmp_path, f'notify = "{address}"').until(5)
    for text in (*texts(week), messages[-1]):
        assert "Still failing since 2026-01-04" in text and f"The culprit is {BREAKS_RELU}" in text
        assert "This host has not run this suite before, so there is no good commit." in text
        assert "Innocent" not in text and "new failures" not in text
    [still] = document(week)["still_failing"]
    assert cells_of([still]) == [["main", "stable"]] and still["cause"]["culprits"][0]["commit"] == BREAKS_RELU.commit
    cases = ElementTree.parse(week.public / "junit.xml").findall(f"*/testcase[@name='{RELU[-1]}']/failure")
    assert [case.get("message") for case in cases] == ["Still failing since 2026-01-04."] * 2


def test_a_night_with_nothing_built_is_not_good_and_the_failures_stand(tmp_path):
    week = Week(tmp_path).until(5)
    nightly = Nightly(week.matrix, "", night(6), print)
    for only in ("refs", "reports"):
        assert nightly.result(nightly.run(only)).status == document(week)["status"] == "incomplete"
        page, summary, junit = texts(week)
        assert "2 of 2 pending" in page and "2 of 2 pending" in summary and junit.count("It is pending.") == 2
        for text in (page, summary, junit):
            assert "Still failing since 2026-01-04" in text and "1 test of the suite lab fails on max1100" in text
            assert "nothing is broken" not in text.lower() and "Not run in this night" in text
    week.build(7, cell=0)
    week.publish()
    assert "Nothing has been built 2 of 2 pending" in Page(week.history.page_of(night(6))).text
    follow_links(week.public)


def test_a_night_with_a_silent_host_is_not_good_then_or_later(tmp_path):
    with webhook() as (address, messages):
        week = Week(tmp_path, f'notify = "{address}"').until(2)
        week.name_the_host()
        for cell in (0, 1):
            week.build(3, cell)
        week.publish("notify")
    assert document(week)["status"] == "incomplete"
    assert ElementTree.parse(week.public / "junit.xml").getroot()[0].get("errors") == "2"
    for text in (*texts(week), messages[-1]):
        assert "The host max1100 has not reported on main" in text and "nothing is broken" not in text.lower()
    assert [wheel["night"] for wheel in document(week)["last_good"]] == [night(1), night(2)]
    assert "untested wheel" in texts(week)[0]
    week.until(4)
    assert "The host max1100 has not reported" in Page(week.history.page_of(night(3))).text
    assert "04 ✗ 03 ? 02 ✗ 01 ✓" in Page(week.public / "index.html").sections["Every night"]


def test_a_host_is_missed_even_if_the_wheel_failed_on_the_build_server(tmp_path):
    week = Week(tmp_path).until(5)
    week.build(6, cell=0)
    week.publish()
    for text in texts(week):
        assert "The host max1100 has not reported on main." in text and "fails on max1100" in text


def test_an_emulated_run_is_not_called_a_gpus(tmp_path):
    week = Week(tmp_path)
    week.name_the_host()
    for cell in (0, 1):
        week.build(1, cell)
        week.test(1, cell, ran_on="emulated")
    week.publish()
    for text in texts(week)[:2]:
        assert "nothing is broken" in text.lower() and "on an emulated device, and on no GPU" in text
    assert not any(GPU in page.read_text() for page in week.public.rglob("*.html"))


def test_cells_that_fail_alike_share_a_problem_with_the_commits_that_they_share(tmp_path):
    week = Week(tmp_path, bisects=False).until(5)
    [still] = document(week)["still_failing"]
    assert cells_of([still]) == [["main", "stable"]]
    assert suspects(still) == ["Innocent 4 of the ops", BREAKS_RELU.subject]
    assert "The bisect command runs only 20 of the 30 tests." in texts(week)[0]
    fixed = Page(week.history.page_of(night(3))).sections["Fixed"]
    assert REVERT.subject in fixed and "Innocent 2" not in fixed

    week.bisected(night(4), [Cause(outcome="commit", tests=RELU[:20], culprits=[BREAKS_RELU])])
    week.publish()
    assert cells_of(document(week)["still_failing"]) == [["main", "stable"]]
    assert "Not bisected in stable" in texts(week)[0]


def test_a_culprit_that_reaches_another_cell_later_stays_one_problem(tmp_path):
    week = Week(tmp_path).until(3)
    week.build(4, cell=0)
    week.bisects = False
    for cell in (0, 1):
        week.build(5, cell)
    week.bisected(night(5), [Cause(outcome="commit", tests=RELU[:20], culprits=[BREAKS_RELU])], cell=1)
    week.publish()
    assert (cells_of(document(week)["new"]), document(week)["still_failing"]) == ([["main", "stable"]], [])
    assert all("Still failing since 2026-01-04" in text and "New in stable." in text for text in texts(week)[:2])


def test_a_server_without_a_night_has_a_first_page(tmp_path):
    week = Week(tmp_path)
    week.publish()
    assert follow_links(week.public) == {"index.html"} and "Nothing has been built" in texts(week)[0]


def test_each_cause_in_one_suite_has_its_own_problem(tmp_path):
    week = Week(tmp_path, bisects=False).until(4)
    causes = [
        Cause(outcome="commit", tests=RELU[:19], culprits=[BREAKS_RELU]),
        Cause(outcome="flaky", tests=[RELU[19]]),
    ]
    for cell in (0, 1):
        week.bisected(night(4), causes, cell)
    week.publish()
    problems = document(week)["new"]
    assert [problem["places"][1]["tests"] for problem in problems] == [RELU[:19], RELU[19:20], RELU[20:]]
    assert [bool(suspects(problem)) for problem in problems] == [False, False, True]
    assert "It was not bisected" in problems[2]["bisect_note"]
    assert len(ElementTree.parse(week.public / "junit.xml").findall("testsuite")[1].findall("*/failure")) == 30


def test_a_host_is_shown_the_commits_since_its_own_last_good_run(tmp_path):
    week = Week(tmp_path).until(1)
    week.name_the_host()
    week.test(1, cell=0)
    for number in (2, 3):
        week.build(number, cell=0)
    week.test(3, cell=0, failed=[ON_THE_GPU])
    week.publish()
    [problem] = document(week)["new"]
    assert suspects(problem) == ["Innocent 3", REVERT.subject, "Innocent 2", BREAKS_THE_BUILD.subject]


def test_commits_from_before_the_last_good_run_are_cut_off(tmp_path):
    """A cell that keeps failing lists more and more commits since its last pass."""
    server = MadeUpServer(tmp_path, 'ref = "main"\n[[suite]]\nname = "ops"\ncommand = "pytest"')
    server.record(night(1), passed="ab", commit="1" * 40)
    server.record(night(2), passed="b", failed="a", commit=BREAKS_THE_BUILD.commit)
    span = Range(repo="pytorch", good="1" * 40, bad=REVERT.commit, count=2, commits=[REVERT, BREAKS_THE_BUILD])
    server.record(night(3), failed="ab", commit=REVERT.commit, ranges=[span])
    server.publish()
    assert suspects(document(server)["new"][0]) == [REVERT.subject]


@pytest.mark.parametrize(("errors", "problems"), [(["1: no x", "22: no x"], 1), (["1: no x", "1: no y"], 2)])
def test_builds_share_a_problem_only_if_their_error_is_the_same(tmp_path, errors, problems):
    server = MadeUpServer(tmp_path, 'ref = "main"\npython = ["3.10", "3.11"]')
    for cell, error in enumerate(errors):
        text = f"/work/cells/{server.matrix.cells[cell].name}/pytorch/a.cpp:{error}"
        finding = Finding("disk-full", 1, text, "The cause.", "The fix.", sure=True)
        server.record(night(1), cell=cell)
        server.record(night(2), stage="compile", cell=cell, findings=[finding])
    server.publish()
    assert len(document(server)["new"]) == problems
    for text in texts(server):
        assert " a.cpp:1: no x Cause: The cause. Fix: The fix." in text


def test_the_pip_line_has_the_matrixs_address(tmp_path):
    week = Week(tmp_path, 'url = "http://builds.invalid:81/xpu"').until(1)
    line = document(week)["last_good"][1]["install"]
    assert shlex.split(line)[4:] == [
        "http://builds.invalid:81/xpu/branches/stable/main/",
        f"torch==2.9.0.dev{night(1)}+xpu.b1f3c9e27d40",
        "--trusted-host",
        "builds.invalid:81",
    ]
    assert all(line in text for text in texts(week)[:2])


def test_a_logs_page_keeps_text_as_text_and_goes_with_the_log(tmp_path):
    server = MadeUpServer(tmp_path, 'keep = 1\nref = "main"')
    server.record(night(1))
    directory = server.history.cell_directory(night(1), "main")
    (directory / "build.log").write_text("<img src=x>")
    server.publish()
    assert "<img src=x>" in Page(directory / "build.log.html").text
    server.record(night(2))
    server.publish()
    assert list(directory.glob("build.log*")) == []


def test_the_pages_of_another_release_are_written_anew(tmp_path):
    week = Week(tmp_path).until(3)
    week.history.page_of(night(1)).write_text("An old page")
    week.publish()
    assert week.history.page_of(night(1)).read_text() == "An old page"
    (week.public / MARKER).write_text("`xpubuild nightly` writes here, and deletes old wheels and logs.\n")
    week.publish()
    assert "Next night" in Page(week.history.page_of(night(1))).text
