"""What all the stages of a PyTorch build have in common."""

from pathlib import Path
from typing import ClassVar

from xpubuild.config.layout import Layout
from xpubuild.config.options import Options
from xpubuild.engine.stage import Stage
from xpubuild.environment.runner import Runner
from xpubuild.source.workspace import Deletion
from xpubuild.source.workspaces import workspace_of

# Where users call an input or a read otherwise than by its identifier.
_LABELS = {
    "patch.build_files": "the build files",
    "patch.compiled": "the source",
    "patch.compiled_outside_ops": "the source",
    "patch.code": "the source",
    "checkout": "the source's directory",
    "edits": "uncommitted edits",
    "level_zero_headers": "Level Zero headers",
    "onednn": "oneDNN",
    "ops": "xpu-ops",
    "ops_checkout": "the directory of xpu-ops",
    "ops_edits": "xpu-ops edits",
    "own_recipe": "your recipe",
}
# For the identifiers that end in a name of the user's or of a recipe's.
_PREFIXES = {"variable": "", "file": "the file in ", "library": ""}


class BuildStage(Stage):
    # What it makes in the workdir, which `clean --all` deletes, and each build rids of half-written files.
    directories: ClassVar[tuple[str, ...]] = ()

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.build = runner.build
        self.spec = self.build.spec
        self.options = self.build.options
        self.layout = self.build.layout
        self.release = self.build.release
        self.workspace = workspace_of(self.layout)

    @classmethod
    def is_wanted(cls, options: Options) -> bool:
        return True

    @classmethod
    def when_forgotten(cls, layout: Layout) -> list[Deletion]:
        """What `clean` deletes along with this stage's checkpoint."""
        return []

    def label(self, identifier: str) -> str:
        prefix, is_prefixed, name = identifier.partition(":")
        if is_prefixed:
            return _PREFIXES[prefix] + name
        return _LABELS.get(identifier) or super().label(identifier)

    @property
    def directory(self) -> Path:
        return self.layout.workdir / self.directories[0]


class StageInEnvironment(BuildStage):
    """A stage after `env`, whose commands run in the environment that `env` set up."""

    def begin(self) -> None:
        self.runner.write_environment_once()


def if_so(condition: object, text: str) -> str:
    """An input that is empty unless `condition` holds."""
    return text if condition else ""
