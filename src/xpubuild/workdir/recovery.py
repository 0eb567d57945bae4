"""What an earlier run can leave wrong in a workdir: half-written files, and files dated in the future."""

import os
from collections.abc import Iterable
from pathlib import Path

from xpubuild.config.layout import Layout, site_packages
from xpubuild.files import remove, remove_partials
from xpubuild.vcs.tree import files_in

_BLOCK_BYTES = 512
# More than a file system's granularity, or an ordinary correction of the clock.
_SLACK_NS = 5 * 10**9


def remove_partial_files(layout: Layout, stage_directories: Iterable[str]) -> None:
    """Only for the workdir's holder."""
    written_to = [layout.workdir, layout.state, layout.state / "blobs", layout.build, layout.dist]
    written_to += [layout.workdir / name for name in stage_directories]
    written_to += [*site_packages(layout.venv), *layout.env.glob("wrappers/**/"), *layout.companions.glob("*")]
    for directory in written_to:
        remove_partials(directory)


def remove_partial_bytecode(layout: Layout) -> None:
    """On a full disk Python leaves half a .pyc, and from then on fails to import that module."""
    # Such a write ends at a block's end; a whole file of that size is merely written again.
    for directory in (layout.venv, layout.env, layout.source / "tools", layout.source / "torchgen"):
        for file in directory.glob("**/__pycache__/*.pyc"):
            if file.stat().st_size % _BLOCK_BYTES == 0:
                remove(file)


def follow_clock_back(layout: Layout) -> bool:
    """Moves all the build's file times back together, which keeps their order. True if that was needed.

    ninja orders by file time: after the clock has jumped back it would take a new edit for an old one,
    or rerun CMake without end.
    """
    if not layout.state.is_dir():
        return False
    # By the file system's own clock, which on a network drive is not this host's.
    probe = layout.state / "now"
    probe.write_bytes(b"now")
    now = probe.stat().st_mtime_ns
    written = [*layout.state.glob("*.json"), *layout.build.glob(".ninja_log")]
    ahead = max((path.stat().st_mtime_ns for path in written), default=now) - now
    if ahead < _SLACK_NS:
        return False
    # With --develop the source's times are the user's, so only the build tree's are moved.
    tree = layout.source
    if layout.checkout:
        tree = layout.build
    for directory in (tree, layout.env, layout.venv, layout.state):
        _move_back(directory, ahead + _SLACK_NS)
    return True


def _move_back(directory: Path, nanoseconds: int) -> None:
    for name in files_in(directory):
        path = directory / name
        if not path.is_symlink():
            earlier = max(0, path.stat().st_mtime_ns - nanoseconds)
            os.utime(path, ns=(earlier, earlier))
