"""Finds the culprits of a machine's new failures, for as long as the night's budget lasts."""

import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from xpubuild.errors import XpubuildError
from xpubuild.formats.causes import Cause
from xpubuild.host.process import TimedOut
from xpubuild.nightly.blame import Question, question_about
from xpubuild.nightly.child import Child
from xpubuild.nightly.history import History, Record
from xpubuild.nightly.matrix import Cell
from xpubuild.nightly.results import Run, Trouble
from xpubuild.spec.suites import by_name

_OUT_OF_TIME = "The night's time for bisecting ran out."


class _Answer(msgspec.Struct):
    """What we read of the JSON that `bisect` prints."""

    causes: list[Cause] = []
    error: str = "It was interrupted."


class Hunt:
    def __init__(self, history: History, host: str, seconds: float, say: Callable[[str], None]) -> None:
        self._history, self._host, self._say = history, host, say
        self._deadline = time.monotonic() + seconds

    def search(self, cell: Cell, record: Record, workdir: Path) -> None:
        run = self._history.run(record, self._host)
        if run is None:
            return
        for trouble in run.troubles:
            if trouble.awaits_bisect:
                self._search(trouble, run, cell, record, workdir)
                trouble.awaits_bisect = False
                self._history.add_run(record, run)

    def _search(self, trouble: Trouble, run: Run, cell: Cell, record: Record, workdir: Path) -> None:
        if trouble.good == record.pair and (record.commit or record.xpu_ops_commit):
            trouble.causes = [Cause(outcome="unmoved", tests=trouble.tests)]
            return
        question = question_about(trouble, run, cell, record.pair, record.package)
        if question is None:
            return
        self._say(f"{cell.name}: bisects")
        try:
            answer = self._ask(question, cell, record, workdir)
        except TimedOut:
            answer = _Answer(error=_OUT_OF_TIME)
        except XpubuildError as error:
            answer = _Answer(error=error.message)
        trouble.causes = answer.causes
        if not answer.causes:
            trouble.bisect_error = answer.error
        for cause in answer.causes:
            self._say(" ".join([f"{cell.name}: {cause.sentence}", *map(str, cause.culprits)]))

    def _ask(self, question: Question, cell: Cell, record: Record, workdir: Path) -> _Answer:
        seconds = self._deadline - time.monotonic()
        if seconds <= 0:
            return _Answer(error=_OUT_OF_TIME)
        # With the night's version, the cell's own build tree is as good as new.
        options = question.options.changed(dev_date=record.night[:8])
        if question.suite:
            options = options.changed(suite=by_name([question.suite]))
        child = Child("bisect", workdir, lambda stage: self._say(f"{cell.name}: bisecting, {stage}"))
        return child.run(question.words, options, seconds, _Answer)
