"""Saves the user's own work in the workdir's source before anything overwrites or deletes it."""

import itertools
import shutil
from collections.abc import Collection
from pathlib import Path

from xpubuild.config.layout import Layout
from xpubuild.config.places import OPS_DIRECTORY
from xpubuild.files import remove, write_atomically
from xpubuild.vcs.git import WITHOUT_USER_SETTINGS, git, try_git
from xpubuild.vcs.tree import Listing, entry_of, write_files
from xpubuild.vcs.working_clone import has_own_commits


def unused_place(layout: Layout, stem: str, suffix: str = "") -> Path:
    """Logs are numbered anew after `clean --all`, so their names alone would meet an older copy."""
    names = itertools.chain([stem], (f"{stem}.{number}" for number in itertools.count(2)))
    return next(path for name in names if not (path := layout.backups / f"{name}{suffix}").exists())


def save_files(layout: Layout, names: Collection[str], label: str) -> Path:
    directory = unused_place(layout, label)
    write_files(directory, {name: entry_of(layout.source / name) for name in names})
    return directory


def repositories_with_own_commits(layout: Layout) -> list[str]:
    return [path for path in ("", OPS_DIRECTORY) if has_own_commits(layout.source / path)]


def save_repository(layout: Layout, path: str, label: str) -> Path:
    directory = unused_place(layout, f"{label}-{Path('pytorch', path).name}")
    directory.mkdir(parents=True)
    shutil.move(layout.source / path / ".git", directory / ".git")
    return directory


def save_as_patch(layout: Layout, before: Listing, after: Listing, names: Collection[str]) -> Path:
    """Only for the workdir's holder."""
    directory = layout.scratch / "edits"
    remove(directory)
    git("init", "--quiet", "--bare", "--template=", directory / "git", env=WITHOUT_USER_SETTINGS)
    trees = [
        _stored_tree(directory, {name: files[name] for name in names if name in files}) for files in (before, after)
    ]
    content = git("--git-dir", directory / "git", "diff", "--binary", *trees, env=WITHOUT_USER_SETTINGS).output
    remove(directory)
    # The same edits are refused again and again, and need only one file.
    for earlier in layout.backups.glob("edits*.patch"):
        if earlier.read_bytes() == content:
            return earlier
    patch = unused_place(layout, "edits", ".patch")
    write_atomically(patch, content)
    return patch


def _stored_tree(directory: Path, files: Listing) -> str:
    work_tree = directory / "files"
    work_tree.mkdir()
    write_files(work_tree, files)
    where = ("-C", work_tree, "--git-dir", directory / "git", "--work-tree", work_tree)
    git(*where, "add", "--all", "--force", env=WITHOUT_USER_SETTINGS)
    shutil.rmtree(work_tree)
    return try_git("--git-dir", directory / "git", "write-tree", env=WITHOUT_USER_SETTINGS).text
