"""Finds the workdir that a directory belongs to, for a command that is started somewhere inside a checkout."""

import os
from pathlib import Path

from xpubuild.config.layout import Layout
from xpubuild.files import update_file
from xpubuild.workdir.ownership import is_ours
from xpubuild.workdir.saved import load_saved

# In git's own directory, where it is no edit.
_POINTER = "xpubuild-workdir"


def leave_pointers(layout: Layout) -> None:
    """Only --develop may write to a checkout."""
    for checkout in filter(None, (layout.checkout, layout.ops_checkout)):
        if pointer := _pointer_of(checkout):
            update_file(pointer, str(layout.workdir))


def workdir_around(start: Path) -> Path | None:
    """The nearest one that holds `start`, or that builds a checkout which holds it. None if ./work will do."""
    if is_ours(start / "work"):
        return None
    for directory in (start, *start.parents):
        if is_ours(directory) and load_saved(directory).version:
            return directory
        for workdir in filter(None, (directory / "work", _pointed_at_by(directory))):
            if is_ours(workdir) and _builds(workdir, start):
                return workdir
    return None


def _builds(workdir: Path, directory: Path) -> bool:
    choices = load_saved(workdir).choices
    checkouts = [str(choices.get(name, "")) for name in ("source", "xpu_ops")]
    return any(os.path.isabs(path) and directory.is_relative_to(os.path.realpath(path)) for path in checkouts)


def _pointed_at_by(checkout: Path) -> Path | None:
    pointer = _pointer_of(checkout)
    if pointer is None or not os.path.isfile(pointer):
        return None
    return Path(os.fsdecode(pointer.read_bytes()))


def _pointer_of(checkout: Path) -> Path | None:
    """Without starting git, since every command comes here. In a linked work tree, .git is a file."""
    git_directory = checkout / ".git"
    if os.path.isfile(git_directory):
        git_directory = checkout / os.fsdecode(git_directory.read_bytes()).removeprefix("gitdir:").strip()
    return git_directory / _POINTER if os.path.isdir(git_directory) else None
