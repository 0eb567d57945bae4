"""A lock file as others may get it. The workdir's own holds the user's patches and uncommitted files as they are."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple

from msgspec.structs import replace

from xpubuild.config.places import OPS_DIRECTORY
from xpubuild.redact import Redactor
from xpubuild.wording import some_of
from xpubuild.workdir.lock import Lock, LockedSource


class Shared(NamedTuple):
    lock: Lock
    # By their paths in the source.
    left_out: set[str]
    redacted: set[str]


def may_hold_credentials(path: str) -> bool:
    """For a file that is in no commit. Tools keep logins in such files, in forms that no rule could know."""
    return path.endswith(".env") or any(part.startswith(".") for part in PurePosixPath(path).parts)


def for_sharing(lock: Lock, redactor: Redactor, with_untracked: bool = False) -> Shared:
    """`with_untracked` is for a user who is shown what goes out. Even they keep the files that hold logins."""
    left_out: set[str] = set()
    redacted: set[str] = set()

    def shared_source(source: LockedSource, prefix: str) -> LockedSource:
        edits = {}
        for name, edit in source.pin.edits.items():
            if edit.is_untracked and (may_hold_credentials(name) or not with_untracked):
                left_out.add(prefix + name)
                continue
            edits[name] = replace(edit, content=redactor.code(edit.content))
            if edits[name] != edit:
                redacted.add(prefix + name)
        return replace(source, pin=replace(source.pin, edits=edits))

    patches = []
    for patch in lock.patches:
        patches.append(replace(patch, content=redactor.code(patch.content)))
        if patches[-1] != patch:
            redacted.update(re.findall(r"(?m)^\+\+\+ (?:b/)?([^\t\r\n]+)", patch.content.decode(errors="replace")))
    ops = shared_source(lock.ops, f"{OPS_DIRECTORY}/") if lock.ops else None
    lock = replace(lock, source=shared_source(lock.source, ""), ops=ops, patches=patches)
    if left_out or redacted:
        notice = f"To keep private data out, changes to {some_of(left_out | redacted)} are left out or altered here."
        lock = replace(lock, notices=[*lock.notices, notice])
    return Shared(lock, left_out, redacted)
