"""With --develop, the user's checkout is built in place. Nothing of theirs is written, and they may go on editing."""

import os
import re
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from xpubuild.config.places import OPS_DIRECTORY
from xpubuild.engine.stage import Attempt, Step
from xpubuild.environment.build import Build
from xpubuild.environment.runner import Runner
from xpubuild.errors import WorkdirBusy
from xpubuild.files import remove
from xpubuild.source.build_tree import BuildTree, is_foreign
from xpubuild.source.kinds.base import UNKNOWN, Listed
from xpubuild.source.listing import with_edits
from xpubuild.source.ops import pinned_ref, usual_address
from xpubuild.source.ops_clone import OpsClone
from xpubuild.source.ops_link import is_linked_as_asked, link_as_asked
from xpubuild.source.workspace import Deletion, Run, Workspace
from xpubuild.system import locks, process
from xpubuild.vcs import tree
from xpubuild.vcs.checkout import origin_of, read_checkout
from xpubuild.vcs.git import git, instead_of, try_git
from xpubuild.wording import some_of
from xpubuild.workdir.pins import Pin
from xpubuild.workdir.results import GitRepository


class CheckoutWorkspace(Workspace):
    # Later releases write their commit into a header. After each commit, that is not worth compiling everything.
    commits_that_cmake_ignores = ("", OPS_DIRECTORY)

    def describe_source(self, runner: Runner) -> str:
        return f"fetch the submodules that {self.layout.text(self.layout.source)} lacks"

    def list_source(self, runner: Runner, attempt: Attempt) -> Listed:
        return _list_in_place(runner.build, self.layout.source, runner.build.resolved.source)

    def list_ops(self, runner: Runner, attempt: Attempt, source: tree.Listing) -> Listed:
        build, clone = runner.build, OpsClone(self.layout.source)
        link_as_asked(self.layout, attempt)
        if build.resolved.ops is None:
            clone.move_to(pinned_ref(source), usual_address(build.spec), build.fetcher.git(attempt.note))
        return _list_in_place(build, self.layout.ops_checkout or clone.directory, build.resolved.ops or UNKNOWN)

    def write_source(self, build: Build, attempt: Attempt, source: Listed, clones: tree.Listing) -> None:
        """It is there already."""

    def write_patched(self, build: Build, attempt: Attempt, files: tree.Listing) -> None:
        """It takes no patches."""

    def why_source_is_dirty(self, build: Build) -> str:
        if not build.spec.toolchain:
            return ""
        if not is_linked_as_asked(self.layout):
            return f"{OPS_DIRECTORY} is another checkout of the ops"
        # Another workdir may have taken the clone to the pin of another branch.
        if build.resolved.ops is None and OpsClone(self.layout.source).head() != build.results.source().ops_commit:
            return "torch-xpu-ops has left the pin"
        return ""

    def _run_watched(self, build: Build, run: Run, attempt: Attempt) -> None:
        """After an edit meanwhile, the result is still the user's to use. It just does not count as up to date."""
        build_tree = BuildTree(self.layout)
        build_tree.begin_command(build)
        run(attempt)
        changed = build_tree.written_since() or self._changed_since_pinned(build)
        if not changed:
            build_tree.mark_clean()
            return
        attempt.mark_dirty(f"{some_of(changed)} changed while it ran")
        attempt.note(f"{some_of(changed)} changed during the build. Build again to be sure of what you have.")

    def _changed_since_pinned(self, build: Build) -> list[str]:
        changed = _differences(self.layout.source, build.resolved.source)
        if commit := build.results.source().ops_commit:
            pin = build.resolved.ops or Pin.at(commit)
            changed += _differences(self.layout.source / OPS_DIRECTORY, pin)
        return changed

    def configuring(self, build: Build, step: Step) -> Step:
        def run(attempt: Attempt) -> None:
            with OpsClone(self.layout.source).staying_where_it_is():
                step.run(attempt)

        return self.building(build, step.with_action(run) if build.spec.toolchain else step)

    def other_owner(self) -> Path | None:
        cache = self.layout.build / "CMakeCache.txt"
        if not cache.is_file():
            return None
        settings = cache.read_text("utf-8", "replace")
        include = re.search(r"(?m)^CMAKE_PROJECT_INCLUDE:\w+=(.+)/env/include\.cmake$", settings)
        if include is None or Path(include[1]).resolve() == self.layout.workdir.resolve():
            return None
        return Path(include[1])

    def lock(self) -> AbstractContextManager[object]:
        """Several workdirs may build in one checkout, which has only one build tree."""
        git_directory = try_git("-C", self.layout.source, "rev-parse", "--absolute-git-dir").text
        if not git_directory:
            return nullcontext()
        busy = WorkdirBusy(
            f"Another xpubuild is building in {self.layout.source}, which has only one build tree.",
            "Wait for it, or make a second checkout with `git worktree add`.",
        )
        # In git's own directory, where it is no edit and outlives the build tree.
        return locks.holding_or_raising(Path(git_directory, "xpubuild-builds-here"), lambda: busy)

    def wiping(self) -> list[Deletion]:
        return [] if is_foreign(self.layout) else super().wiping()

    def wipe(self) -> None:
        if not is_foreign(self.layout):
            BuildTree(self.layout).remove_installed()
            remove(self.layout.build)


def _list_in_place(build: Build, checkout: Path, pin: Pin) -> Listed:
    _fetch_absent_submodules(build, checkout)
    listed = Listed({})
    for path, commit in read_checkout(checkout, everything=True).commits.items():
        directory = checkout / path
        listed.files |= tree.moved_to(path, tree.list_commit(directory / ".git", commit))
        listed.repositories.append(GitRepository(path, origin_of(directory), commit))
    listed.files = with_edits(build.layout, listed.files, pin)
    return listed


def _fetch_absent_submodules(build: Build, checkout: Path) -> None:
    """Only those that are absent: one at another commit is the user's doing."""
    absent = _absent_submodules(checkout)
    if not absent:
        return
    settings = ["-c", "protocol.file.allow=always"]
    for name, value in instead_of(build.options.mirrors):
        settings += ["-c", f"{name}={value}"]
    env, fix = {}, "Check the network, or [mirrors]."
    if build.options.offline:
        env, fix = {"GIT_ALLOW_PROTOCOL": "file"}, "Drop --offline, or name a directory in [mirrors]."
    update = ("submodule", "update", "--init", "--recursive", "--jobs=8", "--", *absent)
    fetched = try_git(*settings, "-C", checkout, *update, env=env)
    process.must(fetched, f"Cannot fetch the submodules that {checkout} lacks", fix)


def _absent_submodules(checkout: Path) -> list[str]:
    """Not by `git submodule status`, which searches the history of each for a name."""
    if not (checkout / ".gitmodules").is_file():
        return []
    entries = git("-C", checkout, "ls-files", "--stage", "-z").output
    paths = map(os.fsdecode, re.findall(rb"(?:^|(?<=\0))160000 \w+ 0\t([^\0]+)", entries))
    return [path for path in paths if not (checkout / path / ".git").exists()]


def _differences(directory: Path, pin: Pin) -> list[str]:
    now = read_checkout(directory)
    edited = [name for name in now.edits | pin.edits if now.edits.get(name) != pin.edits.get(name)]
    moved = [path for path in now.commits | pin.commits if now.commits.get(path) != pin.commits.get(path)]
    return edited + [f"the commit of {path or directory.name}" for path in moved]
