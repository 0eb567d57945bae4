"""Claims a directory as a workdir, and keeps a second build out of it."""

import contextlib
import os
import platform
import time
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

import msgspec

from xpubuild.errors import UsageError, WorkdirBusy
from xpubuild.files import remove
from xpubuild.store import read_stored, write_stored
from xpubuild.system import leftovers, locks

MARKER = ".xpubuild"
# What a directory may hold and still count as empty.
_HARMLESS = {"lost+found", ".DS_Store", "desktop.ini", "xpubuild.toml", "invoke.yaml"}
# Whoever finds the workdir busy is told this name.
running_task = ContextVar("running_task", default="build")


class _Holder(msgspec.Struct):
    pid: int
    host: str
    since: str
    token: str  # which its processes carry
    task: str = "build"


def is_ours(directory: Path) -> bool:
    return os.path.isfile(directory / MARKER)


def refuse_foreign(directory: Path, flag: str = "--workdir") -> None:
    occupied = directory.exists() and (not directory.is_dir() or set(os.listdir(directory)) - _HARMLESS)
    if occupied and not is_ours(directory):
        raise UsageError(
            f"{directory} is not empty, and xpubuild did not make it.", f"Give {flag} a new or empty directory."
        )


def claim(directory: Path, flag: str = "--workdir") -> None:
    if not is_ours(directory):
        refuse_foreign(directory, flag)
        directory.mkdir(parents=True, exist_ok=True)
        (directory / MARKER).touch()
    if not (directory / ".gitignore").exists():
        # A workdir inside a checkout must not look like an edit to it.
        (directory / ".gitignore").write_text("*\n")


def is_held(directory: Path) -> bool:
    if not _holder_file(directory).exists():
        return False
    # Only now, since a build that has nothing to do needs no lock, and the import is slow.
    from filelock import FileLock, Timeout

    try:
        with FileLock(directory / f"{MARKER}.lock", timeout=0):
            return False
    except Timeout:
        return True
    except PermissionError:
        # Another user's workdir: its holder file is all that we can go by.
        return True


def refuse_held(directory: Path) -> None:
    if is_held(directory):
        raise _busy(directory)


@contextlib.contextmanager
def lock_workdir(directory: Path) -> Iterator[int]:
    """Yields the number of processes that a killed run had left behind, and that are now ended."""
    # It waits a little, since `status` takes the lock for an instant to see whether it is free.
    with locks.holding_or_raising(directory / f"{MARKER}.lock", lambda: _busy(directory), seconds=0.5):
        try:
            killed = _holder(directory)
            ended = leftovers.end_marked(killed.token) if killed else 0
            since, token = time.strftime("%Y-%m-%d %H:%M:%S"), os.urandom(12).hex()
            write_stored(
                _holder_file(directory), _Holder(os.getpid(), platform.node(), since, token, running_task.get())
            )
            with leftovers.owning(token):
                yield ended
        finally:
            remove(_holder_file(directory))


def _holder_file(directory: Path) -> Path:
    return directory / f"{MARKER}.holder"


def _holder(directory: Path) -> _Holder | None:
    try:
        return read_stored(_holder_file(directory), _Holder)
    except PermissionError:
        return None


def _busy(directory: Path) -> WorkdirBusy:
    holder = _holder(directory)
    who = "just started"
    if holder:
        who = f"`{holder.task}`, process {holder.pid} on {holder.host}, since {holder.since}"
    return WorkdirBusy(
        f"Another xpubuild holds {directory}: {who}.", "Watch it with `xpubuild status`, or use another --workdir."
    )
