"""Derives from a machine's results what is new, what still fails and since when, what is fixed or was not run."""

from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from xpubuild.bisect.causes import Cause
from xpubuild.nightly.results import BisectResult, Pair, Result
from xpubuild.testing.judging import SuiteResult

# Past this, the suite counts as broken as a whole, and only its JUnit file lists every test.
MOST_TESTS_LISTED = 1000


class Regression(msgspec.Struct, kw_only=True):
    """Tests that began to fail in one night; or, without tests, a suite or a stage that fails as a whole."""

    suite: str = ""
    stage: str = ""
    tests: list[str] = []
    error: str = ""
    since: str  # the night; empty for known failures that pass again
    last_seen: str = ""  # the last night in which it ran and failed
    good: Pair | None = None  # where this machine last saw it work
    bisect: str = ""  # the command that finds its culprit
    awaits_bisect: bool = False
    causes: list[Cause] = []
    bisect_error: str = ""
    not_run: bool = msgspec.field(default=False, name="unseen")  # something else failed first

    @property
    def subject(self) -> str:
        """Tells it from the others that began in the same result."""
        if not self.suite:
            return "stage"
        return f"tests of {self.suite}" if self.tests else f"suite {self.suite}"


class Changes(NamedTuple):
    regressions: list[Regression]
    fixed: list[Regression]


class Tracker:
    """Follows one machine's results for one cell, from night to night."""

    def __init__(self) -> None:
        self._forget()

    def _forget(self) -> None:
        self._open: list[Regression] = []
        self._last_built: Pair | None = None
        # By the suite's name:
        self._last_whole: dict[str, Pair] = {}
        self._last_suite: dict[str, SuiteResult] = {}
        self._last_passing: dict[str, list[str]] = {}

    def advance(self, night: str, commits: Pair, result: Result) -> None:
        """Nothing before a good result counts, so that no reader need go further back than that."""
        if result.good:
            self._forget()
        self._open = [
            replace(regression, awaits_bisect=False) for regression in self.compare(night, result).regressions
        ]
        if not result.error:
            self._last_built = commits
        for suite in result.suites:
            self._last_suite[suite.name] = suite
            if suite.report:
                self._last_passing[suite.name] = suite.newly_passing
            if not _fault_as_a_whole(suite):
                self._last_whole[suite.name] = commits

    def standing(self) -> list[Regression]:
        """For a night in which the machine has no result."""
        return [replace(regression, not_run=True) for regression in self._open]

    def expected_tests(self, name: str, command_digest: str) -> int:
        suite = self._last_suite.get(name)
        return suite.expected_tests if suite and suite.command_digest == command_digest else 0

    def failing_tests(self, name: str) -> set[str]:
        """Without the flaky ones, for which a pass is no fix."""
        failing: set[str] = set()
        flaky: set[str] = set()
        for regression in self._open:
            if regression.suite == name:
                failing.update(regression.tests)
                flaky.update(*(cause.tests for cause in regression.causes if cause.is_flaky))
        return failing - flaky

    def compare(self, night: str, result: Result) -> Changes:
        """The result after those that it has followed."""
        changes = Changes([], [])
        for suite in result.suites:
            self._compare_whole_suite(night, suite, changes)
            self._compare_tests(night, suite, changes)
        if result.is_complete:
            self._compare_stage(night, result, changes)
        if result.error or not result.is_complete:
            missing = [old for old in self._open if old.suite and result.suite(old.suite) is None]
            changes.regressions.extend(replace(old, not_run=True) for old in missing)
        for regression in changes.regressions:
            if not regression.not_run:
                regression.last_seen = night
            if regression.since == night:
                _add_bisection(regression, result.bisections.get(regression.subject, BisectResult()))
        return changes

    def _compare_stage(self, night: str, result: Result, changes: Changes) -> None:
        old = next((old for old in self._open if not old.suite), None)
        if result.error and old and old.stage == result.stage:
            changes.regressions.append(replace(old, error=result.error))
        elif result.error:
            new = Regression(stage=result.stage, error=result.error, since=night, good=self._last_built)
            changes.regressions.append(new)
        elif old:
            changes.fixed.append(old)

    def _compare_whole_suite(self, night: str, suite: SuiteResult, changes: Changes) -> None:
        old = next((old for old in self._open if old.suite == suite.name and not old.tests), None)
        error = _fault_as_a_whole(suite)
        if error and old:
            changes.regressions.append(replace(old, error=error, not_run=False))
        elif error:
            new = Regression(suite=suite.name, error=error, since=night, good=self._last_whole.get(suite.name))
            changes.regressions.append(new)
        elif old:
            changes.fixed.append(old)

    def _compare_tests(self, night: str, suite: SuiteResult, changes: Changes) -> None:
        """A test that is now skipped, gone or on the list of known failures is neither failing nor fixed."""
        failing, passing = set(suite.new_failures), set(suite.newly_passing)
        failed_before: set[str] = set()
        for old in (old for old in self._open if old.suite == suite.name and old.tests):
            tests = set(old.tests)
            failed_before |= tests
            changes.regressions.extend(_part_of(old, tests & failing))
            if suite.problem:
                changes.regressions.extend(_part_of(old, tests - failing - passing, not_run=True))
            changes.fixed.extend(_part_of(old, tests & passing))
        new = sorted(failing - failed_before)
        if new and suite.new_failure_count <= MOST_TESTS_LISTED:
            good = self._last_whole.get(suite.name)
            changes.regressions.append(Regression(suite=suite.name, tests=new, since=night, good=good))
        # A known failure is news on its first night only, though it is newly passing until the list is corrected.
        known = sorted(passing - failed_before - set(self._last_passing.get(suite.name, ())))
        if known:
            changes.fixed.append(Regression(suite=suite.name, tests=known, since=""))


def _fault_as_a_whole(suite: SuiteResult) -> str:
    if suite.problem or suite.new_failure_count > MOST_TESTS_LISTED:
        return suite.complaints()[0]
    return ""


def _part_of(regression: Regression, tests: set[str], not_run: bool = False) -> list[Regression]:
    """The same regression for some of its tests, or nothing if there are none."""
    if not tests:
        return []
    causes = []
    for cause in regression.causes:
        if its_tests := [test for test in cause.tests if test in tests]:
            causes.append(replace(cause, tests=its_tests))
    return [replace(regression, tests=sorted(tests), causes=causes, not_run=not_run)]


def _add_bisection(regression: Regression, bisection: BisectResult) -> None:
    regression.bisect, regression.awaits_bisect = bisection.command, bisection.is_pending
    regression.causes, regression.bisect_error = bisection.causes, bisection.error
