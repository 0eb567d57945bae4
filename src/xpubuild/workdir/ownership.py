"""Claims a directory as a workdir, and keeps a second build out of it."""

import contextlib
import json
import os
import platform
import time
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path

from xpubuild.errors import UsageError, WorkdirBusy
from xpubuild.files import remove, write_atomically
from xpubuild.system import leftovers

MARKER = ".xpubuild"
# What a directory may hold and still count as empty.
_HARMLESS = {"lost+found", ".DS_Store", "desktop.ini", "xpubuild.toml", "invoke.yaml"}
# Whoever finds the workdir busy is told this name.
running_task = ContextVar("running_task", default="build")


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
    from filelock import FileLock, Timeout

    lock = FileLock(directory / f"{MARKER}.lock")
    try:
        # Not zero: `status` takes the lock for an instant to see whether it is free.
        lock.acquire(timeout=0.5)
    except Timeout:
        raise _busy(directory) from None
    try:
        ended = 0
        killed_runs_token = _holder(directory).get("token")
        if killed_runs_token:
            ended = leftovers.end_marked(killed_runs_token)
        token = os.urandom(12).hex()
        holder = {"pid": os.getpid(), "host": platform.node(), "since": time.strftime("%Y-%m-%d %H:%M:%S")}
        write_atomically(_holder_file(directory), json.dumps({**holder, "task": running_task.get(), "token": token}))
        with leftovers.owning(token):
            yield ended
    finally:
        remove(_holder_file(directory))
        lock.release()


def _holder_file(directory: Path) -> Path:
    return directory / f"{MARKER}.holder"


def _holder(directory: Path) -> dict[str, str]:
    try:
        return dict(json.loads(_holder_file(directory).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _busy(directory: Path) -> WorkdirBusy:
    holder = _holder(directory)
    who = "just started"
    if "task" in holder:
        who = "`{task}`, process {pid} on {host}, since {since}".format(**holder)
    return WorkdirBusy(
        f"Another xpubuild holds {directory}: {who}.", "Watch it with `xpubuild status`, or use another --workdir."
    )
