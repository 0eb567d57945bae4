"""Shows a build as it runs: a bar for each running stage on a terminal, and plain lines elsewhere."""

import contextlib
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from xpubuild.cli import output
from xpubuild.engine.events import Activity, Listener, Progress
from xpubuild.files import MEGABYTE, printable, whole_lines
from xpubuild.redact import redactor
from xpubuild.wording import duration

if TYPE_CHECKING:
    from tqdm import tqdm

# Without a terminal, a step gets its first line after this time, and then lines at a growing interval.
QUIET_SECONDS = 3
SECONDS_BETWEEN_LINES = 15
_LONGEST_TEXT = 60


@dataclass
class Estimate:
    """The time left in one step, from how fast its share has grown since it was first seen."""

    step: int
    seconds: float
    share: float

    def seconds_left(self, seconds: float, share: float) -> float | None:
        if share <= self.share:
            return None
        return (seconds - self.seconds) / (share - self.share) * (1 - share)


class Terminal(Listener):
    def __init__(self, verbose: bool = False) -> None:
        self._verbose = verbose
        self._streamed: dict[Path, int] = {}  # how many bytes of each log
        self._lock = threading.Lock()
        self._bars: dict[str, tqdm[NoReturn]] = {}
        self._estimates: dict[str, Estimate] = {}
        self._last_line: dict[str, tuple[int, float]] = {}  # its step, and how far into that step it came

    def started(self, stage: str, reason: str) -> None:
        self._line(stage, f"starts: {reason}")

    def noted(self, stage: str, text: str) -> None:
        self._line(stage, text)

    def logged(self, log: Path) -> None:
        if not self._verbose:
            return
        with self._lock, contextlib.suppress(OSError), log.open("rb") as stream:
            while lines := whole_lines(stream, self._streamed.setdefault(log, 0)):
                self._streamed[log] += len(lines)
                output.say(redactor.text(lines.decode(errors="replace").removesuffix("\n")))

    def ended(self, stage: str, state: str, seconds: float) -> None:
        self._estimates.pop(stage, None)
        self._last_line.pop(stage, None)
        with self._lock, contextlib.suppress(OSError):
            if stage in self._bars:
                self._bars.pop(stage).close()
        preposition = "in" if state == "done" else "after"
        self._line(stage, f"{state} {preposition} {duration(seconds)}")

    def working(self, stage: str, activity: Activity) -> None:
        # The log itself shows that work is going on.
        if self._verbose or not activity.step:
            return
        text = self._described(stage, activity)
        if sys.stderr.isatty():
            with self._lock, contextlib.suppress(OSError):
                self._draw(stage, activity, text)
        elif self._is_time_for_a_line(stage, activity):
            self._last_line[stage] = activity.step, activity.seconds
            self._line(stage, f"step {activity.step} of {activity.steps}, {text}")

    def _is_time_for_a_line(self, stage: str, activity: Activity) -> bool:
        step, seconds = self._last_line.get(stage, (0, 0))
        if step != activity.step:
            return activity.seconds >= QUIET_SECONDS
        # Less often as a step goes on, so that a compile of hours does not fill a CI log.
        pause = min(max(SECONDS_BETWEEN_LINES, seconds / 10), 4 * SECONDS_BETWEEN_LINES)
        return activity.seconds - seconds >= pause

    def _described(self, stage: str, activity: Activity) -> str:
        doing, progress = _shortened(activity.doing), activity.progress
        if progress is None:
            parts = [duration(activity.seconds), _shortened(activity.last_line)]
        else:
            parts = [_count(progress), self._time_left(stage, activity, _share_of(progress)), progress.detail]
        return f"{doing}: {', '.join(part for part in parts if part)}"

    def _time_left(self, stage: str, activity: Activity, share: float) -> str:
        estimate = self._estimates.get(stage)
        if estimate is None or estimate.step != activity.step or share < estimate.share:
            estimate = self._estimates[stage] = Estimate(activity.step, activity.seconds, share)
        left = estimate.seconds_left(activity.seconds, share)
        if left is None:
            return ""
        return f"about {duration(left)} left"

    def _line(self, stage: str, text: str) -> None:
        with self._lock:
            with contextlib.suppress(OSError):
                for bar in self._bars.values():
                    bar.clear()
            output.say(output.wrapped(text, output.column(stage)))

    def _draw(self, stage: str, activity: Activity, text: str) -> None:
        from tqdm import tqdm

        if stage not in self._bars:
            layout = output.column(stage) + "{percentage:3.0f}%|{bar:10}| {desc}"
            self._bars[stage] = tqdm(total=1, leave=False, dynamic_ncols=True, bar_format=layout)
        bar = self._bars[stage]
        bar.n = (activity.step - 1) / activity.steps
        if activity.progress:
            bar.n = _share_of(activity.progress)
        bar.set_description_str(printable(text))


def _share_of(progress: Progress) -> float:
    if progress.share is not None:
        return progress.share
    return min(1, progress.done / max(1, progress.total))


def _count(progress: Progress) -> str:
    if progress.unit == "bytes":
        return f"{progress.done // MEGABYTE}/{progress.total // MEGABYTE} MB"
    return f"{progress.done}/{progress.total} {progress.unit}"


def _shortened(text: str) -> str:
    # Before it is cut, since half a password is not recognised as one.
    text = redactor.text(text).partition("\n")[0]
    if len(text) <= _LONGEST_TEXT:
        return text
    return text[: _LONGEST_TEXT - 3] + "..."
