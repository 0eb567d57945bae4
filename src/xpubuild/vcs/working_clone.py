"""The repositories that the workdir's copy of the source is given, so that its build can ask git."""

from pathlib import Path

from xpubuild.files import remove
from xpubuild.vcs.git import git, try_git
from xpubuild.vcs.mirrors import DamagedMirror, remove_stale_locks


def detached_head(directory: Path) -> str:
    """The commit, without starting git. It is something else on a branch, and empty without a repository."""
    head = directory / ".git" / "HEAD"
    return head.read_text(errors="replace").strip() if head.is_file() else ""


def has_own_commits(directory: Path) -> bool:
    """Whether someone committed or stashed in a repository that `point_at` made."""
    others = ("--all", "--reflog", "--not", "refs/complete")
    return bool(try_git("--git-dir", directory / ".git", "rev-list", "--max-count=1", *others).text)


def point_at(directory: Path, mirror: Path, commit: str) -> None:
    """Make `directory`, whose files are written by other means, a repository that has `commit` checked out.

    It is its own origin, so the `git fetch` in PyTorch's configure needs no network.
    """
    repository = directory / ".git"
    remove_stale_locks(repository)
    # refs/complete is written last, so it shows that an earlier call got to its end.
    completed = try_git("--git-dir", repository, "rev-parse", "--verify", "--quiet", "refs/complete").text
    if completed == commit and detached_head(directory) == commit:
        return
    remove(repository)
    git("init", "--quiet", "--template=", directory)
    inside = ("-C", directory)
    fetched = try_git(*inside, "fetch", "--quiet", "--no-tags", "--depth=1", "--", mirror, f"refs/pins/{commit}")
    if fetched.code:
        raise DamagedMirror(mirror)
    git(*inside, "update-ref", "--no-deref", "HEAD", commit)
    git(*inside, "read-tree", "HEAD")
    git(*inside, "config", "remote.origin.url", ".")
    git(*inside, "config", "core.autocrlf", "false")
    git(*inside, "config", "fetch.recurseSubmodules", "false")
    git(*inside, "update-ref", "refs/complete", commit)
