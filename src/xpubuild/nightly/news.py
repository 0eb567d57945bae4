"""Turns the regressions of all cells and machines into one problem for each cause."""

import re

from msgspec.structs import replace

from xpubuild.bisect.causes import Cause
from xpubuild.diagnose.explain.finding import Finding
from xpubuild.files import short_digest
from xpubuild.nightly.bisect_command import MOST_CASES
from xpubuild.nightly.outcome import Outcome, Outcomes
from xpubuild.nightly.problems import Place, Problem
from xpubuild.nightly.ranges import RecordedRanges
from xpubuild.nightly.regressions import Regression
from xpubuild.nightly.results import BUILDER, Range
from xpubuild.vcs.commits import Commit

_CELLS_WORKDIR = re.compile(r"(?<![^\s`'\"=])(?!-)[^\s`'\"=]*[/\\]cells[/\\][^/\\\s]+[/\\](pytorch[/\\])?")


class News:
    """Collects one night's problems."""

    def __init__(self, outcomes: Outcomes, night: str) -> None:
        self._outcomes, self._night = outcomes, night
        self._ranges = RecordedRanges(outcomes.history, outcomes.nights)
        self._problems: list[Problem] = []

    def add_cell(self, outcome: Outcome) -> None:
        for run in outcome.hosts:
            for regressions, is_fixed in ((run.regressions, False), (run.fixed, True)):
                for regression in regressions:
                    place = _place(outcome.night, outcome.cell, run.host, regression, is_fixed)
                    place.is_emulated = run.ran_on == "emulated" and not regression.not_run
                    self._add(place, regression, is_fixed)

    def add_absent(self, cell: str, host: str) -> None:
        """A failure stands until the machine that saw it says otherwise."""
        for regression in self._outcomes.tracker_before(self._night, cell, host).standing():
            self._add(_place(self._night, cell, host, regression, is_fixed=False), regression, is_fixed=False)

    def problems(self) -> list[Problem]:
        """The newest first."""
        merged: list[Problem] = []
        for problem in sorted(self._problems, key=lambda problem: not problem.culprits):
            same = next((other for other in merged if _have_one_cause(other, problem)), None)
            if same is None:
                merged.append(replace(problem))
                continue
            same.places = same.places + problem.places
            same.reverts = list(dict.fromkeys(same.reverts + problem.reverts))
            if not same.culprits:
                same.ranges = _shared_ranges(same, problem)
        for problem in merged:
            if problem.reverts or (problem.culprits and not problem.is_fixed):
                problem.ranges = []
        return sorted(merged, key=lambda problem: problem.since, reverse=True)

    def _add(self, place: Place, regression: Regression, is_fixed: bool) -> None:
        finding = None if is_fixed else self._finding(place)
        place.error = "" if is_fixed else _without_workdir(finding.text if finding else regression.error)
        ranges = self._ranges_of(place, regression, is_fixed)
        for cause, tests in _by_cause(regression):
            problem = Problem(places=[replace(place, tests=tests)], is_fixed=is_fixed, finding=finding, ranges=ranges)
            if cause:
                _add_cause(problem, cause)
            elif not is_fixed:
                problem.bisect_note = _why_no_cause(regression)
            self._problems.append(problem)

    def _finding(self, place: Place) -> Finding | None:
        if place.host != BUILDER or place.suite:
            return None
        record = self._outcomes.history.record(place.night, place.cell)
        return record.findings[0] if record and record.findings else None

    def _ranges_of(self, place: Place, regression: Regression, is_fixed: bool) -> list[Range]:
        """Between two runs of this very machine, whatever the others saw meanwhile."""
        if is_fixed and regression.last_seen:
            last_bad = self._ranges.commits_of(regression.last_seen, place.cell)
            return self._ranges.since(last_bad, place.night, place.cell)
        if regression.good:
            return self._ranges.since(regression.good, regression.since, place.cell)
        return []


def _without_workdir(text: str) -> str:
    """It differs from cell to cell, and tells the reader nothing."""
    return _CELLS_WORKDIR.sub("", text)


