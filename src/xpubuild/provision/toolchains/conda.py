"""conda-forge's build of Intel's compiler, and of PTI, each in a prefix in the cache."""

import contextlib
from pathlib import Path

from xpubuild.config import recipe_data
from xpubuild.config.places import OPENCL_DRIVERS
from xpubuild.engine.stage import Step
from xpubuild.errors import UsageError
from xpubuild.provision.conda import Prefix, bundle_step, create_step
from xpubuild.provision.toolchains.base import ToolchainKind
from xpubuild.workdir.lock import Package
from xpubuild.workdir.results import ToolchainResult


class Kind(ToolchainKind):
    installs_locked_packages = True

    def install_steps(self) -> list[Step]:
        compiler, pti = self._compiler(), self._pti()
        steps = []
        if not compiler.is_complete:
            steps.append(create_step(self.build, compiler, self._link_build_libraries))
        if pti and not pti.is_complete:
            steps.append(create_step(self.build, pti))
        return steps

    def installed(self) -> ToolchainResult:
        result = ToolchainResult(packages=self._compiler().installed_packages())
        pti = self._pti()
        if pti:
            result.pti_packages = pti.installed_packages()
        return result

    def bundle_steps(self) -> list[Step]:
        return [bundle_step(self.build, prefix) for prefix in (self._compiler(), self._pti()) if prefix]

    def adapt(self) -> None:
        """conda's OpenCL loader looks for drivers in its prefix alone, and oneDNN needs the GPU's."""
        with contextlib.suppress(FileExistsError):
            Path(f"{self.toolchain.root}{OPENCL_DRIVERS}", "ocl-icd-system").symlink_to(OPENCL_DRIVERS)

    def has_compiler(self) -> bool:
        return self._compiler().is_complete

    def pti_proof(self) -> Path | None:
        pti = self._pti()
        if pti is None:
            return None
        return pti.proof

    def _compiler(self) -> Prefix:
        specs = [f"{name}={self.toolchain.version}" for name in recipe_data.libraries().conda.packages]
        locked = self.locked()
        if locked and locked.packages:
            specs = _pinned(locked.packages)
        return Prefix(self.toolchain.root, specs, self.toolchain.proof)

    def _pti(self) -> Prefix | None:
        directory, version = self.build.spec.pti_prefix, self.toolchain.recipe.conda_pti
        if directory is None:
            return None
        known = recipe_data.libraries().conda.pti_packages
        if version not in known:
            raise UsageError(f"No conda packages are on record for PTI {version}.", f"Choose from: {', '.join(known)}.")
        specs = list(known[version])
        locked = self.locked()
        if locked and locked.pti_packages:
            specs = _pinned(locked.pti_packages)
        return Prefix(directory, specs, directory / "lib/cmake/pti/PtiConfig.cmake", with_dependencies=False)

    def _link_build_libraries(self) -> None:
        directory = self.toolchain.build_libraries
        assert directory is not None, "a bare prefix has one"
        directory.mkdir()
        for pattern in recipe_data.libraries().conda.build_libraries:
            for library in (self.toolchain.root / "lib").glob(pattern):
                (directory / library.name).symlink_to(Path("..", "lib", library.name))


def _pinned(packages: dict[str, Package]) -> list[str]:
    return [f"{name}={package.version}" for name, package in packages.items()]
