"""Many commands may use a workdir or the cache at once, but none while it is being emptied."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from xpubuild.errors import WorkdirBusy
from xpubuild.workdir.ownership import MARKER, is_ours, running_task

if sys.platform != "win32":
    import fcntl

_open_markers: dict[Path, IO[bytes]] = {}


@contextlib.contextmanager
def task(name: str) -> Iterator[None]:
    """What a task uses is free again when it ends, since the next in a chain may be `clean`."""
    running_task.set(name)
    try:
        yield
    finally:
        while _open_markers:
            _open_markers.popitem()[1].close()


def use(directory: Path) -> None:
    """Keeps `clean` from emptying a directory of ours until this task ends."""
    if directory in _open_markers or not is_ours(directory):
        return
    marker = _open_markers[directory] = (directory / MARKER).open("rb")
    if sys.platform != "win32":
        # Some network file systems have no such locks, which must not stop a build.
        with contextlib.suppress(OSError):
            fcntl.flock(marker, fcntl.LOCK_SH)


@contextlib.contextmanager
def used_by_nobody(directory: Path) -> Iterator[None]:
    """Refuses if a command uses the directory. One that starts meanwhile waits."""
    marker = directory / MARKER
    busy = WorkdirBusy(
        f"Another xpubuild is using {directory}.", "Wait for the build, nightly, bisect or shell that uses it to end."
    )
    if not is_ours(directory):
        yield
    elif sys.platform == "win32":
        try:
            # Windows does not rename a file that a process has open.
            os.rename(marker, marker)
        except PermissionError:
            raise busy from None
        yield
    else:
        with marker.open("r+b") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise busy from None
            yield
