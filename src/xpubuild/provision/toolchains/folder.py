"""A toolchain that the user installed. It is used as it is."""

from pathlib import Path

from xpubuild.cache.identity import sycl_compiler
from xpubuild.engine.stage import Step
from xpubuild.provision.toolchains.base import ToolchainKind
from xpubuild.resolve.toolchain import judge_compiler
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
        directories = (self.toolchain.root, proof.parent, proof.parent.parent)
        compiler = next(filter(Path.exists, (each / "bin" / self.toolchain.compiler for each in directories)), None)
        if compiler is None or self.build.spec.is_a_guess:
            return
        if version := sycl_compiler(host, compiler, host.environment()).version:
            judge_compiler(version, self.build.release)
