"""Imports an installed package and tries it: on the CPU, and then on a GPU or else on the emulated device."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from xpubuild.engine.stage import Attempt, Step, run_step
from xpubuild.environment.runner import Runner, Where
from xpubuild.errors import HostNotReady, XpubuildError
from xpubuild.files import remove
from xpubuild.provision.emulator import Emulator, was_tried
from xpubuild.system import process
from xpubuild.system.gpus import gpu_that_must_work
from xpubuild.templates import TEMPLATES
from xpubuild.wheels.contents import holds_spirv
from xpubuild.workdir.results import VerifyResult


class _Report(msgspec.Struct):
    """What a script of templates/checks writes."""

    module: str
    passed: list[str]
    device: str


@dataclass
class Checks:
    runner: Runner
    venv: Path
    where: Where
    directory: Path
    deadline: float

    def __post_init__(self) -> None:
        self.spec = self.runner.build.spec

    def write(self, _attempt: Attempt) -> None:
        remove(self.directory)
        self.directory.mkdir(parents=True)
        shutil.copyfile(TEMPLATES / "checks" / f"{self.spec.release.checks}.py", self.directory / "checks.py")

    def step(self) -> Step:
        """Without the emulator, whose libraries could hide what the package lacks."""
        wanted = []
        if self.spec.toolchain and not self.spec.emulates:
            wanted.append("device")
        if self.spec.pti and not self.spec.windows:
            wanted.append("pti")
        return self._command([], wanted, "importing and trying it")

    def finish(self, attempt: Attempt, libraries: Sequence[Path]) -> VerifyResult:
        """After `step`. Runs the kernels on the emulated device, unless they have run on a GPU."""
        report = self._report()
        if report.device or self.spec.toolchain is None:
            return VerifyResult(report.passed, gpu=report.device)
        if not self.spec.emulates:
            self._refuse_overlooked_gpu()
        obstacle = self._obstacle(libraries) or self._run_emulated(attempt)
        if obstacle:
            return VerifyResult(report.passed, not_run=obstacle)
        return VerifyResult(self._report().passed, emulated=True)

    def _obstacle(self, libraries: Sequence[Path]) -> str:
        """Why a failure on the emulated device would say nothing about this package."""
        release = self.spec.release
        if self.spec.options.emulate is False:
            return "There is no GPU, and --no-emulate is given."
        if self.spec.windows:
            return "There is no GPU, and emulation is for Linux."
        if not any(map(holds_spirv, libraries)):
            problem = "The wheel has no SPIR-V, which is what the emulated device runs."
            if self.spec.emulates:
                raise XpubuildError(problem, "Build it again with this xpubuild, or drop --emulate.")
            return problem
        if not was_tried(release):
            return f"Emulation has never been tried with PyTorch {release.version}."
        return ""

    def _run_emulated(self, attempt: Attempt) -> str:
        """Gives the obstacle, if the emulation turns out to be one."""
        emulator = Emulator(self.runner, self.venv)
        try:
            if not self.spec.emulates:
                run_step(emulator.step(), attempt)
        except HostNotReady as error:
            return error.message
        run_step(self._command([emulator.launcher], ["device"], "running its kernels"), attempt)
        if self._report().device:
            return ""
        problem = f"{self.spec.release.package} does not see the emulated device."
        if self.spec.emulates:
            raise XpubuildError(problem, "Drop --emulate.")
        return problem

    def _command(self, launcher: list[Path], wanted: list[str], doing: str) -> Step:
        argv = [*launcher, self.spec.layout.python(self.venv), "-I", "checks.py", "result.json"]
        if self.spec.toolchain:
            argv.append("xpu")
        if self.spec.has_mock_ops:
            argv.append("stand-in")
        stop_in_time = process.until(self.deadline)
        return self.runner.command(
            *argv, *wanted, where=self.where, cwd=self.directory, doing=doing, watch=stop_in_time
        )

    def _report(self) -> _Report:
        report = msgspec.json.decode((self.directory / "result.json").read_bytes(), type=_Report)
        home, package = self.spec.layout.checkout or self.venv, self.spec.release.package
        if not Path(report.module).resolve().is_relative_to(home.resolve()):
            raise XpubuildError(f"Another {package} was imported, not the one in {home}.", "Uninstall it.")
        return report

    def _refuse_overlooked_gpu(self) -> None:
        gpu = gpu_that_must_work(self.spec, self.runner.build.machine.root, self.runner.environment("runtime"))
        if gpu:
            raise XpubuildError(
                f"This host has a usable {gpu.family} and its driver, but {self.spec.release.package} sees no GPU.",
                "`xpubuild doctor` checks the driver and its loader. To pass regardless, "
                "hide the GPU: ONEAPI_DEVICE_SELECTOR='*:cpu'.",
            )
