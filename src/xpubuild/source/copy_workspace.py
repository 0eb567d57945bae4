"""Without --develop, the workdir has a copy of the source.

An edit there is part of no wheel's id, so it has one fate: it is saved as a patch, and the build stops.
"""

import contextlib
from collections.abc import Collection, Iterator
from pathlib import Path

from xpubuild.config.layout import Layout
from xpubuild.config.places import OPS_DIRECTORY, OPS_PIN
from xpubuild.config.user_options import UserOptions
from xpubuild.engine.stage import Attempt, Step
from xpubuild.environment.build import Build
from xpubuild.environment.runner import Runner, shown
from xpubuild.errors import UsageError, XpubuildError
from xpubuild.files import remove
from xpubuild.source.backups import repositories_with_own_commits, save_as_patch, save_files, save_repository
from xpubuild.source.build_tree import BuildTree
from xpubuild.source.kinds.base import Listed, source_kind
from xpubuild.source.listing import load_listing, stored_entry
from xpubuild.source.ops import list_ops
from xpubuild.source.source_copy import DELETED, SourceCopy
from xpubuild.source.workspace import Deletion, Run, Workspace
from xpubuild.vcs.tree import PLAIN, Listing, list_directory, write_files
from xpubuild.vcs.working_clone import point_at
from xpubuild.wording import some_of
from xpubuild.workdir.saved import load_saved

# A patch names each file's new content by at least so many digits of git's name for it.
_BLOB_DIGITS = 7


class EditedCopy(UsageError):
    """The build stops for it with code 2, even if it is found during a stage."""


