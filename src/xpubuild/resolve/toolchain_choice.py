"""From `--toolchain` to a Toolchain."""

import re
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from xpubuild.config import recipes
from xpubuild.config.kinds import TOOLCHAIN_METHODS, method_and_version
from xpubuild.config.recipes import numbers, series_of
from xpubuild.config.schema import Distro, Release, ToolchainRecipe
from xpubuild.errors import UsageError, nearest
from xpubuild.resolve.facts import HostFacts
from xpubuild.resolve.toolchain import (
    DIRECTORY,
    DPCLANG,
    ICPX,
    UNKNOWN_VERSION,
    Toolchain,
    compiler_fits,
    is_possible,
    judge_compiler,
)

# How far below oneAPI's root a path may be: compiler/2025.3/env/vars.sh.
_DEEPEST = 4
_ONEAPI_VERSION = r"20\d\d\.\d+"


class ToolchainChooser:
    def __init__(self, distro: Distro, release: Release, host: HostFacts, cache: Path) -> None:
        self.distro, self.release, self.host = distro, release, host
        self.recipe = recipes.toolchain(release.toolchain)
        self.private_directory = cache / "toolchains"
        self.warnings: list[str] = []

    def choose(self, wanted: str, on_host: bool) -> Toolchain:
        """`wanted` is the value of --toolchain, which may be empty."""
        usual = method_and_version(self.distro.toolchain)
        asked = usual and ("", usual[1])
        if wanted:
            asked = method_and_version(wanted)
        if asked is None:
            return self._in_directory(Path(wanted or self.distro.toolchain))
        name, version = asked
        if version not in ("", series_of(self.recipe.version)):
            self._use_version(version, name)
        method = name or self._usual_method(usual[0] if usual else "", version)
        if self.distro.platform == "windows" and not TOOLCHAIN_METHODS[method].on_windows:
            raise UsageError(f"--toolchain {method} is for Linux.", "Use --toolchain installer, or a directory.")
        existing = self._existing_root() if on_host and not name else None
        if existing and not self._installs_in(existing, method):
            return self._in_root(existing)
        return self._to_install(method, version)

    def _installs_in(self, root: Path, method: str) -> bool:
        """In the distro's own prefix the recipe's method goes on, since it can add PTI."""
        is_system_wide = TOOLCHAIN_METHODS[method].place == "system" or self.distro.platform == "windows"
        return is_system_wide and root == Path(self.distro.prefix)

    def _to_install(self, method: str, version: str) -> Toolchain:
        place = TOOLCHAIN_METHODS[method].place
        if place == "bare":
            return self._private_prefix(method, version)
        if place == "system":
            if not self.distro.manager:
                raise UsageError(f"{self.distro.title} has no package manager of ours.", "Use --toolchain installer.")
            return self._with_scripts(method, Path(self.distro.prefix))
        self._insist_on_an_installer(version)
        # On Windows, Intel's installers install for all users.
        if self.distro.platform == "windows":
            return self._with_scripts(method, Path(self.distro.prefix))
        root = self.private_directory / f"{self.recipe.name}-{self.recipe.version}" / "oneapi"
        return self._with_scripts(method, root)

    def _use_version(self, version: str, method: str) -> None:
        if version != series_of(self.recipe.conda):
            self._use(recipes.toolchain(version))
            return
        judge_compiler(version, self.release)
        if method not in ("", "conda"):
            raise UsageError(f"Only conda-forge has DPC++ {version}.", f"Use --toolchain {method}.")

    def _use(self, recipe: ToolchainRecipe) -> None:
        """In place of the release's own."""
        if not re.fullmatch(_ONEAPI_VERSION, recipe.version):
            raise UsageError(
                f"{recipe.version} is no release of oneAPI that can build PyTorch {self.release.version}.",
                f"Use --toolchain {series_of(self.recipe.version)}.",
            )
        self.warnings += filter(None, [judge_compiler(recipe.version, self.release)])
        self.recipe = recipe

    def _usual_method(self, usual: str, version: str) -> str:
        """Intel's installers stand in where conda-forge lacks the compiler. 2024.2 is to be had only there."""
        conda = self.recipe.conda
        if version and version != series_of(self.recipe.version):
            return "conda"
        is_in_conda = series_of(conda) == version if version else conda and compiler_fits(conda, self.release)
        return "installer" if not usual or (usual == "conda" and not is_in_conda) else usual

    def _insist_on_an_installer(self, version: str) -> None:
        if self.distro.platform in self.recipe.installers:
            return
        newest = recipes.all_toolchains()[0]
        if version:
            raise UsageError(
                f"No installer of oneAPI {version} is on record.",
                f"Use --toolchain {newest.version}; or install {version} yourself, and give its directory.",
            )
        self.warnings.append(f"No installer of oneAPI {self.recipe.version} is on record.")
        self._use(newest)

    def _existing_root(self) -> Path | None:
        for root in (Path(self.distro.prefix), self.host.home / "intel" / "oneapi"):
            proof = self._with_scripts(DIRECTORY, root).proof
            if self.host.exists(root / self.recipe.marker) and self.host.exists(proof):
                return root
        return None

    def _private_prefix(self, name: str, wanted: str) -> Toolchain:
        def will_do(recipe: ToolchainRecipe) -> bool:
            offered = recipe.conda
            return bool(offered) and is_possible(offered, self.release) and wanted in ("", series_of(offered))

        own = self.recipe
        if not will_do(own):
            others = list(filter(will_do, recipes.all_toolchains()))
            if not others:
                raise UsageError(
                    f"conda-forge has no {own.name} {own.version}.", f"Use --toolchain installer@{own.version}."
                )
            self._use(next((each for each in others if numbers(each.version) < numbers(own.version)), others[-1]))
        version, pti_version = self.recipe.conda, self.recipe.conda_pti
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

    def _in_directory(self, given: Path) -> Toolchain:
        """Any path in an installation means that installation. Only one with a compiler's version picks that."""
        exists = self.host.exists
        if not exists(given):
            raise UsageError(f"There is no toolchain or directory `{given}`.", nearest(given.name, TOOLCHAIN_METHODS))
        prefix = next((each.parent for each in (given, given.parent) if each.name == "bin"), given)
        is_in_oneapi = self.host.real_path(prefix).parent.name == "compiler"
        for compiler in (ICPX, DPCLANG):
            if exists(prefix / "bin" / compiler) and not (is_in_oneapi or exists(prefix / "oneapi-vars.sh")):
                return self._own_prefix(prefix, compiler)
        for path in (given, self.host.real_path(given)):
            for root in filter(self._is_oneapi_root, (path, *list(path.parents)[:_DEEPEST])):
                named = re.match(rf"(?:compiler/)?({_ONEAPI_VERSION})", path.relative_to(root).as_posix())
                return self._in_root(root, named[1] if named else self._installed_version(root))
        raise UsageError(
            f"{given} is no part of a oneAPI installation, and has no bin/{ICPX} or bin/{DPCLANG}.",
            f"Use --toolchain installer, which installs {self.recipe.name} {self.recipe.version}.",
        )

    def _own_prefix(self, prefix: Path, compiler: str) -> Toolchain:
        toolchain = self._bare(DIRECTORY, UNKNOWN_VERSION, prefix, prefix / "lib")
        if compiler == ICPX:
            return toolchain
        variables = {**toolchain.variables, "PKG_CONFIG_PATH": prefix / "lib/pkgconfig"}
        return replace(toolchain, name="dpclang", compiler=compiler, variables=variables)

    def _is_oneapi_root(self, root: Path) -> bool:
        markers = ("compiler/latest", *(recipe.marker for recipe in (self.recipe, *recipes.all_toolchains())))
        has_an_unlisted_one = self.host.exists(root / "setvars.sh") and self.host.exists(root / "compiler")
        return has_an_unlisted_one or any(self.host.exists(root / marker) for marker in markers)

    def _installed_version(self, root: Path) -> str:
        """Empty for the release's own, or if no directory tells."""
        if self.host.exists(root / self.recipe.marker):
            return ""
        names = [each.version for each in recipes.all_toolchains() if self.host.exists(root / each.marker)]
        names.append(self.host.real_path(root / "compiler/latest").name)
        found = re.findall(_ONEAPI_VERSION, " ".join(names))
        return max(found, key=lambda each: (compiler_fits(each, self.release), numbers(each)), default="")

    def _in_root(self, root: Path, version: str = "") -> Toolchain:
        exists = self.host.exists
        if version and version != self.recipe.version:
            self._use(recipes.toolchain(version))
        found = self._with_scripts(DIRECTORY, root)
        if not exists(found.proof):
            # Another version may fit the release too. The compiler itself is asked later.
            found = replace(found, recipe=structs.replace(self.recipe, components={}))
        if exists(found.proof):
            return found if found.pti_script and exists(found.pti_script) else replace(found, pti_script=None)
        compiler = root / "compiler" / (version or "latest")
        if exists(compiler / "bin" / ICPX):
            return self._own_prefix(compiler, ICPX)
        raise UsageError(
            f"{root} has no {found.proof.relative_to(root)}.",
            f"Use --toolchain installer, which installs what PyTorch {self.release.version} needs.",
        )
