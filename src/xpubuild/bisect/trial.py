"""Runs the user's tests at one commit, for `bisect`: it is good or bad by those, whatever else ails it."""

import re
import statistics
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from xpubuild.bisect.causes import Verdict
from xpubuild.bisect.culprits import WHOLE, worst
from xpubuild.engine.stage import Attempt, Step
from xpubuild.environment.runner import Runner
from xpubuild.errors import XpubuildError
from xpubuild.pipeline.stages.verify import VerifyWheel
from xpubuild.testing.ids import Ids
from xpubuild.testing.running import SuiteRun

SKIP_CODE = 125  # as for `git bisect run`
GO_ON = "Fix that; the same command then goes on."
# By SIGKILL, which is what the system sends for lack of memory.
_KILLED = (-9, 128 + 9)
_NUMBER = r"(?<![\w.])-?(?:\d{1,3}(?:,\d{3})+(?:\.\d+)?|\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"


@dataclass(frozen=True)
class Criteria:
    broken_build: bool = False
    cases: tuple[str, ...] = ()  # the tests of the suites that count, if not all
    tries: int = 1
    threshold: float | None = None

    @property
    def subjects(self) -> list[str]:
        return list(self.cases) or [WHOLE]


def last_number(text: str) -> float | None:
    numbers = re.findall(_NUMBER, text)
    return float(numbers[-1].replace(",", "")) if numbers else None


class Trial(VerifyWheel):
    def __init__(self, runner: Runner, criteria: Criteria, wheel: Path | None = None, index: str = "") -> None:
        super().__init__(runner, wheel=wheel, index=index)
        self._criteria = criteria
        self._verdicts: defaultdict[str, list[Verdict]] = defaultdict(list)
        self._numbers: list[float] = []
        self.absent: set[str] = set()  # the cases that no suite has
        self.was_killed = False

    def steps(self) -> list[Step]:
        test = Step(("# run the tests",), self._try_once)
        return [*self.install_steps(), *self.emulator_steps(), *[test] * self._criteria.tries]

    def verdicts(self) -> dict[str, Verdict]:
        return {subject: _over_the_tries(verdicts) for subject, verdicts in self._verdicts.items()}

    def number(self) -> float | None:
        """The median of what the test printed."""
        return statistics.median(self._numbers) if self._numbers else None

    def _try_once(self, attempt: Attempt) -> None:
        attempt.mark_dirty("bisect ran only its own test")
        runs = [SuiteRun(suite, self.shell, self.host, self._criteria.cases) for suite in self.options.suite.values()]
        results = [run.run(attempt) for run in runs]
        for run in runs:
            if run.not_started:
                raise XpubuildError(f"The suite {run.suite.name} {run.not_started.message}.", GO_ON)
            self.was_killed |= run.exit_code in _KILLED
        if self._criteria.cases:
            self._judge_cases(runs)
        elif all(result.good for result in results):
            self._verdicts[WHOLE].append(self._run_commands(attempt))
        else:
            self._verdicts[WHOLE].append("bad")

    def _judge_cases(self, runs: list[SuiteRun]) -> None:
        seen: list[str] = []
        failed: set[str] = set()
        for run in runs:
            seen += (*run.report.passed, *run.report.skipped, *run.report.failed)
            failed.update(run.report.failed)
        ids = Ids(seen)
        meant = {case: ids.meant_by(case) for case in self._criteria.cases}
        # A test that is not written yet does not fail. One whose file does not even load may.
        may_hide = not all(run.has_report and not run.gap for run in runs) or failed.difference(*meant.values())
        for case, tests in meant.items():
            verdict: Verdict = "good"
            if failed.intersection(tests):
                verdict = "bad"
            elif may_hide and not tests:
                verdict = "skip"
            elif not tests:
                self.absent.add(case)
            self._verdicts[case].append(verdict)

    def _run_commands(self, attempt: Attempt) -> Verdict:
        for test in self.options.test:
            attempt.write(f"$ {test}")
            if self._criteria.threshold is None:
                code = self.shell.run(test, attempt.log)
            else:
                code = self._measure(test, attempt)
            if code:
                self.was_killed |= code in _KILLED
                return "skip" if code == SKIP_CODE else "bad"
        return "good"

    def _measure(self, test: str, attempt: Attempt) -> int:
        """Warnings go to standard error, and have numbers of their own."""
        with tempfile.TemporaryFile() as output:
            code = self.shell.run(test, attempt.log, output=output)
            output.seek(0)
            printed = output.read().decode(errors="replace")
        attempt.write(printed)
        number = last_number(printed)
        if number is not None and not code:
            self._numbers.append(number)
        return code


def _over_the_tries(verdicts: list[Verdict]) -> Verdict:
    if "good" in verdicts and "bad" in verdicts:
        return "flaky"
    return worst(verdicts)
