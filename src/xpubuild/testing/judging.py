"""Whether a suite passed: from its report, its exit code, its known failures and its last number of tests."""

import msgspec

from xpubuild.config.suites import Suite
from xpubuild.environment.build import Build
from xpubuild.files import short_digest
from xpubuild.store import Stored, read_stored, write_stored
from xpubuild.testing.junit import Report
from xpubuild.testing.known_failures import known_in
from xpubuild.wording import counted, some_of

LARGEST_DROP = 0.05
MOST_MESSAGES = 50


class _Stored(Stored, kw_only=True):
    KIND = "suite counts"
    counts: dict[str, int] = {}


class Counts:
    def __init__(self, build: Build) -> None:
        self._build = build
        self._file = build.layout.state / "suites.json"

    def expecting(self, suite: Suite) -> Suite:
        """With the number of its last run, unless it states one."""
        return suite.changed(expected_tests=suite.expected_tests or self._read().counts.get(self._key(suite), 0))

    def remember(self, suite: Suite, count: int) -> None:
        stored = self._read()
        stored.counts[self._key(suite)] = count
        write_stored(self._file, stored)

    def _key(self, suite: Suite) -> str:
        build = self._build
        return short_digest(suite.name, command_digest(suite), build.release.version, build.options.device)

    def _read(self) -> _Stored:
        return read_stored(self._file, _Stored) or _Stored()


class SuiteResult(msgspec.Struct, kw_only=True):
    """A part of the JSON of `build`, `verify` and `nightly`, and of the nightly history."""

    name: str
    host: str
    passed: int = 0
    failed: int = 0  # the known failures too
    skipped: int = 0
    new_failures: list[str] = []
    newly_passing: list[str] = []
    ambiguous: list[str] = []  # known failures that fit several failed tests
    new_failure_count: int = 0  # `nightly` cuts a long list short
    problem: str = ""  # what is wrong with the run as a whole; it goes on from "The suite NAME"
    seconds: float = 0
    messages: dict[str, str] = {}  # of the first new failures
    report: str = ""  # the path of its JUnit XML
    expected_tests: int = 0  # what the next run is held to
    command_digest: str = ""  # another command may well find fewer tests

    @property
    def good(self) -> bool:
        return not (self.problem or self.new_failures)

    @property
    def counts(self) -> str:
        text = f"{self.passed} passed, {self.failed} failed, {self.skipped} skipped"
        if self.failed:
            return f"{text}; {counted(self.failed - self.new_failure_count, 'failure is', 'failures are')} known"
        return text

    def complaints(self) -> list[str]:
        sentences = []
        if self.problem:
            sentences.append(f"The suite {self.name} {self.problem}.")
        if self.new_failures:
            failures = counted(self.new_failure_count, "new failure")
            sentences.append(f"The suite {self.name} has {failures}: {some_of(self.new_failures)}.")
        if self.ambiguous:
            sentences.append(
                f"The known failure {some_of(self.ambiguous)} fits several of them, and so excuses none: "
                "give whole ids, or put `*::` before it."
            )
        return sentences


def command_digest(suite: Suite) -> str:
    return short_digest(suite.without_secrets().command)


def unfinished(suite: Suite, host: str, problem: str) -> SuiteResult:
    """For a run that left no report."""
    return SuiteResult(
        name=suite.name,
        host=host,
        problem=problem,
        expected_tests=suite.expected_tests,
        command_digest=command_digest(suite),
    )


def judge(suite: Suite, host: str, report: Report, exit_code: int, gap: str = "") -> SuiteResult:
    """`gap` says what the report is known to leave out."""
    known = known_in(report, suite.known_failures)
    result = unfinished(suite, host, _problem(suite, report, exit_code, gap))
    result.ambiguous = known.ambiguous[:MOST_MESSAGES]
    result.passed, result.failed, result.skipped = len(report.passed), len(report.failed), len(report.skipped)
    result.new_failures = sorted(report.failed.keys() - known.failing)
    result.new_failure_count = len(result.new_failures)
    result.newly_passing = sorted(known.passing_again)
    with_message = [test for test in result.new_failures if report.failed[test]]
    result.messages = {test: report.failed[test] for test in with_message[:MOST_MESSAGES]}
    if not result.problem:
        result.expected_tests = report.total
    return result


def ending(exit_code: int) -> str:
    if exit_code < 0:
        return f"was killed by signal {-exit_code}"
    return f"ended with exit code {exit_code}"


def _problem(suite: Suite, report: Report, exit_code: int, gap: str) -> str:
    if exit_code not in (0, 1):
        return f"did not run to its end: it {ending(exit_code)}"
    if gap:
        return gap
    if exit_code and not report.failed:
        return f"{ending(exit_code)}, though its report has no failure"
    if not report.total:
        return "has no test in its report"
    if report.total == len(report.skipped):
        return "skipped every one of its tests"
    if report.total < suite.expected_tests * (1 - LARGEST_DROP):
        fewer = f"has only {counted(report.total, 'test')}, where {suite.expected_tests} were expected"
        return f"{fewer}; if that is right, give it `expected-tests = {report.total}`"
    return ""
