"""Locks on what builds share in the cache. The OS frees them when their holder dies."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from xpubuild.files import remove_partials, replacing
from xpubuild.system import cancel


@contextmanager
def lock_entry(target: Path, note: Callable[[str], None] = lambda _: None) -> Iterator[None]:
    """Wait for, and hold, the lock beside `target`."""
    waiting = f"Waiting for another build that is making {target.name}."
    with holding_file(target.with_name(target.name + ".lock"), lambda: note(waiting), cancel.check):
        yield


def make_once(directory: Path, fill: Callable[[Path], object], note: Callable[[str], None] = lambda _: None) -> None:
    """Unless it is there. `fill` makes it under another name, so that it appears whole."""
    with lock_entry(directory, note):
        if not directory.is_dir():
            remove_partials(directory.parent, directory.name)
            with replacing(directory) as partial:
                fill(partial)


@contextmanager
def holding_or_raising(path: Path, busy: Callable[[], Exception], seconds: float = 0) -> Iterator[None]:
    """For a lock that is not worth waiting for."""
    deadline = time.monotonic() + seconds

    def check() -> None:
        if time.monotonic() >= deadline:
            raise busy() from None

    with holding_file(path, lambda: None, check):
        yield


@contextmanager
def holding_file(path: Path, announce: Callable[[], None], check: Callable[[], None]) -> Iterator[None]:
    """`announce` is called once if there is a wait, and `check` may raise to end it."""
    from filelock import FileLock, Timeout

    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    announced = False
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.05)
        except Timeout:
            if not announced:
                announce()
            announced = True
            check()
    try:
        yield
    finally:
        lock.release()
