"""With --develop, several workdirs may build in one checkout. Its build tree is one workdir's at a time."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from xpubuild.errors import WorkdirBusy
from xpubuild.host.git import try_git
from xpubuild.spec.places import Layout


def other_owner(layout: Layout) -> Path | None:
    """The workdir that last configured the checkout's build tree, unless it is this one."""
    cache = layout.build / "CMakeCache.txt"
    if layout.checkout is None or not cache.is_file():
        return None
    include = re.search(r"(?m)^CMAKE_PROJECT_INCLUDE:\w+=(.+)/env/include\.cmake$", cache.read_text("utf-8", "replace"))
    if include is None or Path(include[1]).resolve() == layout.workdir.resolve():
        return None
    return Path(include[1])


@contextlib.contextmanager
def lock_checkout(layout: Layout) -> Iterator[None]:
    """Keeps other workdirs' builds and `clean` out of the checkout. Without --develop there is none to lock."""
    from filelock import FileLock, Timeout

    git_folder = ""
    if layout.checkout:
        git_folder = try_git("-C", layout.checkout, "rev-parse", "--absolute-git-dir").text
    if not git_folder:
        yield
        return
    # In git's own folder, where it is no edit and outlives the build tree.
    lock = FileLock(Path(git_folder, "xpubuild-builds-here"))
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise WorkdirBusy(
            f"Another xpubuild is building in {layout.checkout}, which has only one build tree.",
            "Wait for it, or make a second checkout with `git worktree add`.",
        ) from None
    try:
        yield
    finally:
        lock.release()
