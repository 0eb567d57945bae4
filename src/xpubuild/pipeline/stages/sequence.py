"""The stages of a build, in order."""

from xpubuild.config.options import Options
from xpubuild.environment.build import Build
from xpubuild.environment.runner import Runner
from xpubuild.errors import UsageError, nearest
from xpubuild.pipeline.stages.base import BuildStage
from xpubuild.pipeline.stages.cache import FetchCache
from xpubuild.pipeline.stages.companions import Companions
from xpubuild.pipeline.stages.compile import Compile
from xpubuild.pipeline.stages.configure import Configure
from xpubuild.pipeline.stages.editable import InstallEditable, VerifyEditable
from xpubuild.pipeline.stages.env import WriteEnvironment
from xpubuild.pipeline.stages.install import Install
from xpubuild.pipeline.stages.patch import Patches
from xpubuild.pipeline.stages.probe import Probe
from xpubuild.pipeline.stages.python import MakeVenv
from xpubuild.pipeline.stages.source import Source
from xpubuild.pipeline.stages.system import System
from xpubuild.pipeline.stages.toolchain import InstallToolchain
from xpubuild.pipeline.stages.verify import VerifyWheel
from xpubuild.pipeline.stages.wheel import Wheel

STAGES: tuple[type[BuildStage], ...] = (
    System,
    Source,
    Patches,
    InstallToolchain,
    MakeVenv,
    WriteEnvironment,
    FetchCache,
    Probe,
    Configure,
    Compile,
    Wheel,
    VerifyWheel,
    Companions,
    Install,
)
_IN_PLACE: dict[type[BuildStage], type[BuildStage]] = {Wheel: InstallEditable, VerifyWheel: VerifyEditable}
STAGE_NAMES = tuple(stage.name for stage in STAGES)
STAGE_DIRECTORIES = tuple(name for stage in STAGES for name in stage.directories)
# When one of the earlier stages fails, that is the machine's or the network's doing.
STAGES_A_COMMIT_BREAKS = (Patches.name, Configure.name, Compile.name, Wheel.name)


def stage_named(text: str, flag: str) -> str:
    """A stage's name as a user typed it for `flag`. It may be empty."""
    name = text.lower()
    if name and name not in STAGE_NAMES:
        raise UsageError(f"{flag} cannot be `{text}`.", nearest(name, STAGE_NAMES))
    return name


def wanted_stages(options: Options) -> list[type[BuildStage]]:
    replacements = _IN_PLACE if options.develop else {}
    return [replacements.get(stage, stage) for stage in STAGES if stage.is_wanted(options)]


def stages_to_run(options: Options) -> list[type[BuildStage]]:
    """Up to the one that --until or --target stops at."""
    last = Compile.name if options.target else options.until
    reached = STAGE_NAMES[: STAGE_NAMES.index(last) + 1] if last in STAGE_NAMES else STAGE_NAMES
    return [stage for stage in wanted_stages(options) if stage.name in reached]


def stages_of(build: Build) -> list[BuildStage]:
    runner = Runner(build)
    return [stage(runner) for stage in stages_to_run(build.options)]
