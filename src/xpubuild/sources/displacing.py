"""Saves the user's own work in the workdir's source before anything overwrites or deletes it."""

import itertools
import shutil
from collections.abc import Collection
from pathlib import Path

from xpubuild.host.git import has_own_commits
from xpubuild.host.tree import entry_of, write_files
from xpubuild.spec.places import OPS_FOLDER, Layout


def unused_place(layout: Layout, stem: str, suffix: str = "") -> Path:
    """Logs are numbered anew after `clean --all`, so their names alone would meet an older copy."""
    names = itertools.chain([stem], (f"{stem}.{number}" for number in itertools.count(2)))
    return next(path for name in names if not (path := layout.displaced / f"{name}{suffix}").exists())


def save_files(layout: Layout, names: Collection[str], label: str) -> Path:
    folder = unused_place(layout, label)
    write_files(folder, {name: entry_of(layout.source / name) for name in names})
    return folder


def repositories_with_own_commits(layout: Layout) -> list[str]:
    return [path for path in ("", OPS_FOLDER) if has_own_commits(layout.source / path)]


def save_repository(layout: Layout, path: str, label: str) -> Path:
    folder = unused_place(layout, f"{label}-{Path('pytorch', path).name}")
    folder.mkdir(parents=True)
    shutil.move(layout.source / path / ".git", folder / ".git")
    return folder
