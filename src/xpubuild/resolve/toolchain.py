"""A SYCL toolchain: where it lives, how it gets into the environment, and whether it fits a release."""

from dataclasses import dataclass, field
from pathlib import Path

from xpubuild.config import recipes
from xpubuild.config.kinds import TOOLCHAIN_METHODS
from xpubuild.config.schema import Release, ToolchainRecipe
from xpubuild.errors import UsageError

# The method of a toolchain that the user installed.
DIRECTORY = "folder"
# The version of one whose directory does not tell it.
UNKNOWN_VERSION = "local"
ICPX, DPCLANG = "icpx", "dpclang++"


@dataclass(frozen=True)
class Toolchain:
    recipe: ToolchainRecipe
    method: str  # a key of TOOLCHAIN_METHODS, or DIRECTORY
    name: str
    version: str
    root: Path
    # Intel's own scripts. Only the first must exist: which components a product has varies.
    scripts: tuple[Path, ...] = ()
    pti_script: Path | None = None
    # For a bare prefix, which has no scripts.
    variables: dict[str, Path] = field(default_factory=dict)
    programs: Path | None = None
    build_libraries: Path | None = None
    run_libraries: Path | None = None
    pti_prefix: Path | None = None
    compiler: str = ICPX

    @property
    def proof(self) -> Path:
        """A file that shows that the compiler is installed."""
        if self.scripts:
            return self.choices(self.scripts[0])[0]
        return self.root / "bin" / self.compiler

    def choices(self, path: Path) -> list[Path]:
        """Toolkits share a root, where `latest` may be another one's. So this one's own versions come first."""
        component, *rest = path.relative_to(self.root).parts
        if rest[:1] != ["latest"]:
            return [path]
        versions = self.recipe.components.get(component, ())
        return [*(self.root.joinpath(component, version, *rest[1:]) for version in versions), path]

    @property
    def is_system_wide(self) -> bool:
        return self.method != DIRECTORY and TOOLCHAIN_METHODS[self.method].place == "system"

    @property
    def is_our_bare_prefix(self) -> bool:
        return self.method != DIRECTORY and TOOLCHAIN_METHODS[self.method].place == "bare"

    @property
    def title(self) -> str:
        if self.method == DIRECTORY:
            return f"{self.name} {self.version} ({self.root})"
        return f"{self.name} {self.version} ({self.method})"


def compiler_fits(version: str, release: Release) -> bool:
    from packaging.specifiers import SpecifierSet

    return version in SpecifierSet(release.compilers)


def is_possible(version: str, release: Release) -> bool:
    """Whether nothing is known to break with that compiler."""
    from packaging.specifiers import SpecifierSet

    return compiler_fits(version, release) or version in SpecifierSet(release.possible_compilers or "<0")


def judge_compiler(version: str, release: Release) -> str:
    """Raises for one that is known to break the build, and gives a warning for one that is only untested."""
    if compiler_fits(version, release):
        return ""
    right = recipes.toolchain(release.toolchain)
    if is_possible(version, release):
        return (
            f"DPC++ {version} is untested with PyTorch {release.version}, which is built with {right.version}. "
            "`probe` will try it."
        )
    fitting = [name for name in recipes.versions() if compiler_fits(version, recipes.release(name))]
    other = f"; or --torch {recipes.series_of(fitting[-1])}, which fits this one" if fitting else ""
    raise UsageError(
        f"DPC++ {version} does not fit PyTorch {release.version}, which needs {right.name} {right.version}.",
        f"Use --toolchain installer to install that one beside it{other}.",
    )
