"""Installs the SYCL compiler and PTI, unless they are there."""

from dataclasses import replace

from xpubuild.engine.stage import Attempt, Step, action, remark
from xpubuild.environment.scripts import toolchain_scripts
from xpubuild.pipeline.stages.base import BuildStage, if_so
from xpubuild.provision.level_zero import header_steps
from xpubuild.provision.toolchains.base import ToolchainKind, toolchain_kind
from xpubuild.workdir.results import ToolchainResult


class InstallToolchain(BuildStage):
    name = "toolchain"
    result_type = ToolchainResult
    may_change_the_host = True
    overlaps = ("source", "patch")

    def inputs(self) -> dict[str, str]:
        toolchain = self.spec.toolchain
        return {
            "toolchain": self.spec.toolchain_name,
            "pti": if_so(self.spec.pti, "on"),
            "distro": self.build.system_name,
            "folder": str(toolchain.root) if toolchain else "",
        }

    def steps(self) -> list[Step]:
        kind = toolchain_kind(self.runner)
        if kind is None:
            return [remark("a CPU build needs no SYCL toolchain")]
        toolchain, steps = kind.toolchain, kind.install_steps()
        if steps:
            licence = f"accept Intel's licence for {toolchain.name} {toolchain.version}"
            steps[0] = replace(steps[0], consent=(licence, *steps[0].consent))
        steps += header_steps(self.build)
        used = ", ".join(toolchain_scripts(self.build) or [self.layout.text(toolchain.proof)])
        return [*steps, action(f"use {used}", lambda attempt: self._check(attempt, kind))]

    def _check(self, attempt: Attempt, kind: ToolchainKind) -> None:
        machine = self.build.machine
        fix = (
            "The installation failed, whatever its exit code said. If the toolchain is elsewhere, use --toolchain DIR."
        )
        attempt.produced(machine.path(kind.toolchain.proof), "unchanged", fix)
        pti_proof = kind.pti_proof()
        if pti_proof:
            attempt.produced(machine.path(pti_proof), fix=f"{fix} Or use --no-pti.")
        kind.adapt()
        attempt.record(kind.installed())