class CopyWorkspace(Workspace):
    commits_that_cmake_ignores = (OPS_DIRECTORY,)

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self._copy = SourceCopy(layout)

    def describe_source(self, runner: Runner) -> str:
        return source_kind(runner.build.spec.source).describe(runner, self.layout.text(self.layout.source))

    def list_source(self, runner: Runner, attempt: Attempt) -> Listed:
        return source_kind(runner.build.spec.source).list_files(runner, attempt, runner.build.resolved.source)

    def list_ops(self, runner: Runner, attempt: Attempt, source: Listing) -> Listed:
        return list_ops(runner, attempt, source)

    def write_source(self, build: Build, attempt: Attempt, source: Listed, clones: Listing) -> None:
        source.files |= clones
        commits = {path: commit for path, _, commit in source.repositories}
        if build.spec.toolchain:
            # Configure checks out what this file names, which would undo any other choice.
            source.files[OPS_PIN] = stored_entry(self.layout, PLAIN, f"{commits[OPS_DIRECTORY]}\n".encode())
        self._copy.write(attempt, source.files, keep=self._still_patched(source.files))
        self._write_repositories(build, attempt, source.repositories)
        if "" not in commits:
            remove(self.layout.source / ".git")

    def _still_patched(self, files: Listing) -> set[str]:
        """Patched files whose original is unchanged. Left alone, they will need no recompiling."""
        try:
            originals, patched = load_listing(self.layout, "source"), load_listing(self.layout, "patch")
        except XpubuildError:
            return set()
        changed_by_patches = {name for name, entry in patched.items() if entry != originals.get(name)}
        unchanged = {name for name in changed_by_patches if originals.get(name) == files.get(name)}
        return unchanged & self._copy.index.written_names()

    def write_patched(self, build: Build, attempt: Attempt, files: Listing) -> None:
        self._copy.write(attempt, files, drop=self._copy.new_code())
        self._write_repositories(build, attempt, build.results.source().repositories)

    def _write_repositories(
        self, build: Build, attempt: Attempt, repositories: Collection[tuple[str, str, str]]
    ) -> None:
        """PyTorch's build asks git about the top directory and about the ops, and about no submodule."""
        for path in repositories_with_own_commits(self.layout):
            directory = save_repository(self.layout, path, attempt.log_path.stem)
            attempt.note(f"The commits that were made in {self.layout.source / path} are now in {directory}.")
        for path, url, commit in repositories:
            if path in ("", OPS_DIRECTORY):
                point_at(self.layout.source / path, build.fetcher.git().path(url), commit)

    def edits(self) -> dict[str, str]:
        # After a kill, only running the command again tells the build's own work from the user's.
        return {} if self._copy.untracked.was_killed else self._copy.changes()

    def edits_in_the_way(self, build: Build) -> list[str]:
        if build.options.redo in ("source", "patch"):
            return []
        patches = b"".join(patch.content for patch in build.resolved.patches)
        edits = self.edits().items()
        return [name for name, version in edits if version != DELETED and not _is_made_by(patches, version)]

    def refuse_edits(self, build: Build) -> None:
        if self.edits_in_the_way(build):
            self._refuse(self.edits())

    def _refuse(self, changes: dict[str, str]) -> None:
        """A file that was only deleted is simply written again."""
        if all(version == DELETED for version in changes.values()):
            return
        layout = self.layout
        patch = save_as_patch(layout, load_listing(layout, "patch"), self._copy.files_as_they_are(changes), changes)
        flags = UserOptions(patch=(*load_saved(layout.workdir).given_choices().options.patch, str(patch))).as_flags()
        command = shown(layout, ["xpubuild", "build", "--workdir", layout.workdir, *flags])
        raise EditedCopy(
            f"{some_of(changes)} changed in {layout.source}, and a wheel's id would not show that. "
            f"No wheel was made. The changes are now also in {patch}.",
            f"To build them, run `{command}`. To build without them, add --redo patch.",
        )

    def files_to_rewrite(self, files: Listing) -> Collection[str]:
        return self._copy.rewritten_and_changed(files)

    def generating(self, build: Build, step: Step) -> Step:
        def run(attempt: Attempt) -> None:
            with self._without_edits(attempt), self._copy.untracked.recording():
                try:
                    step.run(attempt)
                finally:
                    self._copy.record_as_generated(self._copy.index.changed_files() | self._copy.changes())

        return step.with_action(run)

    def _run_watched(self, build: Build, run: Run, attempt: Attempt) -> None:
        """Both the user and PyTorch's build may write to the source's files. Only the build does the same twice."""
        with self._without_edits(attempt):
            build_tree = self._run_once(build, run, attempt)
            first = self._copy.changes()
            if written := {*first, *build_tree.written_since()}:
                attempt.write(f"# {some_of(written)} changed during this step, so it runs once more")
                with self._set_aside(attempt, first):
                    build_tree = self._run_once(build, run, attempt)
                    self._keep_what_came_again(attempt, first)
                self._refuse(self._copy.changes())
                if more := set(build_tree.written_since()) - written:
                    message = f"{some_of(more)} in {self.layout.source} changed during the build."
                    raise XpubuildError(message, "Run the same command again.")
            build_tree.mark_clean()

    def _run_once(self, build: Build, run: Run, attempt: Attempt) -> BuildTree:
        build_tree = BuildTree(self.layout)
        build_tree.begin_command(build)
        with self._copy.untracked.recording():
            run(attempt)
        return build_tree

    def _keep_what_came_again(self, attempt: Attempt, first: dict[str, str]) -> None:
        again = dict(self._copy.changes().items() & first.items())
        self._copy.record_as_generated(again)
        if again:
            attempt.note(f"The build itself writes {some_of(again)}, which is not taken for an edit.")

    @contextlib.contextmanager
    def _without_edits(self, attempt: Attempt) -> Iterator[None]:
        changes = self._copy.changes()
        if not self._copy.untracked.was_killed:
            self._refuse(changes)
        with self._set_aside(attempt, changes):
            yield
        if changes:
            self._refuse(self._copy.changes())

    @contextlib.contextmanager
    def _set_aside(self, attempt: Attempt, changes: dict[str, str]) -> Iterator[None]:
        """Undoes the changes for the block. Those to files that the build does not write meanwhile are put back."""
        if not changes:
            yield
            return
        listing = load_listing(self.layout, "patch")
        backup = self._copy.write(attempt, listing, keep=listing.keys() - changes.keys(), drop=changes)
        try:
            yield
        finally:
            if backup:
                self._put_back(backup)

    def _put_back(self, backup: Path) -> None:
        saved = list_directory(backup)
        taken = self._copy.changes().keys() | self._copy.generated_names()
        write_files(self.layout.source, {name: entry for name, entry in saved.items() if name not in taken})

    def prepare_for_configure(self, build: Build, attempt: Attempt) -> None:
        super().prepare_for_configure(build, attempt)
        self._copy.restore_rewritten(load_listing(self.layout, "patch"))

    def wipe(self) -> None:
        self._copy.untracked.clear_generated()
        remove(self.layout.build)

    def wiping(self) -> list[Deletion]:
        if self.layout.source.is_symlink():
            return []
        deletions = super().wiping()
        if deletions and (unsure := self._copy.untracked.may_be_either()):
            moving = f"move {some_of(unsure)}, which came during a build, to {self.layout.backups}"
            return [Deletion(f"{deletions[0].description}; {moving}", self.wipe)]
        return deletions

    def saving_users_work(self) -> list[Deletion]:
        """Before the whole copy is deleted."""
        if not (self._users_files() or repositories_with_own_commits(self.layout)):
            return []
        return [Deletion(f"save your own work in {self.layout.source} to {self.layout.backups}", self._save_work)]

    def _users_files(self) -> set[str]:
        if self.layout.source.is_symlink() or not self._copy.index.written_names():
            return set()
        edited = {name for name, version in self._copy.edited_files().items() if version != DELETED}
        return edited | self._copy.untracked.may_be_the_users()

    def _save_work(self) -> None:
        names = self._users_files()
        if names:
            save_files(self.layout, names, "clean")
        for name in names:
            self._copy.index.delete(name)
        for path in repositories_with_own_commits(self.layout):
            save_repository(self.layout, path, "clean")


def _is_made_by(patches: bytes, version: str) -> bool:
    blob = version[len(PLAIN) :]
    return f"..{blob[:_BLOB_DIGITS]}".encode() in patches
