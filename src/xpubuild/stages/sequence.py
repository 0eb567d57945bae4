"""The stages of a build, in order."""

from xpubuild.buildenv.build import Build
from xpubuild.engine.stage import Stage
from xpubuild.stages.compile import Compile
from xpubuild.stages.configure import Configure
from xpubuild.stages.env import WriteEnvironment
from xpubuild.stages.patch import Patches
from xpubuild.stages.probe import Probe
from xpubuild.stages.python import MakeVenv
from xpubuild.stages.source import Source
from xpubuild.stages.system import System
from xpubuild.stages.toolchain import InstallToolchain
from xpubuild.stages.verify import Verify
from xpubuild.stages.wheel import Wheel


def stages_of(build: Build) -> list[Stage]:
    preparing = (System, Source, Patches, InstallToolchain, MakeVenv, WriteEnvironment, Probe)
    kinds = (*preparing, Configure, Compile, Wheel, Verify)
    stages: list[Stage] = [kind(build) for kind in kinds]
    if build.options.with_:
        from xpubuild.stages.companions import Companions

        stages.append(Companions(build))
    last = "compile" if build.options.target else build.options.until
    names = [stage.name for stage in stages]
    return stages[: names.index(last) + 1] if last in names else stages
