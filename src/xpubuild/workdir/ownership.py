"""Claims a folder as a workdir, and keeps a second build out of it."""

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
# What a folder may hold and still count as empty.
_HARMLESS = {"lost+found", ".DS_Store", "desktop.ini", "xpubuild.toml", "invoke.yaml"}
# Whoever finds the workdir busy is told this name.
running_task = ContextVar("running_task", default="build")


def is_ours(folder: Path) -> bool:
    return os.path.isfile(folder / MARKER)


def refuse_foreign(folder: Path, flag: str = "--workdir") -> None:
    occupied = folder.exists() and (not folder.is_dir() or set(os.listdir(folder)) - _HARMLESS)
    if occupied and not is_ours(folder):
        raise UsageError(f"{folder} is not empty, and xpubuild did not make it.", f"Give {flag} a new or empty folder.")


def claim(folder: Path, flag: str = "--workdir") -> None:
    if not is_ours(folder):
        refuse_foreign(folder, flag)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / MARKER).touch()
    if not (folder / ".gitignore").exists():
        # A workdir inside a checkout must not look like an edit to it.
        (folder / ".gitignore").write_text("*\n")


def is_held(folder: Path) -> bool:
    if not _holder_file(folder).exists():
        return False
    # Only now, since a build that has nothing to do needs no lock, and the import is slow.
    from filelock import FileLock, Timeout

    try:
        with FileLock(folder / f"{MARKER}.lock", timeout=0):
            return False
    except Timeout:
        return True
    except PermissionError:
        # Another user's workdir: its holder file is all that we can go by.
        return True


def refuse_held(folder: Path) -> None:
    if is_held(folder):
        raise _busy(folder)


@contextlib.contextmanager
def lock_workdir(folder: Path) -> Iterator[int]:
    """Yields the number of processes that a killed run had left behind, and that are now ended."""
    from filelock import FileLock, Timeout

    lock = FileLock(folder / f"{MARKER}.lock")
    try:
        # Not zero: `status` takes the lock for an instant to see whether it is free.
        lock.acquire(timeout=0.5)
    except Timeout:
        raise _busy(folder) from None
    try:
        ended = 0
        killed_runs_token = _holder(folder).get("token")
        if killed_runs_token:
            ended = leftovers.end_marked(killed_runs_token)
        token = os.urandom(12).hex()
        holder = {"pid": os.getpid(), "host": platform.node(), "since": time.strftime("%Y-%m-%d %H:%M:%S")}
        write_atomically(_holder_file(folder), json.dumps({**holder, "task": running_task.get(), "token": token}))
        with leftovers.owning(token):
            yield ended
    finally:
        remove(_holder_file(folder))
        lock.release()


def _holder_file(folder: Path) -> Path:
    return folder / f"{MARKER}.holder"


def _holder(folder: Path) -> dict[str, str]:
    try:
        return dict(json.loads(_holder_file(folder).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def _busy(folder: Path) -> WorkdirBusy:
    holder = _holder(folder)
    who = "just started"
    if "task" in holder:
        who = "`{task}`, process {pid} on {host}, since {since}".format(**holder)
    return WorkdirBusy(
        f"Another xpubuild holds {folder}: {who}.", "Watch it with `xpubuild status`, or use another --workdir."
    )
