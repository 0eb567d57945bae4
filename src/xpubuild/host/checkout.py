"""Reads a user's git checkout as it stands, without writing to it."""

import os
from pathlib import Path

from msgspec import Struct

from xpubuild.errors import UsageError
from xpubuild.files import MEGABYTE
from xpubuild.host.git import submodule_urls, try_git
from xpubuild.host.tree import read_file

EDITS_LIMIT = 200 * MEGABYTE


class Edit(Struct, frozen=True):
    """An uncommitted change. An empty mode means that the file is deleted."""

    mode: str
    content: bytes = b""
    added: bool = False


def head_of(folder: Path) -> str:
    head = try_git("-C", folder, "rev-parse", "--verify", "HEAD")
    if head.code:
        raise UsageError(f"git cannot read {folder}:\n{head.errors}", "The checkout needs at least one commit.")
    return head.text


def origin_of(folder: Path) -> str:
    return try_git("-C", folder, "config", "remote.origin.url").text


def read_checkout(folder: Path, prefix: str = "", everything: bool = False) -> tuple[dict[str, str], dict[str, Edit]]:
    """The commits by path (the top one's is ""), and the edits.

    A submodule at its recorded commit is listed only with `everything`: checking it out changes no build.
    """
    commits, edits = {prefix.rstrip("/"): head_of(folder)}, {}
    options = ("--porcelain=v1", "-z", "--untracked-files=all", "--no-renames", "--ignore-submodules=all")
    status = try_git("-C", folder, "status", *options)
    if status.code:
        raise UsageError(f"git cannot read {folder}:\n{status.errors}", "Mend the checkout.")
    size = 0
    for row in filter(None, os.fsdecode(status.output).split("\0")):
        path = folder / row[3:]
        if path.is_symlink() or path.is_file():
            size += path.lstat().st_size
            if size > EDITS_LIMIT:
                raise UsageError(
                    f"The uncommitted files in {folder}, such as {row[3:]}, pass the limit of 200 MB.",
                    "List large files in .git/info/exclude.",
                )
            edits[prefix + row[3:]] = Edit(*read_file(path), added=row[0] in "?A")
        elif "D" in row[:2]:
            edits[prefix + row[3:]] = Edit("")
    if (folder / ".gitmodules").is_file():
        for name in submodule_urls("config", "--file", folder / ".gitmodules"):
            if (folder / name / ".git").exists():
                more_commits, more_edits = read_checkout(folder / name, f"{prefix}{name}/", everything)
                if (
                    not everything
                    and more_commits[prefix + name] == try_git("-C", folder, "rev-parse", f"HEAD:{name}").text
                ):
                    del more_commits[prefix + name]
                commits |= more_commits
                edits |= more_edits
    return commits, edits
