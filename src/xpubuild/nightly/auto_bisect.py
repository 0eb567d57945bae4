"""Finds the culprits of a machine's new regressions, for as long as the night's budget lasts."""

import time
from collections.abc import Callable
from pathlib import Path

from xpubuild.bisect.causes import Answer, Cause
from xpubuild.config.suites import by_name
from xpubuild.errors import XpubuildError
from xpubuild.nightly.bisect_command import BisectCommand, command_for
from xpubuild.nightly.child import INTERRUPTED, Child
from xpubuild.nightly.history import History
from xpubuild.nightly.matrix import Cell
from xpubuild.nightly.outcome import Outcomes
from xpubuild.nightly.regressions import Regression
from xpubuild.nightly.results import Record, Result
from xpubuild.system.process import TimedOut

_OUT_OF_TIME = "The night's time for bisecting ran out."


class _AnswerOrError(Answer, kw_only=True):
    """Any task that fails adds this key to its JSON."""

    error: str = INTERRUPTED


class AutoBisect:
    def __init__(self, history: History, host: str, seconds: float, say: Callable[[str], None]) -> None:
        self._history, self._host, self._say = history, host, say
        self._outcomes = Outcomes(history)
        self._deadline = time.monotonic() + seconds

    def search(self, cell: Cell, record: Record, workdir: Path) -> None:
        result = self._history.result(record, self._host)
        if result is None:
            return
        changes = self._outcomes.tracker_before(*record.key, self._host).compare(record.night, result)
        for regression in changes.regressions:
            if regression.awaits_bisect:
                bisection = result.bisections[regression.subject]
                bisection.causes, bisection.error = self._search(regression, result, cell, record, workdir)
                bisection.is_pending = False
                self._history.add(record, result)

    def _search(
        self, regression: Regression, result: Result, cell: Cell, record: Record, workdir: Path
    ) -> tuple[list[Cause], str]:
        """The causes, or else why there are none."""
        if regression.good == record.pair and (record.commit or record.xpu_ops_commit):
            return [Cause(outcome="unmoved", tests=regression.tests)], ""
        command = command_for(regression, result, cell, record.pair, record.package)
        if command is None:
            return [], ""
        self._say(f"{cell.name}: bisects")
        try:
            answer = self._ask(command, cell, record, workdir)
        except TimedOut:
            return [], _OUT_OF_TIME
        except XpubuildError as error:
            return [], error.message
        for cause in answer.causes:
            self._say(" ".join([f"{cell.name}: {cause.sentence}", *map(str, cause.culprits)]))
        return answer.causes, "" if answer.causes else answer.error

    def _ask(self, command: BisectCommand, cell: Cell, record: Record, workdir: Path) -> _AnswerOrError:
        seconds = self._deadline - time.monotonic()
        if seconds <= 0:
            return _AnswerOrError(error=_OUT_OF_TIME)
        # With the night's version, the cell's own build tree is as good as new.
        options = command.options.changed(dev_date=record.night[:8])
        if command.suite:
            options = options.changed(suite=by_name([command.suite]))
        child = Child("bisect", workdir, lambda stage: self._say(f"{cell.name}: bisecting, {stage}"))
        return child.run(command.words, options, seconds, _AnswerOrError)
