"""Makes sure that no compiler outlives the build that started it.

Every child carries a mark in its environment, since ninja and compilers start process groups of their
own. A watchdog kills what is marked if this program dies; if it dies too, the next run does.
"""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

# The watchdog runs this file at every build, and should not have to load what only Windows needs.
if sys.platform == "win32":
    from xpubuild.system.windows import end_children_with_this_process

VARIABLE = "_XPUBUILD_OWNER"
_mark: dict[str, str] = {}


def mark() -> dict[str, str]:
    """The variables to add to a child's environment. There are none outside `owning`."""
    return _mark


@contextlib.contextmanager
def owning(token: str) -> Iterator[None]:
    """Marks the children that start within the block with `token`, and kills those that are left at its end."""
    watchdog = None
    if sys.platform == "win32":
        end_children_with_this_process()
    else:
        watchdog = _start_watchdog(token)
    outer = dict(_mark)
    _mark[VARIABLE] = token
    try:
        yield
    finally:
        _mark.clear()
        _mark.update(outer)
        end_marked(token)
        if watchdog:
            watchdog.kill()
            watchdog.communicate()


def _start_watchdog(token: str) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-m", __name__, token],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        # An outer xpubuild must not take the watchdog for a leftover of its own.
        env={name: value for name, value in os.environ.items() if name != VARIABLE},
        start_new_session=True,
        # In the user's directory, `-m` would import whatever Python files lie there.
        cwd=Path(__file__).parents[2],
    )


def end_marked(token: str) -> int:
    """Kill every process with this mark, and say how many there were."""
    count = 0
    # This takes several rounds, because a dying ninja may have started one more compiler.
    for _ in range(20):
        marked = _marked_processes(token)
        if not marked:
            break
        count += len(marked)
        kill(marked)
    return count


def _marked_processes(token: str) -> "list[psutil.Process]":
    import psutil

    marked = []
    for process in psutil.process_iter(["environ"]):
        # psutil gives None for a process whose environment we may not read.
        environment = process.info["environ"] or {}
        if environment.get(VARIABLE) == token and process.pid != os.getpid():
            marked.append(process)
    return marked


def family_of(pid: int) -> "list[psutil.Process]":
    import psutil

    try:
        parent = psutil.Process(pid)
        return [parent, *parent.children(recursive=True)]
    except psutil.Error:
        return []


def memory_of_family(pid: int) -> int:
    import psutil

    total = 0
    for process in family_of(pid):
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def is_alive(process: "psutil.Process") -> bool:
    import psutil

    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def kill(processes: "Iterable[psutil.Process]") -> None:
    import psutil

    killed = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.kill()
            killed.append(process)
    deadline = time.monotonic() + 5
    while any(map(is_alive, killed)) and time.monotonic() < deadline:
        time.sleep(0.01)


if __name__ == "__main__":
    # The pipe closes when the build's process ends, however it ends.
    sys.stdin.buffer.read()
    end_marked(sys.argv[1])
