"""Turns paths in the tree that is compiled into those of the files that the user edits."""

import re
from pathlib import Path

from xpubuild.config.places import OPS_DIRECTORY
from xpubuild.environment.build import Build
from xpubuild.source.kinds.base import source_kind


class UserPaths:
    def __init__(self, build: Build) -> None:
        spec, layout = build.spec, build.layout
        checkout = source_kind(spec.source).work_tree or layout.source
        ops = layout.source / OPS_DIRECTORY
        if spec.ops:
            users_ops = source_kind(spec.ops).work_tree or ops
        else:
            users_ops = checkout / OPS_DIRECTORY if (checkout / OPS_DIRECTORY).is_dir() else ops
        # The inner directories come first.
        directories: dict[Path, Path] = {layout.build: layout.build, ops: users_ops, layout.source: checkout}
        self._directories = {built.as_posix(): users.as_posix() for built, users in directories.items()}
        self._pattern = re.compile(f"({'|'.join(map(re.escape, self._directories))})(?![\\w.-])")

    def within(self, text: str) -> str:
        return self._pattern.sub(lambda found: self._directories[found[1]], text)
