"""A toolchain that the user installed. It is used as it is."""

from xpubuild.cache.identity import sycl_compiler
from xpubuild.engine.stage import Step
from xpubuild.errors import UsageError
from xpubuild.provision.toolchains.base import ToolchainKind
from xpubuild.resolve.toolchain import compiler_fits, misfit
from xpubuild.system.machine import Machine
from xpubuild.workdir.results import ToolchainResult


class Kind(ToolchainKind):
    def install_steps(self) -> list[Step]:
        return []

    def installed(self) -> ToolchainResult:
        return ToolchainResult()

    def bundle_steps(self) -> list[Step]:
        return []

    def refuse_misfit(self) -> None:
        proof, host = self.toolchain.proof, Machine()
        candidates = [
            directory / "bin" / "icpx" for directory in (self.toolchain.root, proof.parent, proof.parent.parent)
        ]
        compiler = next((path for path in candidates if path.exists()), None)
        if compiler is None:
            return
        version = sycl_compiler(host, compiler, host.environment()).version
        if version and not compiler_fits(version, self.build.release):
            raise UsageError(*misfit(version, self.build.release))
