"""Forgets stages, and deletes what xpubuild made: by name, so that a user's own files stay."""

import contextlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from xpubuild.engine.checkpoints import Checkpoints
from xpubuild.files import remove
from xpubuild.formats.lock import NAME
from xpubuild.sources.build_tree import wipe
from xpubuild.spec.flags import STAGES
from xpubuild.spec.places import Layout
from xpubuild.wheels.publishing import SIDE_FILES
from xpubuild.workdir import cache_folder
from xpubuild.workdir import ownership as workdir
from xpubuild.workdir.saved import recall

_WORKDIR_PARTS = (
    *("bisect", "cells", "nightly", "env", "logs", "probe", "pytorch", "root", "root.partial", "scratch"),
    *("source-packages", "unpacked", "venv", "verify", "wheel", NAME, "state"),
)
Deletion = tuple[str, Callable[[], None]]


def clean(folder: Path, cache: Path, stage: str, everything: bool, caches: bool, dry: bool) -> list[str]:
    """Says what it did, or with `dry` would do."""
    deletions: list[Deletion] = []
    if caches:
        cache_folder.refuse_foreign_cache(cache)
        deletions += _paths([cache / name for name in cache_folder.PARTS])
    touches_workdir = bool(stage or everything or not caches) and folder.exists()
    if touches_workdir:
        workdir.refuse_foreign(folder)
        if workdir.is_ours(folder):
            deletions += _workdir_deletions(folder, cache, stage or "configure", everything)
    held = workdir.is_ours(folder)
    if dry:
        workdir.refuse_held(folder)
        return [description for description, _ in deletions]
    with workdir.holding(folder) if held else contextlib.nullcontext():
        for _, delete in deletions:
            delete()
    if everything and held and all(path.name.startswith((workdir.MARKER, ".gitignore")) for path in folder.iterdir()):
        for path in folder.iterdir():
            remove(path)
        # It may be a link, a mount point, or someone's current folder.
        _remove_if_empty(folder)
    return [description for description, _ in deletions]


def _workdir_deletions(folder: Path, cache: Path, stage: str, everything: bool) -> list[Deletion]:
    choices, checkpoints = recall(folder).effective, Checkpoints(folder)
    layout = Layout(folder, cache, checkout=Path(choices["source"]) if choices.get("develop") else None)
    forgotten = STAGES if everything else STAGES[STAGES.index(stage) :]
    # The last first, so that a kill midway leaves no stage done on top of a forgotten one.
    deletions: list[Deletion] = [
        (f"forget {name}", partial(checkpoints.forget, name))
        for name in reversed(forgotten)
        if (layout.state / f"{name}.json").exists()
    ]
    is_link = layout.checkout is None and layout.source.is_symlink()
    if "configure" in forgotten and layout.build.exists() and not is_link:
        deletions.append((f"delete {layout.build}, and what was installed from it", partial(wipe, layout)))
    # Each companion has a checkpoint of its own in there.
    deletions += _paths([layout.companions])
    if everything:
        # Each wheel of ours has a checksum beside it.
        checksums = [] if layout.dist.is_symlink() else layout.dist.glob("*.whl.sha256")
        wheels = [path.with_suffix("") for path in checksums]
        deletions += _paths([Path(f"{wheel}{end}") for wheel in wheels for end in ("", *SIDE_FILES)])
        deletions += _paths([folder / name for name in _WORKDIR_PARTS])
        if layout.dist.is_dir():
            deletions.append((f"delete {layout.dist}, if it is empty", partial(_remove_if_empty, layout.dist)))
    return deletions


def _paths(paths: list[Path]) -> list[Deletion]:
    return [(f"delete {path}", partial(remove, path)) for path in paths if path.is_symlink() or path.exists()]


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
