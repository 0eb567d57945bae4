"""Lets a lock file travel although it names commits that only its author has: their changes become edits."""

import os
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from xpubuild.config.places import OPS_DIRECTORY
from xpubuild.errors import UsageError
from xpubuild.vcs.checkout import EDITS_LIMIT, Edit
from xpubuild.vcs.git import git, try_git
from xpubuild.vcs.tree import SUBMODULE, Entry, contents
from xpubuild.workdir.lock import Lock, LockedSource

_ABSENT = "000000"


class Carried(NamedTuple):
    lock: Lock
    # Repositories of which nothing at all was pushed.
    left_behind: list[str]


def with_unpushed_commits(lock: Lock) -> Carried:
    carried, notices = Carried(lock, []), list(lock.notices)
    submodules = {each.path: each.commit for each in lock.repositories if each.path != OPS_DIRECTORY}

    def rebased(source: LockedSource, known: dict[str, str]) -> LockedSource:
        commits, edits = dict(source.pin.commits), dict[str, Edit]()
        # A repository comes before those inside it.
        for path, commit in sorted((known | commits).items()):
            directory, prefix = Path(source.location, path), f"{path}/" if path else ""
            base = _last_pushed(directory, commit)
            if not base and not path:
                carried.left_behind.append(source.location)
            if base in ("", commit):
                continue
            commits[path] = base
            _add_changes(directory, base, commit, prefix, edits, commits)
            notices.append(
                f"{path or source.location} was at {commit}, which is not pushed. Here it is edits to {base}."
            )
        if commits == source.pin.commits:
            return source
        edits |= source.pin.edits
        return replace(source, pin=replace(source.pin, identity=commits[""], commits=commits, edits=edits))

    source = rebased(lock.source, submodules) if lock.source.pin.commits else lock.source
    ops = rebased(lock.ops, {}) if lock.ops and lock.ops.pin.commits else lock.ops
    return carried._replace(lock=replace(lock, source=source, ops=ops, notices=notices))


def _last_pushed(directory: Path, commit: str) -> str:
    """The commit itself, or its nearest ancestor that `origin` has. Empty if there is none."""
    if not os.path.exists(directory / ".git"):
        return commit
    listed = try_git("-C", directory, "rev-list", "--boundary", "--topo-order", commit, "--not", "--remotes=origin")
    if not listed.text:
        return commit
    return next((line[1:] for line in listed.text.split() if line.startswith("-")), "")


def _add_changes(
    directory: Path, base: str, commit: str, prefix: str, edits: dict[str, Edit], commits: dict[str, str]
) -> None:
    raw = git("-C", directory, "diff-tree", "-r", "-z", "--no-renames", "--no-abbrev", base, commit).output
    fields = os.fsdecode(raw).split("\0")[:-1]
    files, added = {}, set()
    for description, name in zip(fields[::2], fields[1::2], strict=True):
        old_mode, mode, _, blob, _ = description.removeprefix(":").split()
        if mode == SUBMODULE:
            commits.setdefault(prefix + name, blob)
        elif mode == _ABSENT:
            edits[prefix + name] = Edit("")
        else:
            files[prefix + name] = Entry(mode, blob, str(directory / ".git"))
            added.update([prefix + name] * (old_mode == _ABSENT))
    size = 0
    for name, content in contents(files):
        if (size := size + len(content)) > EDITS_LIMIT:
            raise UsageError(f"The unpushed commits in {directory} pass the limit of 200 MB.", "Push them first.")
        edits[name] = Edit(files[name].mode, content, added=name in added, staged=True)
