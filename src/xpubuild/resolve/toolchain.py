"""Which SYCL toolchain a build uses, where it lives, and how it gets into the environment."""

from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec import structs

from xpubuild.config import recipes
from xpubuild.config.kinds import TOOLCHAIN_METHODS
from xpubuild.config.schema import Distro, Release, ToolchainRecipe
from xpubuild.errors import UsageError, nearest
from xpubuild.resolve.facts import HostFacts

# The method of a toolchain that the user installed.
DIRECTORY = "folder"


@dataclass(frozen=True)
class Toolchain:
    recipe: ToolchainRecipe
    method: str  # a key of TOOLCHAIN_METHODS, or DIR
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

    @property
    def proof(self) -> Path:
        """A file that shows that the compiler is installed."""
        if self.scripts:
            return self.choices(self.scripts[0])[0]
        return self.root / "bin" / "icpx"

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


def misfit(version: str, release: Release) -> tuple[str, str]:
    """The message and the fix for a compiler that does not fit the release."""
    right = recipes.toolchain(release.toolchain)
    return (
        f"DPC++ {version} does not fit PyTorch {release.version}, which needs {right.name} {right.version}.",
        "Use --toolchain installer to install that one beside it, or choose the release with --torch.",
    )


class ToolchainChooser:
    def __init__(self, distro: Distro, release: Release, host: HostFacts, cache: Path) -> None:
        self.distro, self.release, self.host = distro, release, host
        self.recipe = recipes.toolchain(release.toolchain)
        self.private_directory = cache / "toolchains"

    def choose(self, wanted: str, on_host: bool) -> Toolchain:
        """`wanted` is the value of --toolchain, which may be empty."""
        name = wanted or self.distro.toolchain
        if name not in TOOLCHAIN_METHODS:
            return self._in_directory(Path(name))
        method, on_windows = TOOLCHAIN_METHODS[name], self.distro.platform == "windows"
        if on_windows and not method.on_windows:
            raise UsageError(f"--toolchain {name} is for Linux.", "Use --toolchain installer, or a directory.")
        if not wanted and on_host:
            existing = self._existing_root()
            # In the distro's own prefix the recipe's method goes on, since it can add PTI.
            is_managed = existing == Path(self.distro.prefix) and method.place != "bare"
            if existing and not is_managed:
                return self._in_directory(existing)
        if method.place == "bare":
            return self._private_prefix(name)
        # On Windows, Intel's installers install for all users.
        if method.place == "system" or on_windows:
            return self._with_scripts(name, Path(self.distro.prefix))
        return self._with_scripts(name, self.private_directory / f"{self.recipe.name}-{self.recipe.version}" / "oneapi")

    def _existing_root(self) -> Path | None:
        for root in (Path(self.distro.prefix), self.host.home / "intel" / "oneapi"):
            proof = self._with_scripts(DIRECTORY, root).proof
            if self.host.exists(root / self.recipe.marker) and self.host.exists(proof):
                return root
        return None

    def _private_prefix(self, name: str) -> Toolchain:
        method, recipe = TOOLCHAIN_METHODS[name], self.recipe
        version, pti_version = method.versions(recipe)
        if not version or not compiler_fits(version, self.release):
            raise UsageError(
                f"{method.supplier} has no compiler for PyTorch {self.release.version}, "
                f"which needs {recipe.name} {recipe.version}.",
                "Use --toolchain installer.",
            )
        root = self.private_directory / f"dpcpp-{version}"
        toolchain = self._bare(name, version, root, root / "sycl-runtime")
        if not pti_version:
            return toolchain
        return replace(toolchain, pti_prefix=self.private_directory / f"pti-{pti_version}")

    def _with_scripts(self, method: str, root: Path) -> Toolchain:
        platform = self.release.platforms[self.distro.platform]
        scripts = tuple(root / script for script in platform.scripts)
        toolchain = Toolchain(self.recipe, method, self.recipe.name, self.recipe.version, root, scripts)
        if not platform.pti_script:
            return toolchain
        return replace(toolchain, pti_script=root / platform.pti_script)

    def _bare(self, method: str, version: str, root: Path, build_libraries: Path) -> Toolchain:
        return Toolchain(
            self.recipe,
            method,
            "dpcpp",
            version,
            root,
            variables={"CMPLR_ROOT": root, "OCL_ICD_FILENAMES": root / "lib" / "intel-ocl-cpu" / "libintelocl.so"},
            programs=root / "bin",
            build_libraries=build_libraries,
            run_libraries=root / "lib",
        )

    def _in_directory(self, directory: Path) -> Toolchain:
        exists = self.host.exists
        # The oneAPI root, or the product's own directory inside it.
        for root in (directory, directory.parent):
            found = self._with_scripts(DIRECTORY, root)
            if not exists(found.proof):
                # Another version may fit the release too. The compiler itself is asked later.
                found = replace(found, recipe=structs.replace(self.recipe, components={}))
            if not (found.proof.is_relative_to(directory) and exists(found.proof)):
                continue
            if found.pti_script and exists(found.pti_script):
                return found
            return replace(found, pti_script=None)
        if exists(directory / "bin" / "icpx"):
            return self._bare(DIRECTORY, "local", directory, directory / "lib")
        if not exists(directory):
            raise UsageError(
                f"There is no toolchain or directory `{directory}`.", nearest(directory.name, TOOLCHAIN_METHODS)
            )
        script = self.release.platforms[self.distro.platform].scripts[0]
        raise UsageError(
            f"{directory} holds neither {script} nor bin/icpx.",
            f"PyTorch {self.release.version} needs {self.recipe.name} {self.recipe.version}: "
            "--toolchain installer installs it.",
        )
