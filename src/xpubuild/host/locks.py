"""Locks on what builds share in the cache. The OS frees them when their holder dies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from xpubuild.host import cancel


@contextmanager
def holding(target: Path) -> Iterator[None]:
    """Wait for, and hold, the lock beside `target`."""
    from filelock import FileLock, Timeout

    target.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(target.with_name(target.name + ".lock"))
    while not lock.is_locked:
        try:
            lock.acquire(timeout=0.25)
        except Timeout:
            cancel.check()
    try:
        yield
    finally:
        lock.release()
