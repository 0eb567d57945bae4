"""Compares a machine's run with its earlier ones: what is new, what still fails and since when, and what is mended."""

from collections.abc import Callable, Iterator, Mapping, Set
from typing import NamedTuple

from msgspec.structs import replace

from xpubuild.nightly.results import Pair, Run, Trouble
from xpubuild.suites.judging import SuiteResult

# Past this, the suite counts as broken as a whole, and only its JUnit file lists every test.
MOST_TESTS_LISTED = 1000


class Earlier(NamedTuple):
    run: Run
    commits: Pair


class Comparison:
    def __init__(self, night: str, earlier: Callable[[], Iterator[Earlier]]) -> None:
        """`earlier` gives the same machine's runs of the same cell, newest first."""
        self._night, self._earlier = night, earlier
        last = next(earlier(), None)
        self._before = last.run.troubles if last else []

    def expected_tests(self, name: str, command_digest: str) -> int:
        suite = self._last_result(name)
        return suite.expected_tests if suite and suite.command_digest == command_digest else 0

    def add_stage(self, run: Run) -> None:
        before = next((trouble for trouble in self._before if not trouble.suite), None)
        if before and not run.error:
            run.mended.append(before)
        if not run.error:
            return
        if before and before.stage == run.stage:
            run.troubles.append(replace(before, error=run.error))
            return
        good = self._last_commits(lambda earlier: not earlier.error)
        run.troubles.append(Trouble(stage=run.stage, error=run.error, since=self._night, good=good))

    def add_suite(self, run: Run, suite: SuiteResult, passed: Set[str]) -> None:
        """Also shortens the suite's lists, for storing."""
        before = [trouble for trouble in self._before if trouble.suite == suite.name]
        of_tests = [trouble for trouble in before if trouble.tests]
        self._add_whole_suite(run, suite, next((trouble for trouble in before if not trouble.tests), None))
        for trouble in of_tests:
            self._follow(run, suite, trouble, passed)
        self._add_new_failures(run, suite, {test for trouble in of_tests for test in trouble.tests})
        self._add_known_failures_that_pass(run, suite)
        mended = (test for trouble in run.mended if trouble.suite == suite.name for test in trouble.tests)
        suite.newly_passing = sorted({*suite.newly_passing, *mended})[:MOST_TESTS_LISTED]
        del suite.new_failures[MOST_TESTS_LISTED:]
        run.suites.append(suite)

    def keep_unseen(self, run: Run, suites: Mapping[str, object]) -> None:
        """The troubles of those suites that could not run tonight."""
        for trouble in self._before:
            if trouble.suite in suites and run.suite(trouble.suite) is None:
                run.troubles.append(replace(trouble, unseen=True))

    def _add_whole_suite(self, run: Run, suite: SuiteResult, before: Trouble | None) -> None:
        error = _fault_as_a_whole(suite)
        if before and error:
            run.troubles.append(replace(before, error=error, unseen=False))
        elif before:
            run.mended.append(before)
        elif error:
            run.troubles.append(Trouble(suite=suite.name, error=error, since=self._night, good=self._last_whole(suite)))

    def _follow(self, run: Run, suite: SuiteResult, trouble: Trouble, passed: Set[str]) -> None:
        """A test that is now skipped, gone or on the list of known failures is neither failing nor mended."""
        failing = set(suite.new_failures)
        flaky = {test for cause in trouble.causes if cause.is_flaky for test in cause.tests}
        still = [test for test in trouble.tests if test in failing]
        mended = [test for test in trouble.tests if test in passed and test not in flaky]
        unseen = [test for test in trouble.tests if suite.problem and test not in failing and test not in passed]
        if still:
            run.troubles.append(_about(trouble, still, unseen=False))
        if unseen:
            run.troubles.append(_about(trouble, unseen, unseen=True))
        if mended:
            run.mended.append(_about(trouble, mended, unseen=False))

    def _add_new_failures(self, run: Run, suite: SuiteResult, failed_before: set[str]) -> None:
        new = [test for test in suite.new_failures if test not in failed_before]
        if new and suite.new_failure_count <= MOST_TESTS_LISTED:
            run.troubles.append(Trouble(suite=suite.name, tests=new, since=self._night, good=self._last_whole(suite)))

    def _add_known_failures_that_pass(self, run: Run, suite: SuiteResult) -> None:
        """Only on the first night, though they stay in `newly_passing` until the list is corrected."""
        last = self._last_result(suite.name, with_report=True)
        told = {test for trouble in run.mended for test in trouble.tests}
        told.update(last.newly_passing if last else ())
        tests = [test for test in suite.newly_passing[:MOST_TESTS_LISTED] if test not in told]
        if tests:
            run.mended.append(Trouble(suite=suite.name, tests=tests, since=""))

    def _last_result(self, name: str, with_report: bool = False) -> SuiteResult | None:
        results = (earlier.run.suite(name) for earlier in self._earlier())
        return next((suite for suite in results if suite and (suite.report or not with_report)), None)

    def _last_whole(self, suite: SuiteResult) -> Pair | None:
        def ran_whole(run: Run) -> bool:
            result = run.suite(suite.name)
            return result is not None and not _fault_as_a_whole(result)

        return self._last_commits(ran_whole)

    def _last_commits(self, worked: Callable[[Run], bool]) -> Pair | None:
        return next((earlier.commits for earlier in self._earlier() if worked(earlier.run)), None)


def _fault_as_a_whole(suite: SuiteResult) -> str:
    if suite.problem or suite.new_failure_count > MOST_TESTS_LISTED:
        return suite.complaints()[0]
    return ""


def _about(trouble: Trouble, tests: list[str], unseen: bool) -> Trouble:
    """The same trouble, for some of its tests."""
    causes = [replace(cause, tests=[test for test in cause.tests if test in tests]) for cause in trouble.causes]
    return replace(trouble, tests=tests, causes=[cause for cause in causes if cause.tests], unseen=unseen)
