"""What all the stages of a PyTorch build have in common."""

from collections.abc import Callable
from pathlib import Path
from typing import ClassVar, NamedTuple

from xpubuild.buildenv.runner import Runner
from xpubuild.engine.stage import Stage
from xpubuild.spec.options import Options
from xpubuild.spec.places import Layout


class Deletion(NamedTuple):
    description: str
    run: Callable[[], None]


class BuildStage(Stage):
    # What it makes in the workdir, which `clean --all` deletes.
    folders: ClassVar[tuple[str, ...]] = ()

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.build = runner.build
        self.spec = self.build.spec
        self.options = self.build.options
        self.layout = self.build.layout
        self.release = self.build.release

    @classmethod
    def is_wanted(cls, options: Options) -> bool:
        return True

    @classmethod
    def when_forgotten(cls, layout: Layout) -> list[Deletion]:
        """What `clean` deletes along with this stage's checkpoint."""
        return []

    @property
    def folder(self) -> Path:
        return self.layout.workdir / self.folders[0]


class StageInEnvironment(BuildStage):
    """A stage after `env`, whose commands run in the environment that `env` set up."""

    def begin(self) -> None:
        self.runner.write_environment_once()


def if_so(condition: object, text: str) -> str:
    """An input that is empty unless `condition` holds."""
    return text if condition else ""


def present(inputs: dict[str, str]) -> dict[str, str]:
    """For an input that earlier releases lacked: even an empty one would make `nightly` build its cells again."""
    return {name: value for name, value in inputs.items() if value}
