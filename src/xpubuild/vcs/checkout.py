"""Reads a user's git checkout as it stands, without writing to it."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import Struct

from xpubuild.config.places import OPS_DIRECTORY
from xpubuild.errors import UsageError
from xpubuild.files import MEGABYTE
from xpubuild.vcs.git import try_git
from xpubuild.vcs.tree import SUBMODULE, entry_of, read_file, refuse_unstorable

EDITS_LIMIT = 200 * MEGABYTE
# The rows of `ls-files --stage -v` for submodules, and for files that `status` was told not to look at.
_SPECIAL_ROW = rf"\0(?:H {SUBMODULE}|[a-zS] \d+) [^\0]*"


class Edit(Struct, frozen=True):
    """An uncommitted change. An empty mode means that the file or submodule is deleted."""

    mode: str
    content: bytes = b""
    added: bool = False
    staged: bool = False  # an added file that git was told of

    @property
    def is_untracked(self) -> bool:
        return self.added and not self.staged


@dataclass
class Checkout:
    commits: dict[str, str] = field(default_factory=dict)  # by path; the top one's is ""
    edits: dict[str, Edit] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def head_of(directory: Path) -> str:
    head = try_git("-C", directory, "rev-parse", "--verify", "HEAD")
    if head.code:
        raise UsageError(f"git cannot read {directory}:\n{head.errors}", "The checkout needs at least one commit.")
    return head.text


def branch_of(directory: Path) -> str:
    return try_git("-C", directory, "symbolic-ref", "--quiet", "--short", "HEAD").text


def origin_of(directory: Path) -> str:
    return try_git("-C", directory, "config", "remote.origin.url").text


def read_checkout(directory: Path, everything: bool = False) -> Checkout:
    """A submodule at its recorded commit is listed only with `everything`: checking it out changes no build."""
    checkout = Checkout({"": head_of(directory)})
    files: dict[str, str] = {}
    _Repository(checkout, directory, "", everything, files).read()
    sizes = {name: (directory / name).lstat().st_size for name in files}
    if sum(sizes.values()) > EDITS_LIMIT:
        largest = max(sizes, key=sizes.__getitem__)
        raise UsageError(
            f"The uncommitted files in {directory}, such as {largest}, pass the limit of 200 MB.",
            "List large files in .git/info/exclude.",
        )
    for name, state in files.items():
        checkout.edits[name] = Edit(*read_file(directory / name), added=state[0] in "?A", staged=state[0] == "A")
    return checkout


@dataclass
class _Repository:
    """The checkout's top repository or one inside it, which adds what it finds to `checkout`."""

    checkout: Checkout
    directory: Path
    prefix: str
    everything: bool
    files: dict[str, str]  # the edited ones, with their states; read only once all are known to fit the limit

    def read(self) -> None:
        changes = self._status()
        refuse_unstorable(changes, self.directory)
        submodules = {}
        for row in re.findall(_SPECIAL_ROW, "\0" + self._git("ls-files", "--stage", "-v", "-z")):
            description, name = row[1:].split("\t", 1)
            tag, mode, blob, _ = description.split()
            if mode == SUBMODULE:
                submodules[name] = blob
            elif name not in changes:
                self._read_hidden_file(name, blob, is_sparse=tag in "Ss")
        for name, state in changes.items():
            if name.endswith("/"):
                self._read_untracked_clone(name.removesuffix("/"))
            elif name not in submodules and f"{name}/" not in changes:
                self._read_file(name, state)
        for name, staged_commit in submodules.items():
            self._read_submodule(name, staged_commit, changes.get(name, "  "))

    def _status(self) -> dict[str, str]:
        """Two letters for each path: how the index differs from HEAD, and the work tree from the index."""
        options = ("--porcelain=v1", "-z", "--untracked-files=all", "--no-renames", "--ignore-submodules=dirty")
        return {row[3:]: row[:2] for row in self._git("status", *options).split("\0") if row}

    def _git(self, *arguments: str) -> str:
        result = try_git("-C", self.directory, *arguments)
        if result.code:
            raise UsageError(f"git cannot read {self.directory}:\n{result.errors}", "Fix the checkout.")
        return os.fsdecode(result.output)

    def _read_file(self, name: str, state: str) -> None:
        path = self.directory / name
        if not (path.is_symlink() or path.is_file()):
            if "D" in state:
                self.checkout.edits[self.prefix + name] = Edit("")
            return
        self.files[self.prefix + name] = state

    def _read_hidden_file(self, name: str, staged_blob: str, is_sparse: bool) -> None:
        """One that is marked assume-unchanged or skip-worktree."""
        path = self.directory / name
        if path.is_symlink() or path.is_file():
            if entry_of(path).blob != staged_blob:
                self._read_file(name, " M")
        elif not is_sparse:
            self._read_file(name, " D")

    def _read_untracked_clone(self, name: str) -> None:
        path = self.prefix + name
        # It is a source of its own, even where .gitignore does not name it.
        if path == OPS_DIRECTORY:
            return
        head = try_git("-C", self.directory / name, "rev-parse", "--verify", "HEAD")
        if head.code:
            self.checkout.warnings.append(f"{path} is a git repository without a commit, and is left out.")
            return
        self.checkout.commits[path] = head.text
        self._read_inner(name)

    def _read_submodule(self, name: str, staged_commit: str, state: str) -> None:
        path, commit = self.prefix + name, staged_commit
        is_checked_out = (self.directory / name / ".git").exists()
        if is_checked_out and state[1] != " ":
            commit = head_of(self.directory / name)
        if commit != staged_commit:
            self.checkout.warnings.append(
                f"The submodule {path} is built at {commit[:12]}, where it stands, but the checkout names "
                f"{staged_commit[:12]}. If you did not mean that, run `git submodule update --recursive`."
            )
        is_moved = commit != staged_commit or state[0] != " "
        is_listed = is_checked_out if self.everything else is_moved
        if is_listed:
            self.checkout.commits[path] = commit
        if is_checked_out:
            self._read_inner(name)

    def _read_inner(self, name: str) -> None:
        _Repository(self.checkout, self.directory / name, f"{self.prefix}{name}/", self.everything, self.files).read()
