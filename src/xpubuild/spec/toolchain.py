"""Which SYCL toolchain a build uses, where it lives, and how it gets into the environment."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from xpubuild.errors import UsageError, nearest
from xpubuild.spec import recipes
from xpubuild.spec.facts import HostFacts
from xpubuild.spec.model import Distro, Release, ToolchainRecipe
from xpubuild.spec.options import Options

METHODS = ("packages", "installer", "conda")


@dataclass(frozen=True)
class Toolchain:
    recipe: ToolchainRecipe
    method: str  # one of METHODS, or "folder"
    name: str
    version: str
    root: Path
    # Intel's own scripts. Only the first must exist: which components a product has varies.
    scripts: tuple[Path, ...] = ()
    pti_script: Path | None = None
    # For a bare compiler prefix, which has no scripts.
    variables: dict[str, Path] = field(default_factory=dict)
    programs: Path | None = None
    build_libraries: Path | None = None
    run_libraries: Path | None = None

    @property
    def proof(self) -> Path:
        """A file that shows that the compiler is installed."""
        return self.scripts[0] if self.scripts else self.root / "bin" / "icpx"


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


def choose_toolchain(
    options: Options, distro: Distro, release: Release, host: HostFacts, cache: Path, on_host: bool
) -> Toolchain:
    recipe = recipes.toolchain(release.toolchain)
    method = options.toolchain or distro.toolchain
    if method not in METHODS:
        return _in_folder(Path(method), recipe, distro, release, host)
    if distro.platform == "windows" and method != "installer":
        raise UsageError(f"--toolchain {method} is for Linux.", "Use --toolchain installer, or a folder.")
    if not options.toolchain and on_host:
        for root in (Path(distro.prefix), host.home / "intel" / "oneapi"):
            found = _with_scripts(recipe, "folder", root, distro, release)
            # In the distro's own prefix the recipe's method goes on, since it can add PTI.
            managed = root == Path(distro.prefix) and method != "conda"
            if host.exists(root / recipe.marker) and host.exists(found.proof):
                if managed:
                    break
                return _in_folder(root, recipe, distro, release, host)
    if method == "conda":
        if not recipe.conda or not compiler_fits(recipe.conda, release):
            raise UsageError(
                f"conda-forge has no compiler for PyTorch {release.version}, "
                f"which needs {recipe.name} {recipe.version}.",
                "Use --toolchain installer.",
            )
        root = cache / "toolchains" / f"dpcpp-{recipe.conda}"
        return _bare(recipe, method, "dpcpp", recipe.conda, root, root / "sycl-runtime")
    private = method == "installer" and distro.platform == "linux"
    root = cache / "toolchains" / f"{recipe.name}-{recipe.version}" / "oneapi" if private else Path(distro.prefix)
    return _with_scripts(recipe, method, root, distro, release)


def _with_scripts(recipe: ToolchainRecipe, method: str, root: Path, distro: Distro, release: Release) -> Toolchain:
    platform = release.platforms[distro.platform]
    scripts = tuple(root / script for script in platform.scripts)
    pti_script = root / platform.pti_script if platform.pti_script else None
    return Toolchain(recipe, method, recipe.name, recipe.version, root, scripts, pti_script)


def _bare(recipe: ToolchainRecipe, method: str, name: str, version: str, root: Path, libraries: Path) -> Toolchain:
    variables = {"CMPLR_ROOT": root, "OCL_ICD_FILENAMES": root / "lib" / "intel-ocl-cpu" / "libintelocl.so"}
    return Toolchain(recipe, method, name, version, root, (), None, variables, root / "bin", libraries, root / "lib")


def _in_folder(folder: Path, recipe: ToolchainRecipe, distro: Distro, release: Release, host: HostFacts) -> Toolchain:
    # The oneAPI root, or the product's own folder inside it.
    for root in (folder, folder.parent):
        found = _with_scripts(recipe, "folder", root, distro, release)
        if found.proof.is_relative_to(folder) and host.exists(found.proof):
            has_pti = found.pti_script and host.exists(found.pti_script)
            return found if has_pti else Toolchain(recipe, "folder", recipe.name, recipe.version, root, found.scripts)
    if host.exists(folder / "bin" / "icpx"):
        return _bare(recipe, "folder", "dpcpp", "local", folder, folder / "lib")
    if not host.exists(folder):
        raise UsageError(f"There is no toolchain or folder `{folder}`.", nearest(os.path.basename(folder), METHODS))
    script = release.platforms[distro.platform].scripts[0]
    raise UsageError(
        f"{folder} holds neither {script} nor bin/icpx.",
        f"PyTorch {release.version} needs {recipe.name} {recipe.version}: --toolchain installer installs it.",
    )
