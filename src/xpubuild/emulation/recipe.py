"""What recipes/emulation.toml says."""

import functools

from xpubuild.spec.build_spec import BuildSpec
from xpubuild.spec.model import Data, Release
from xpubuild.spec.recipes import RECIPES, series_of
from xpubuild.spec.tables import read_table, typed


class EmulationRecipe(Data, frozen=True):
    tried: tuple[str, ...]
    runtime: tuple[str, ...]
    compiler: tuple[str, ...]
    variables: dict[str, str]


@functools.cache
def emulation_recipe() -> EmulationRecipe:
    return typed(read_table(RECIPES / "emulation.toml", "recipe"), EmulationRecipe, "emulation.toml")


def was_tried(release: Release) -> bool:
    """The sample has the same kernels for every release."""
    return release.overlay or series_of(release.version) in emulation_recipe().tried


def may_emulate(spec: BuildSpec) -> bool:
    """Whether a build uses the emulated device on a machine that has no GPU."""
    if spec.toolchain is None or spec.windows or spec.options.emulate is False:
        return False
    return spec.emulates or was_tried(spec.release)
