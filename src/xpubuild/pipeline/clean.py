"""Forgets stages, and deletes what xpubuild made: by name, so that a user's own files stay."""

import contextlib
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from xpubuild.config.layout import Layout
from xpubuild.engine.checkpoints import Checkpoints
from xpubuild.files import remove, remove_partials
from xpubuild.pipeline.stages.sequence import STAGE_DIRECTORIES, STAGE_NAMES, STAGES
from xpubuild.source.copy_workspace import CopyWorkspace
from xpubuild.source.workspace import Deletion
from xpubuild.source.workspaces import workspace_of
from xpubuild.wheels.publishing import SIDE_FILES
from xpubuild.workdir import cache_directory, in_use, ownership
from xpubuild.workdir.saved import load_saved

# What belongs to no one stage.
_OTHER_DIRECTORIES = ("bisect", "cells", "nightly", "logs", "scratch")
# Users put files of their own into these, so only what has a name of ours is deleted there.
_OURS_IN = {
    "bisect": ("search.json", "*.lock.json", f"{ownership.MARKER}*"),
    "cells": ("*.json", "*.log", "*.toml", "*.txt"),
    "env": (
        *("env.sh", "env.bat", "env.ps1", "runtime.sh", "runtime.bat", "runtime.ps1", "include.cmake"),
        *("bin", "libraries", "wrappers", "statistics", "empty.git", "lock", "state"),
    ),
    "logs": tuple(f"{name}-[0-9]*.log" for name in STAGE_NAMES),
    "scratch": (
        *("apt", "cache-export", "configure", "dependencies", "edits", "install", "patch", "unpacked-wheel"),
        *("*-py3-none-any.whl", "tmp????????"),
    ),
    "verify": ("run", "suites", "venv"),
    "wheel": ("*.whl",),
}


class Cleaning(msgspec.Struct, frozen=True):
    workdir: Path
    cache: Path
    stage: str  # the first to forget; empty for the default
    everything: bool
    caches: bool

    def run(self, dry: bool) -> list[str]:
        """Says what it did, or with `dry` would do."""
        is_ours = ownership.is_ours(self.workdir)
        with contextlib.ExitStack() as held:
            self._keep_others_out(held, dry)
            deletions = self._deletions()
            if dry:
                return [deletion.description for deletion in deletions]
            for deletion in deletions:
                deletion.run()
        if self.everything and is_ours:
            self._give_up_workdir()
        return [deletion.description for deletion in deletions]

    def _keep_others_out(self, held: contextlib.ExitStack, dry: bool) -> None:
        ownership.refuse_held(self.workdir)
        ownership.refuse_held(self.workdir / "bisect")
        if self.caches:
            held.enter_context(in_use.used_by_nobody(self.cache))
        if self.everything:
            held.enter_context(in_use.used_by_nobody(self.workdir))
            for cell in self.workdir.glob("cells/*"):
                ownership.refuse_held(cell)
        if ownership.is_ours(self.workdir) and not dry:
            held.enter_context(ownership.lock_workdir(self.workdir))
            held.enter_context(workspace_of(self._layout()).lock())

    def _deletions(self) -> list[Deletion]:
        deletions = []
        if self.caches:
            cache_directory.refuse_foreign_cache(self.cache)
            deletions += _of_paths(self.cache / name for name in cache_directory.PARTS)
        if self.caches and not (self.stage or self.everything):
            return deletions
        ownership.refuse_foreign(self.workdir)
        if not ownership.is_ours(self.workdir):
            return deletions
        layout = self._layout()
        if not self.everything:
            return deletions + self._forgetting(layout)
        # Each cell of a nightly server is a workdir, which may hold someone's work too.
        for cell in filter(ownership.is_ours, sorted(self.workdir.glob("cells/*"))):
            cleaning = Cleaning(cell, self.cache, stage="", everything=True, caches=False)
            deletions.append(Deletion(f"clean {cell} likewise", partial(cleaning.run, dry=False)))
        return [*deletions, *_saving_users_work(layout), *self._forgetting(layout), *_all_that_we_made(layout)]

    def _layout(self) -> Layout:
        options = load_saved(self.workdir).effective_choices().options
        if options.develop:
            return Layout(self.workdir, self.cache, checkout=Path(options.source))
        return Layout(self.workdir, self.cache)

    def _forgetting(self, layout: Layout) -> list[Deletion]:
        first = 0
        if not self.everything:
            first = STAGE_NAMES.index(self.stage or "configure")
        checkpoints, deletions = Checkpoints(self.workdir), []
        # The last first, so that a kill midway leaves no stage done on top of a forgotten one.
        for name in reversed(STAGE_NAMES[first:]):
            if checkpoints.exists(name):
                deletions.append(Deletion(f"forget {name}", partial(checkpoints.forget, name)))
        for stage in STAGES[first:]:
            deletions += stage.when_forgotten(layout)
        return deletions

    def _give_up_workdir(self) -> None:
        left = list(self.workdir.iterdir())
        if not all(path.name.startswith((ownership.MARKER, ".gitignore")) for path in left):
            return
        for path in left:
            remove(path)
        _remove_if_empty(self.workdir)


def _saving_users_work(layout: Layout) -> list[Deletion]:
    # A workdir that now builds with --develop may still have a source of its own.
    return CopyWorkspace(replace(layout, checkout=None)).saving_users_work()


def _all_that_we_made(layout: Layout) -> list[Deletion]:
    names = STAGE_DIRECTORIES + _OTHER_DIRECTORIES
    whole = [layout.workdir / name for name in names if name not in _OURS_IN]
    deletions = _of_paths([*_published_files(layout.dist), *whole, layout.lock_file, layout.compile_commands])
    for directory in (layout.workdir / name for name in _OURS_IN):
        if directory.is_symlink():
            deletions += _of_paths([directory])
        elif directory.is_dir():
            deletions.append(Deletion(f"delete what xpubuild made in {directory}", partial(_remove_ours, directory)))
    deletions += _of_paths([layout.state])
    if layout.dist.is_dir():
        deletions.append(Deletion(f"delete {layout.dist}, if it is empty", partial(_remove_if_empty, layout.dist)))
    return deletions


def _remove_ours(directory: Path) -> None:
    remove_partials(directory)
    for pattern in _OURS_IN[directory.name]:
        for path in list(directory.glob(pattern)):
            remove(path)
    _remove_if_empty(directory)


def _published_files(dist: Path) -> list[Path]:
    if dist.is_symlink():
        return []
    files = []
    # Each wheel or zip of ours has a checksum beside it.
    for checksum in (*dist.glob("*.whl.sha256"), *dist.glob("libtorch-*.zip.sha256")):
        wheel = checksum.with_suffix("")
        files += [wheel, *(Path(f"{wheel}{suffix}") for suffix in SIDE_FILES)]
    return files


def _of_paths(paths: Iterable[Path]) -> list[Deletion]:
    return [Deletion(f"delete {path}", partial(remove, path)) for path in paths if path.is_symlink() or path.exists()]


def _remove_if_empty(directory: Path) -> None:
    # It may also be a link, a mount point, or someone's current directory.
    with contextlib.suppress(OSError):
        directory.rmdir()
