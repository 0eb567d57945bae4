"""What both sides of ccache share: the launcher's settings, and running a real program within the build's jobs."""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

# The workdir's directory of wrappers.
HERE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
STAND_IN_SOURCES = ["key.c", "key.h"]
# The variable that carries the real work past ccache to `inner`, as JSON.
JOB = "_XPUBUILD_JOB"
# While this variable is set, ccache is neither read nor fed.
NO_CACHE = "_XPUBUILD_NO_CACHE"


def read_config() -> dict[str, Any]:
    with open(os.path.join(HERE, "launcher.json"), encoding="utf-8") as file:
        config: dict[str, Any] = json.load(file)
    if NO_CACHE in os.environ:
        config["ccache"] = ""
    return config


def call(command: list[str]) -> int:
    return exit_code(command, subprocess.call(command))


def call_with_whole_paths(short: str, whole: str, command: list[str]) -> int:
    """Messages name files by their whole paths, because a reader does not know which directory the compiler ran in."""
    done = subprocess.run(command, stderr=subprocess.PIPE)
    at_start_of_path = rb"(?<![/.])" + re.escape(os.fsencode(short))
    sys.stderr.buffer.write(re.sub(at_start_of_path, lambda _: os.fsencode(whole), done.stderr))
    sys.stderr.flush()
    return exit_code(command, done.returncode)


def exit_code(command: list[str], code: int) -> int:
    if code >= 0:
        return code
    # ccache passes on an exit code but not a signal, so the signal is reported here, in the words that gcc uses.
    number = -code
    name = os.path.basename(command[0])
    print(f"{name}: fatal error: {signal.strsignal(number)} signal terminated program {name}", file=sys.stderr)
    return 128 + number


@contextlib.contextmanager
def scratch_beside(output: str) -> Iterator[str]:
    """A directory in which to make the output, so that it appears whole or not at all.

    Its name is fixed, so the next run clears what a kill left.
    """
    directory = os.path.abspath(output) + ".partial"
    shutil.rmtree(directory, ignore_errors=True)
    os.makedirs(directory)
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def slots() -> int:
    return int(os.environ.get("_XPUBUILD_SLOTS") or os.cpu_count() or 1)


@contextlib.contextmanager
def slot() -> Iterator[None]:
    """Waits for one of `slots()` lock files, and holds it.

    Kernels, the nested build and ocloc each have a job pool of their own. The slots limit all of them together.
    """
    while True:
        with free_slot() as held:
            if held:
                yield
                return
        time.sleep(0.05)


@contextlib.contextmanager
def free_slot() -> Iterator[bool]:
    """Holds a slot if one is free, and says whether one was."""
    if sys.platform != "win32":
        import fcntl

        for number in range(slots()):
            with open(os.path.join(HERE, f"slot-{number}"), "w") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                yield True
                return
    yield sys.platform == "win32"
