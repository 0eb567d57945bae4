"""What every kind of toolchain does, and how its module is found."""

import importlib
from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from xpubuild.engine.stage import Step
from xpubuild.environment.runner import Runner
from xpubuild.resolve.toolchain import Toolchain
from xpubuild.workdir.lock import LockedToolchain
from xpubuild.workdir.results import ToolchainResult


class ToolchainKind(ABC):
    """Each kind's module has a subclass named `Kind`."""

    # Whether the packages in its result are the system's, or are ones that a lock file makes it install.
    installs_system_packages: ClassVar[bool] = False
    installs_locked_packages: ClassVar[bool] = False

    def __init__(self, runner: Runner, toolchain: Toolchain) -> None:
        self.runner, self.toolchain = runner, toolchain
        self.build = runner.build

    @abstractmethod
    def install_steps(self) -> list[Step]:
        """Empty if the compiler is there, and PTI too if the build wants it."""

    @abstractmethod
    def installed(self) -> ToolchainResult:
        """What a lock file needs in order to get the same again."""

    @abstractmethod
    def bundle_steps(self) -> list[Step]:
        """Put all that `install_steps` would download into the fetcher's store."""

    def method_in_bundle(self) -> str:
        """The method that installs what `bundle_steps` gathered, if that is not this one."""
        return ""

    def refuse_misfit(self) -> None:  # noqa: B027  (only a user's own toolchain can be the wrong one)
        """Raises before the build changes anything, if this toolchain cannot build the release."""

    def adapt(self) -> None:  # noqa: B027  (Intel's own need nothing)
        """Fits the installed toolchain to this machine."""

    def has_compiler(self) -> bool:
        marker = self.toolchain.root / self.toolchain.recipe.marker
        return self.build.exists(self.toolchain.proof) and self.build.exists(marker)

    def pti_proof(self) -> Path | None:
        """A file that shows that PTI is installed, if the build wants PTI."""
        spec, script = self.build.spec, self.toolchain.pti_script
        if not spec.pti or script is None:
            return None
        if spec.windows and spec.on_host and not script.exists():
            # Where PTI's script lies on Windows is not on record.
            return next(self.toolchain.root.glob("pti/*/env/vars.bat"), script)
        return script

    def lacks_pti(self) -> bool:
        proof = self.pti_proof()
        return proof is not None and not self.build.exists(proof)

    def locked(self) -> LockedToolchain | None:
        """What the lock file records, if that is of this very toolchain."""
        locked = self.build.resolved.toolchain
        if locked and (locked.method, locked.version) == (self.toolchain.method, self.toolchain.version):
            return locked
        return None


def kind_named(method: str) -> type[ToolchainKind]:
    kind: type[ToolchainKind] = importlib.import_module(f"xpubuild.provision.toolchains.{method}").Kind
    return kind


def toolchain_kind(runner: Runner) -> ToolchainKind | None:
    """None for a CPU build."""
    toolchain = runner.build.spec.toolchain
    if toolchain is None:
        return None
    return kind_named(toolchain.method)(runner, toolchain)
