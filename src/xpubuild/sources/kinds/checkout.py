"""A user's git checkout as it stands, uncommitted edits included."""

from pathlib import Path

from xpubuild.buildenv.runner import Runner
from xpubuild.engine.stage import Attempt
from xpubuild.formats.pins import Pin
from xpubuild.host import tree
from xpubuild.host.checkout import origin_of, read_checkout
from xpubuild.host.git import git
from xpubuild.sources.fetching import GitRepository
from xpubuild.sources.kinds import git as git_kind
from xpubuild.sources.kinds.base import Listed
from xpubuild.sources.listing import with_edits
from xpubuild.sources.pinning import Pinner
from xpubuild.sources.recognising import facts_of_folder


class Kind(git_kind.Kind):
    is_a_ref = False

    @property
    def work_tree(self) -> Path:
        return Path(self.origin.location)

    def pin(self, pinner: Pinner) -> Pin:
        checkout = read_checkout(self.work_tree)
        pinner.warnings.extend(checkout.warnings)
        facts = facts_of_folder(self.work_tree)
        return Pin(identity=checkout.commits[""], commits=checkout.commits, edits=checkout.edits, facts=facts)

    def describe(self, runner: Runner, folder: str) -> str:
        if runner.build.options.develop:
            return f"fetch the submodules that {folder} lacks"
        return f"copy {self.origin.location}, with its uncommitted edits, to {folder}"

    def list_files(self, runner: Runner, attempt: Attempt, pin: Pin) -> Listed:
        if not runner.build.options.develop:
            return super().list_files(runner, attempt, pin)
        self._fetch_absent_submodules(runner)
        listed = self._list_in_place()
        listed.files = with_edits(runner.build.layout, listed.files, pin)
        return listed

    def _fetch_absent_submodules(self, runner: Runner) -> None:
        """Only those that are absent: one at another commit is the user's doing."""
        states = git("-C", self.work_tree, "submodule", "status").output.decode(errors="replace").splitlines()
        absent = [line.split(" ", 1)[1] for line in states if line.startswith("-")]
        if not absent:
            return
        settings = ["-c", "protocol.file.allow=always"]
        for prefix, replacement in runner.build.options.mirrors.items():
            settings += ["-c", f"url.{replacement}.insteadOf={prefix}"]
        git(*settings, "-C", self.work_tree, "submodule", "update", "--init", "--recursive", "--jobs=8", "--", *absent)

    def _list_in_place(self) -> Listed:
        listed = Listed({})
        for path, commit in read_checkout(self.work_tree, everything=True).commits.items():
            folder = self.work_tree / path
            listed.files |= tree.moved_to(path, tree.list_commit(folder / ".git", commit))
            listed.repositories.append(GitRepository(path, origin_of(folder), commit))
        return listed
