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

    def note(number: int, _frame: FrameType | None) -> None:
        _received.append(signal.SIGINT if number == signal.SIGINT else signal.SIGTERM)
        _stop.set()

    numbers = [signal.SIGINT, signal.SIGTERM]
    # Under nohup SIGHUP is ignored, and must stay so.
    numbers += [
        number
        for name in ("SIGHUP", "SIGBREAK")
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN
    ]
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
