"""Locks on what builds share in the cache. The OS frees them when their holder dies."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from xpubuild.system import cancel


@contextmanager
def lock_entry(target: Path, note: Callable[[str], None] = lambda _: None) -> Iterator[None]:
    """Wait for, and hold, the lock beside `target`."""
    waiting = f"Waiting for another build that is making {target.name}."
    with holding_file(target.with_name(target.name + ".lock"), lambda: note(waiting), cancel.check):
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
