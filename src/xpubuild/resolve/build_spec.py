"""One frozen description of a build."""

from dataclasses import dataclass
from pathlib import Path

from xpubuild.config import recipes
from xpubuild.config.layout import Layout
from xpubuild.config.options import Options
from xpubuild.config.places import OPS_DIRECTORY
from xpubuild.config.schema import Backend, Distro, Release, SourcePackage, Stream
from xpubuild.errors import UsageError
from xpubuild.resolve.arch import Target
from xpubuild.resolve.extra_libraries import ExtraLibrary, available_libraries
from xpubuild.resolve.features import Feature
from xpubuild.resolve.gpu_names import gpu_by_target
from xpubuild.resolve.source import Origin
from xpubuild.resolve.toolchain import DPCLANG, Toolchain
from xpubuild.resolve.variables import Variables

# In a recipe's `pip_runtime`: the packages that every build needs, whatever its features.
SYCL_RUNTIME = "sycl"
MOCK_OPS_NOTICE = "This build has a mock's operators in place of torch-xpu-ops: only a few operators run on the GPU."


@dataclass(frozen=True)
class BuildSpec:
    options: Options
    distro: Distro
    release: Release
    layout: Layout
    source: Origin
    backend: Backend
    base_version: str
    host_fits: bool
    is_a_guess: bool = False  # of the release, until the source is fetched
    warnings: tuple[str, ...] = ()
    variables: Variables = Variables({}, {}, ())  # noqa: RUF009  (it is frozen)
    # A CPU build has none of these.
    toolchain: Toolchain | None = None
    ops: Origin | None = None  # None also means the pin in the source
    onednn: Origin | None = None  # and here the source's own
    stream: Stream | None = None
    pti: bool = False
    targets: tuple[Target, ...] = ()
    features: tuple[Feature, ...] = ()

    @property
    def windows(self) -> bool:
        return self.distro.platform == "windows"

    @property
    def sandboxed(self) -> bool:
        return self.options.sandboxed

    @property
    def on_host(self) -> bool:
        """Whether the build's system is this host's own, so that it can be asked what is installed."""
        return self.host_fits and not self.sandboxed

    @property
    def can_run_here(self) -> bool:
        return self.host_fits or self.sandboxed

    @property
    def own_recipe(self) -> str:
        return recipes.own_part(self.options.torch)

    @property
    def arch(self) -> list[str]:
        return [target.name for target in self.targets]

    @property
    def arch_list(self) -> str:
        return ",".join(self.arch) or "none"

    @property
    def built_features(self) -> list[Feature]:
        return [feature for feature in self.features if feature.built]

    @property
    def extra_libraries(self) -> list[ExtraLibrary]:
        """The libraries that xpubuild adds to the toolchain for this build's features."""
        available = available_libraries(self.release, self.toolchain, self.options.variables)
        built = {feature.name for feature in self.built_features}
        return [library for library in available if library.feature in built]

    @property
    def ocloc_targets(self) -> list[Target]:
        """All that ocloc must compile for: a feature may have targets of its own."""
        targets = {target.name: target for target in self.targets}
        for feature in self.built_features:
            for name in feature.recipe.targets:
                targets.setdefault(name, Target(name))
        return list(targets.values())

    @property
    def without_aot(self) -> str:
        """The flags with which this build would need no ocloc."""
        ways_out = [feature.recipe.way_out for feature in self.built_features if feature.recipe.targets]
        return " ".join(["--arch none", *ways_out])

    @property
    def pip_runtime(self) -> list[str]:
        """The packages of Intel's that the wheel is to require."""
        if not self.options.pip_runtime:
            return []
        parts = {SYCL_RUNTIME, *(feature.name for feature in self.built_features)}
        groups = [packages for part, packages in self.release.pip_runtime.items() if part in parts]
        return sorted({package for packages in groups for package in packages})

    @property
    def strips_aot(self) -> bool:
        """Whether our wrapper must take the AOT flags out, because the release cannot be told to."""
        return not self.targets and not self.release.knows_arch_none

    @property
    def strips_fp64_emulation(self) -> bool:
        """Whether our wrapper takes out what only GPUs without fp64 need, as torch-xpu-ops itself does from 2.10 on."""
        return self.is_quick and all(gpu and gpu.fp64 for gpu in map(gpu_by_target, self.arch))

    @property
    def has_debug_information(self) -> bool:
        return self.options.profile in ("debug", "profile")

    @property
    def debug_files(self) -> list[str]:
        """By their names in the source."""
        return [_name_in_source(Path(file), self.layout) for file in self.options.debug_file]

    @property
    def is_quick(self) -> bool:
        """Whether our wrapper leaves out of each kernel what a first try does not need."""
        return self.options.profile == "quick" and self.toolchain is not None and not self.windows

    @property
    def emulates(self) -> bool:
        """Whether tests and shells get the emulated device. A CPU build has no use for one."""
        return bool(self.options.emulate) and self.toolchain is not None

    @property
    def toolchain_name(self) -> str:
        if self.toolchain is None:
            return ""
        return self.toolchain.title

    @property
    def newest_msvc(self) -> str:
        """The newest toolset that the SYCL compiler accepts. Empty if there is no limit."""
        if self.toolchain is None:
            return ""
        return self.toolchain.recipe.newest_msvc

    @property
    def toolchain_scripts(self) -> list[Path]:
        if self.toolchain is None:
            return []
        if self.pti and self.toolchain.pti_script:
            return [*self.toolchain.scripts, self.toolchain.pti_script]
        return list(self.toolchain.scripts)

    @property
    def pti_prefix(self) -> Path | None:
        """Where PTI is, if this build uses one that no script of Intel's sets up."""
        if self.pti and self.toolchain:
            return self.toolchain.pti_prefix
        return None

    @property
    def source_package(self) -> SourcePackage | None:
        """The distro's package of PyTorch, if that is what is built."""
        if self.source.kind == "distro":
            return self.distro.source_package
        return None

    @property
    def notices(self) -> list[str]:
        """What whoever gets the wheel must know about it."""
        if self.has_mock_ops:
            return [MOCK_OPS_NOTICE]
        return []

    @property
    def has_mock_ops(self) -> bool:
        return self.ops is not None and self.ops.kind == "builtin" and not self.release.overlay

    @property
    def conditions(self) -> set[str]:
        """Those under which the recipe's `when` tables apply."""
        holding = {
            "pti": self.pti,
            "no-pti": not self.pti,
            "mkl": bool(self.release.mkl),
            "stripped": not (self.has_debug_information or self.options.develop),
            "develop": self.options.develop,
            "portable": self.options.portable,
            "distro-source": self.source_package is not None,
            "stand-in-ops": self.has_mock_ops,
            "dpclang": self.toolchain is not None and self.toolchain.compiler == DPCLANG,
        }
        names = {name for name, holds in holding.items() if holds}
        return names | {"always", self.distro.platform, self.options.device, self.options.profile}


def _name_in_source(file: Path, layout: Layout) -> str:
    if not (file.is_file() and file.suffix in (".c", ".cc", ".cpp", ".cxx")):
        raise UsageError(
            f"--debug-file {file} is no C or C++ source file.", "For a header, name a file that includes it."
        )
    for tree, top in ((layout.ops_checkout, OPS_DIRECTORY), (layout.source, "")):
        if tree and file.resolve().is_relative_to(tree.resolve()):
            return Path(top, file.resolve().relative_to(tree.resolve())).as_posix()
    raise UsageError(f"--debug-file {file} is outside the checkouts that are built.", "Give a file in one of them.")
