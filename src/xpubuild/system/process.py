"""Runs programs so that they can be stopped whole, with their output going straight to a file."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Literal, NamedTuple

from xpubuild.errors import XpubuildError
from xpubuild.redact import redactor
from xpubuild.system import cancel, leftovers

# `group`: ended with the build. `finish`: a package manager, which is never stopped midway.
# `foreground`: the same under sudo, which needs the terminal for its prompt.
Mode = Literal["group", "finish", "foreground"]

POLL_SECONDS = 0.25
GRACE_SECONDS = 10
NOT_FOUND = 127
# Windows has none, which -1 stands for.
_UMASK = -1 if sys.platform == "win32" else 0o022


class TimedOut(XpubuildError):
    """A program has been stopped at its deadline."""


def until(deadline: float) -> Callable[[int], None]:
    """A `watch` that stops the program at this value of time.monotonic."""

    def watch(_pid: int) -> None:
        if time.monotonic() > deadline:
            raise TimedOut("It was stopped at its time limit.")

    return watch


class Captured(NamedTuple):
    code: int
    output: bytes
    errors: str

    @property
    def text(self) -> str:
        return self.output.decode(errors="replace").strip()

    @property
    def everything(self) -> str:
        return f"{self.text}\n{self.errors}".strip()


def run(
    argv: Sequence[str] | str,
    env: Mapping[str, str],
    output: IO[bytes],
    *,
    cwd: Path | None = None,
    errors: IO[bytes] | None = None,
    stdin: IO[bytes] | None = None,
    mode: Mode = "group",
    watch: Callable[[int], None] | None = None,
) -> int:
    """`watch` is called with the process id now and then. A string is a Windows command line."""
    cancel.check()
    output.flush()
    errors = errors or output
    if mode == "group":
        env = {**env, **leftovers.mark()}
    try:
        child = subprocess.Popen(
            _with_full_program(argv, env),
            cwd=cwd,
            env=env,
            stdin=stdin or subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            start_new_session=mode != "foreground",
            creationflags=_creation_flags(mode),
            umask=_UMASK,
        )
    except OSError as error:
        errors.write(f"{error.filename or _program(argv)}: {error.strerror}\n".encode(errors="replace"))
        return NOT_FOUND
    _wait(child, mode, watch)
    cancel.check()
    return child.returncode


def _program(argv: Sequence[str] | str) -> str:
    """What a message calls the command. A Windows command line is given whole."""
    if isinstance(argv, str):
        return argv
    return argv[0]


def _with_full_program(argv: Sequence[str] | str, env: Mapping[str, str]) -> Sequence[str] | str:
    if sys.platform != "win32" or isinstance(argv, str):
        return argv
    # CreateProcess searches our own PATH, not the child's.
    return [shutil.which(argv[0], path=env.get("PATH")) or argv[0], *argv[1:]]


def _creation_flags(mode: Mode) -> int:
    flags = 0
    if sys.platform == "win32":
        flags = subprocess.CREATE_NEW_PROCESS_GROUP
        if mode != "group" and leftovers.mark():
            flags |= subprocess.CREATE_BREAKAWAY_FROM_JOB
    return flags


def _wait(child: "subprocess.Popen[bytes]", mode: Mode, watch: Callable[[int], None] | None) -> None:
    try:
        # Most are git's, which take a millisecond or two. Popen.wait doubles its pauses, and would double that.
        for _ in range(50):
            if child.poll() is not None:
                return
            time.sleep(0.0001)
        while not _has_ended(child, POLL_SECONDS):
            if watch:
                watch(child.pid)
            if mode == "group":
                cancel.check()
    except BaseException:
        if mode == "group":
            _stop(child)
        raise


def capture(
    argv: Sequence[str] | str,
    env: Mapping[str, str],
    *,
    cwd: Path | None = None,
    mode: Mode = "group",
    stdin: bytes = b"",
) -> Captured:
    with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        given.write(stdin)
        given.seek(0)
        code = run(argv, env, output, cwd=cwd, errors=errors, stdin=given, mode=mode)
        output.seek(0)
        errors.seek(0)
        return Captured(code, output.read(), errors.read().decode(errors="replace").strip())


def must(captured: Captured, what: str, fix: str = "") -> Captured:
    if captured.code:
        raise XpubuildError(f"{what}:\n{redactor.text(captured.errors or captured.text)[-1500:]}", fix)
    return captured


def _has_ended(child: "subprocess.Popen[bytes]", seconds: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        child.wait(seconds)
    return child.returncode is not None


def _stop(child: "subprocess.Popen[bytes]") -> None:
    """Ask first, so that ninja removes half-written outputs; its compilers have groups of their own."""
    family = leftovers.family_of(child.pid)
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGTERM)
        deadline = time.monotonic() + GRACE_SECONDS
        while time.monotonic() < deadline and not cancel.insisted():
            _has_ended(child, 0.05)
            if not any(map(leftovers.is_alive, family)):
                break
            time.sleep(0.02)
    leftovers.kill(family)
    child.wait()