def _place(night: str, cell: str, host: str, regression: Regression, is_fixed: bool) -> Place:
    return Place(
        cell=cell,
        host=host,
        suite=regression.suite,
        stage=regression.stage,
        tests=regression.tests,
        error="",
        night=night if is_fixed else regression.last_seen,
        since=regression.since,
        is_news=is_fixed or regression.since == night,
        not_run=regression.not_run and not is_fixed,
        is_emulated=False,
        has_good_run=regression.good is not None,
        bisect="" if is_fixed else regression.bisect,
        key=_key(host, regression, is_fixed),
    )


def _key(host: str, regression: Regression, is_fixed: bool) -> str:
    """It is stored with each message that was sent, so it must not change."""
    what = (is_fixed, host, regression.suite, regression.stage, regression.tests, regression.since, regression.not_run)
    if is_fixed:
        return short_digest(what)
    return short_digest(what, regression.good, regression.causes, regression.bisect_error)


def _by_cause(regression: Regression) -> list[tuple[Cause | None, list[str]]]:
    """If all tests that were bisected have one cause, the others go with them."""
    if len(regression.causes) <= 1 or not regression.tests:
        return [(cause, regression.tests) for cause in regression.causes] or [(None, regression.tests)]
    parts: list[tuple[Cause | None, list[str]]] = [(cause, cause.tests) for cause in regression.causes]
    if others := set(regression.tests).difference(*(cause.tests for cause in regression.causes)):
        parts.append((None, sorted(others)))
    return parts


def _add_cause(problem: Problem, cause: Cause) -> None:
    [place] = problem.places
    place.is_bisected, place.bisected_tests = True, len(cause.tests)
    problem.cause = replace(cause, tests=[])
    if cause.culprits:
        repos = {culprit.repo for culprit in cause.culprits}
        # A fix may come from either repository.
        problem.ranges = [span for span in problem.ranges if problem.is_fixed or span.repo in repos]
    elif cause.clears_the_commits:
        problem.ranges = []
    if problem.is_fixed:
        commits = [commit for span in problem.ranges for commit in span.commits]
        problem.reverts = [commit for commit in commits if any(_reverts(commit, bad) for bad in cause.culprits)]


def _reverts(commit: Commit, culprit: Commit) -> bool:
    return commit.repo == culprit.repo and commit.subject.startswith(f'Revert "{culprit.subject}"')


def _why_no_cause(regression: Regression) -> str:
    if regression.awaits_bisect:
        return "The culprit is being searched for."
    if regression.bisect_error:
        return f"Bisecting found no culprit. {regression.bisect_error}"
    if regression.causes:
        return f"It was not bisected, because a search takes only {MOST_CASES} tests."
    return ""


def _have_one_cause(known: Problem, new: Problem) -> bool:
    """They have if they have one culprit. Short of that, if they fail alike and began with the same commits."""
    if known.is_fixed != new.is_fixed:
        return False
    if new.culprits:
        return {commit.commit for commit in known.culprits} == {commit.commit for commit in new.culprits}
    [place], first = new.places, known.places[0]
    if _outcome(known) != _outcome(new) or not any(_fail_alike(other, place) for other in known.places):
        return False
    if known.ranges or new.ranges:
        return bool(_shared_ranges(known, new))
    if known.culprits or first.has_good_run != place.has_good_run:
        return False
    return place.has_good_run or first.host == place.host


def _outcome(problem: Problem) -> str:
    """Of a search that found no culprit."""
    return problem.cause.outcome if problem.cause and not problem.culprits else ""


def _fail_alike(one: Place, other: Place) -> bool:
    if one.subject != other.subject or bool(one.since) != bool(other.since):
        return False
    if one.tests:
        return not set(one.tests).isdisjoint(other.tests)
    # The same error stands on another line in another branch.
    return re.sub(r"\d+", "", one.error) == re.sub(r"\d+", "", other.error)


def _shared_ranges(one: Problem, other: Problem) -> list[Range]:
    others = {span.ends for span in other.ranges}
    return [span for span in one.ranges if span.ends in others]
