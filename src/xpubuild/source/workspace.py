"""The tree that is built: the workdir's copy of the source, or with --develop the user's own checkout."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import ClassVar, NamedTuple

from xpubuild.config.layout import Layout
from xpubuild.engine.stage import Attempt, Step
from xpubuild.environment.build import Build
from xpubuild.environment.runner import Runner
from xpubuild.source.build_tree import BuildTree
from xpubuild.source.kinds.base import Listed
from xpubuild.source.ops_codegen import lend_templates
from xpubuild.vcs.tree import Listing

Run = Callable[[Attempt], object]


class Deletion(NamedTuple):
    description: str
    run: Callable[[], object]


class Workspace(ABC):
    # The repositories whose commit, apart from their files, is no reason to run CMake again.
    commits_that_cmake_ignores: ClassVar[tuple[str, ...]]

    def __init__(self, layout: Layout) -> None:
        self.layout = layout

    # For the source and patch stages.

    @abstractmethod
    def describe_source(self, runner: Runner) -> str:
        """For the plan."""

    @abstractmethod
    def list_source(self, runner: Runner, attempt: Attempt) -> Listed: ...

    @abstractmethod
    def list_ops(self, runner: Runner, attempt: Attempt, source: Listing) -> Listed: ...

    @abstractmethod
    def write_source(self, build: Build, attempt: Attempt, source: Listed, clones: Listing) -> None:
        """`clones` are files that would spare the build a clone of its own. Any that it takes join `source`."""

    @abstractmethod
    def write_patched(self, build: Build, attempt: Attempt, files: Listing) -> None: ...

    def why_source_is_dirty(self, build: Build) -> str:
        return ""

    def edits(self) -> dict[str, str]:
        """Changes to the tree that are no part of the build's inputs, with each file's version."""
        return {}

    def edits_in_the_way(self, build: Build) -> list[str]:
        """Those for which the build stops."""
        return []

    def refuse_edits(self, build: Build) -> None:  # noqa: B027
        """Only for the workdir's holder."""

    def files_to_rewrite(self, files: Listing) -> Collection[str]:
        """Those of `files` that the build itself rewrites, and that differ from what it first rewrote."""
        return ()

    # For the commands that build in it.

    def building(self, build: Build, step: Step) -> Step:
        """For a command that may run CMake or ninja: what it compiles must be what the build records."""

        def run(attempt: Attempt) -> None:
            lend_templates(self.layout, build.release.ops_codegen)
            step.run(attempt)

        return step.with_action(lambda attempt: self._run_watched(build, run, attempt))

    @abstractmethod
    def _run_watched(self, build: Build, run: Run, attempt: Attempt) -> None: ...

    def configuring(self, build: Build, step: Step) -> Step:
        return self.building(build, step)

    def generating(self, build: Build, step: Step) -> Step:
        """For a command whose job is to write into the source."""
        return step

    def prepare_for_configure(self, build: Build, attempt: Attempt) -> None:
        reason = BuildTree(self.layout).why_unusable(build)
        if owner := self.other_owner():
            reason = f"it holds the build of {owner}"
        if reason:
            attempt.note(f"Starting the build tree afresh: {reason}.")
            self.wipe()
        BuildTree(self.layout).prepare_for_configure(build)

    def other_owner(self) -> Path | None:
        """The workdir whose build the tree holds, unless it is this one."""
        return None

    def lock(self) -> AbstractContextManager[object]:
        """Keeps out whoever the workdir's own lock does not."""
        return nullcontext()

    # For `clean`.

    @abstractmethod
    def wipe(self) -> None:
        """Deletes the build tree, and what builds put into the source."""

    def wiping(self) -> list[Deletion]:
        if not self.layout.build.exists():
            return []
        return [Deletion(f"delete {self.layout.build}, and what was installed from it", self.wipe)]
