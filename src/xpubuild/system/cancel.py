"""The one flag that tells every thread that a signal has asked the program to stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from xpubuild.errors import Interrupted

_received: list[int] = []
_stop = threading.Event()


def requested() -> bool:
    return bool(_received)


def insisted() -> bool:
    """A second signal: the user will not wait for a graceful stop."""
    return len(_received) > 1


def check() -> None:
    if _received:
        raise Interrupted(_received[0])


def sleep(seconds: float) -> None:
    _stop.wait(seconds)
    check()


@contextmanager
def deferred_signals() -> Iterator[None]:
    """Turn SIGINT, SIGTERM and a closed terminal into the flag, for work that polls it."""
    previous = {number: signal.signal(number, _note) for number in _stopping_signals()}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _note(number: int, _frame: FrameType | None) -> None:
    # Every signal but SIGINT ends the program with the exit code of SIGTERM.
    if number != signal.SIGINT:
        number = signal.SIGTERM
    _received.append(number)
    _stop.set()


def _stopping_signals() -> list[signal.Signals]:
    numbers = [signal.SIGINT, signal.SIGTERM]
    # Windows has no SIGHUP, and only Windows has SIGBREAK.
    for name in ("SIGHUP", "SIGBREAK"):
        number = getattr(signal, name, None)
        # Under nohup SIGHUP is ignored, and must stay so.
        if number and signal.getsignal(number) != signal.SIG_IGN:
            numbers.append(number)
    return numbers
