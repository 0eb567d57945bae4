"""The sample, or a mock for torch-xpu-ops: git repositories made from the directories in sample/."""

from dataclasses import replace

from xpubuild.engine.stage import Attempt
from xpubuild.environment.runner import Runner
from xpubuild.source.kinds import git as git_kind
from xpubuild.source.kinds.base import Listed, Pinner, SourceKind
from xpubuild.vcs.builtin import builtin_digest, builtin_repository
from xpubuild.workdir.pins import Pin


class Kind(SourceKind):
    @property
    def name(self) -> str:
        return "sample"

    def pin(self, pinner: Pinner) -> Pin:
        return Pin(identity=f"{builtin_digest(self.origin.location)} {self.origin.ref}".strip())

    def describe(self, runner: Runner, directory: str) -> str:
        return f"write the {self.name} and its submodules to {directory}"

    def list_files(self, runner: Runner, attempt: Attempt, pin: Pin) -> Listed:
        repository = builtin_repository(runner.build.layout.cache, self.origin.location)
        return git_kind.Kind(replace(self.origin, location=str(repository))).list_files(runner, attempt, pin)
