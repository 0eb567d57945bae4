"""A user's git checkout as it stands, uncommitted edits included."""

from pathlib import Path

from xpubuild.environment.runner import Runner
from xpubuild.source.kinds import git as git_kind
from xpubuild.source.kinds.base import Pinner
from xpubuild.source.recognising import facts_of_directory
from xpubuild.vcs.checkout import read_checkout
from xpubuild.workdir.pins import Pin


class Kind(git_kind.Kind):
    is_a_ref = False

    @property
    def work_tree(self) -> Path:
        return Path(self.origin.location)

    def pin(self, pinner: Pinner) -> Pin:
        checkout = read_checkout(self.work_tree)
        pinner.warnings.extend(checkout.warnings)
        facts = facts_of_directory(self.work_tree)
        return Pin(identity=checkout.commits[""], commits=checkout.commits, edits=checkout.edits, facts=facts)

    def describe(self, runner: Runner, directory: str) -> str:
        return f"copy {self.origin.location}, with its uncommitted edits, to {directory}"
