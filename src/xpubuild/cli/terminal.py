"""Shows a build as it runs: a bar on a terminal, plain lines elsewhere."""

import contextlib
import sys
import threading
import time
from typing import TYPE_CHECKING, NoReturn

from xpubuild.cli import output
from xpubuild.engine.stage import Listener
from xpubuild.files import MEGABYTE

if TYPE_CHECKING:
    from tqdm import tqdm

SECONDS_BETWEEN_LINES = 30


class Terminal(Listener):
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._bars: dict[str, tqdm[NoReturn]] = {}
        self._first: dict[str, tuple[float, int]] = {}
        self._last_line: dict[str, float] = {}

    def _line(self, stage: str, text: str) -> None:
        with self._lock:
            with contextlib.suppress(OSError):
                for bar in self._bars.values():
                    bar.clear()
            output.say(output.wrapped(text, f"{stage:<11}" if stage else ""))

    def started(self, stage: str, reason: str) -> None:
        self._line(stage, f"starts: {reason}")

    def noted(self, stage: str, text: str) -> None:
        self._line(stage, text)

    def ended(self, stage: str, state: str, seconds: float) -> None:
        with self._lock, contextlib.suppress(OSError):
            self._first.pop(stage, None)
            if (bar := self._bars.pop(stage, None)) is not None:
                bar.close()
        self._line(stage, f"{state} {'in' if state == 'done' else 'after'} {output.duration(seconds)}")

    def progressed(self, stage: str, done: int, total: int, unit: str) -> None:
        if unit == "B" and total < MEGABYTE:
            return  # A key or a repository file.
        if sys.stderr.isatty():
            with self._lock, contextlib.suppress(OSError):
                self._draw(stage, done, total, unit)
            return
        now = time.monotonic()
        since, start = self._first.setdefault(stage, (now, done))
        if now - self._last_line.get(stage, -SECONDS_BETWEEN_LINES) >= SECONDS_BETWEEN_LINES:
            self._last_line[stage] = now
            left = (
                f", about {output.duration((now - since) / (done - start) * (total - done))} left"
                if done > start
                else ""
            )
            count = f"{done >> 20}/{total >> 20} MB" if unit == "B" else f"{done}/{total} steps"
            self._line(stage, count + left)

    def _draw(self, stage: str, done: int, total: int, unit: str) -> None:
        from tqdm import tqdm

        if stage not in self._bars:
            # Steps differ a hundredfold in length, so the estimate goes by the average of them all.
            layout = "{desc}{percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}, {remaining} left"
            self._bars[stage] = tqdm(
                desc=f"{stage:<11}",
                total=total,
                initial=done,
                unit_scale=unit == "B",
                smoothing=0,
                leave=False,
                dynamic_ncols=True,
                bar_format=layout,
            )
        bar = self._bars[stage]
        bar.total, bar.n = total, done
        bar.refresh()
