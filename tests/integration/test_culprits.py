"""The search over two real git histories, with a rule in place of the builds."""

import pytest
from harness import commit, git, require

from xpubuild.bisect.causes import OPS, PYTORCH
from xpubuild.bisect.culprits import CulpritSearch, SearchRange
from xpubuild.bisect.trial import last_number
from xpubuild.vcs.commits import Commits, page_of

LAST = 8


@pytest.fixture(scope="module")
def histories(tmp_path_factory):
    require("git")
    made = {}
    for repo in (PYTORCH, OPS):
        directory = tmp_path_factory.mktemp(repo)
        git(directory, "init")
        commits = [commit(directory, f"{repo} {number}") for number in range(LAST + 1)]
        made[repo] = SearchRange(Commits(repo, str(directory), directory), commits[0], commits[-1]), commits
    return made


@pytest.fixture
def search(histories):
    def causes(**rules):
        """Each test's rule gets the number of each repository's commit, and says whether it fails, or else how."""

        def judge(point, suspects=0):
            numbers = [histories[repo][1].index(point[repo]) for repo in (PYTORCH, OPS)]
            answers = {test: rule(*numbers) for test, rule in rules.items()}
            return {test: {True: "bad", False: "good"}.get(answer, answer) for test, answer in answers.items()}

        ranges = {repo: span for repo, (span, _) in histories.items()}
        found = CulpritSearch(ranges, judge).causes(list(rules))
        return {" ".join(cause.tests): [cause.outcome, *(one.subject for one in cause.culprits)] for cause in found}

    return causes


@pytest.mark.parametrize("first_bad", [1, 5, LAST])
def test_the_repository_and_then_the_commit(search, first_bad):
    assert search(a=lambda torch, ops: ops >= first_bad) == {"a": ["commit", f"xpu-ops {first_bad}"]}
    assert search(a=lambda torch, ops: torch >= first_bad) == {"a": ["commit", f"pytorch {first_bad}"]}


def test_each_test_gets_its_own_culprit(search):
    found = search(a=lambda t, o: o >= 2, b=lambda t, o: o >= 6, c=lambda t, o: t >= 3, d=lambda t, o: o >= 2)
    assert found == {"a d": ["commit", "xpu-ops 2"], "b": ["commit", "xpu-ops 6"], "c": ["commit", "pytorch 3"]}


def test_a_failure_that_needs_both_changes(search):
    assert search(a=lambda torch, ops: torch >= 3 and ops >= 7) == {"a": ["both", "pytorch 3", "xpu-ops 7"]}


def test_a_failure_that_either_change_makes(search):
    assert search(a=lambda torch, ops: torch >= 3 or ops >= 7) == {"a": ["either", "pytorch 3", "xpu-ops 7"]}


def test_new_ops_that_do_not_build_with_the_old_pytorch(search):
    def rule(torch, ops):
        return "skip" if ops >= 2 and torch < 4 else ops >= 5

    assert search(a=rule) == {"a": ["commit", "xpu-ops 5"]}


def test_repositories_that_only_build_in_step(search):
    assert search(a=lambda torch, ops: "skip" if (torch > 4) != (ops > 4) else torch > 6) == {"a": ["entangled"]}


def test_commits_that_do_not_build_are_passed_or_hide_the_culprit(search):
    assert search(a=lambda torch, ops: "skip" if torch == 4 else torch >= 6) == {"a": ["commit", "pytorch 6"]}
    assert search(a=lambda torch, ops: "skip" if torch == 5 else torch >= 6) == {"a": ["hidden"]}


def test_no_commit_is_blamed_for_a_flaky_test_or_a_changed_machine(search):
    found = search(
        real=lambda torch, ops: ops >= 3,
        midway=lambda torch, ops: "flaky" if ops == 4 else ops > 0,
        at_once=lambda torch, ops: "flaky",
        alone=lambda torch, ops: False,
        always=lambda torch, ops: True,
    )
    assert found == {
        "real": ["commit", "xpu-ops 3"],
        "midway": ["flaky"],
        "at_once": ["flaky"],
        "alone": ["passes"],
        "always": ["older"],
    }


@pytest.mark.parametrize(
    ("url", "page"),
    [
        ("https://me:secret@git.example/a/b.git", "https://git.example/a/b/commit/1"),
        ("git@git.example:a/b.git", "https://git.example/a/b/commit/1"),
        ("ssh://git@git.example:22/a/b", "https://git.example/a/b/commit/1"),
        ("http://git.example:3000/a/b/", "http://git.example:3000/a/b/commit/1"),
        ("file:///a/b", ""),
        ("C:\\a\\b", ""),
        ("javascript:a/b", ""),
    ],
)
def test_a_commits_link(url, page):
    assert page_of(url, "1") == page


@pytest.mark.parametrize(
    ("printed", "number"),
    [("3 runs\n1.5 ms\n", 1.5), ("fp16: 1,234.5/s on xpu0", 1234.5), ("t=2e-3s.", 0.002), ("-.5", -0.5), ("ok", None)],
)
def test_the_number_that_a_test_prints(printed, number):
    assert last_number(printed) == number
