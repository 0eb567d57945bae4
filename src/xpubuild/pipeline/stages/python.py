"""A private venv with the release's pins."""

import json
from dataclasses import replace
from functools import partial

from xpubuild.engine.planner import changed_inputs
from xpubuild.engine.stage import Attempt, Step, action, run_step
from xpubuild.pipeline.stages.base import BuildStage
from xpubuild.provision import venvs
from xpubuild.system.pythons import version_of
from xpubuild.workdir.lock import Package
from xpubuild.workdir.recovery import remove_partial_bytecode
from xpubuild.workdir.results import PythonResult

_TOOLS_REPORT, _MKL_REPORT = "report-tools.json", "report-mkl.json"


class MakeVenv(BuildStage):
    name = "python"
    result_type = PythonResult
    directories = ("venv",)
    overlaps = ("source", "patch", "toolchain")

    def inputs(self) -> dict[str, str]:
        return {
            "python": self.options.python or self.spec.distro.python,
            "requirements": " ".join([*venvs.requirements(self.build), *self.release.mkl]),
            "locked_packages": " ".join(venvs.locked_requirements(self.build)),
            "distro": self.build.system_name,
            "workdir": str(self.layout.workdir),
        }

    def begin(self) -> None:
        remove_partial_bytecode(self.layout)

    def steps(self) -> list[Step]:
        venv = self.layout.venv
        if self._needs_only_other_tools():
            resolve = ("--dry-run", "--ignore-installed", *venvs.requirements_without_mkl(self.build))
            return [
                replace(self._install("", _TOOLS_REPORT, *resolve), doing="finding what a new venv would get"),
                action("install and remove the packages that differ", partial(self._adjust, self._last_packages())),
                action("record what was installed", self._record),
            ]
        steps = [
            *venvs.interpreter_steps(self.build),
            venvs.new_venv(self.runner, venv),
            self.runner.pip(venv, "install", "--quiet", venvs.RECENT_PIP, doing="bringing pip up to date"),
            self._install("the build tools", _TOOLS_REPORT, *venvs.requirements_without_mkl(self.build)),
        ]
        if self.release.mkl:
            # Their dependencies are another oneAPI's runtime, which would clash with the toolchain's.
            steps.append(self._install("MKL", _MKL_REPORT, "--no-deps", *self.release.mkl))
        return [*steps, action("record what was installed", self._record)]

    def _needs_only_other_tools(self) -> bool:
        """Whether the venv is sound, and only requirements other than MKL have changed."""
        changed = changed_inputs(self, self.build.results.checkpoints)
        if changed is None or self.options.redo == self.name:
            return False
        # pip could not tell what the system's packages make needless, and no version names a file or an address.
        if self.release.system_site_packages or any("/" in line for line in venvs.requirements(self.build)):
            return False
        mkl = {f"{name}=={package.version}" for name, package in self._installed_packages(_MKL_REPORT).items()}
        return changed <= {"requirements", "locked_packages"} and mkl == set(self.release.mkl)

    def _last_packages(self) -> dict[str, Package]:
        return self.build.results.python().packages

    def _adjust(self, before: dict[str, Package], attempt: Attempt) -> None:
        venv, wanted = self.layout.venv, self._installed_packages()
        if needless := sorted(before.keys() - wanted.keys()):
            uninstall = (self.layout.python(venv), "-m", "pip", "uninstall", "--yes", *needless)
            run_step(self.runner.command(*uninstall, where="clean"), attempt)
        pins = [f"{name}=={package.version}" for name, package in wanted.items() if before.get(name) != package]
        if pins:
            run_step(self.runner.pip(venv, "install", "--no-compile", "--no-deps", "--force-reinstall", *pins), attempt)

    def _install(self, what: str, report: str, *arguments: str) -> Step:
        venv = self.layout.venv
        options = ("--no-compile", "--report", venv / report)
        return self.runner.pip(venv, "install", *options, *arguments, doing=f"installing {what}")

    def _record(self, attempt: Attempt) -> None:
        layout, machine = self.layout, self.build.machine
        python = layout.python(layout.venv)
        attempt.record(PythonResult(self._installed_packages(), version_of(machine, python)))
        attempt.produced(layout.venv / "pyvenv.cfg")
        attempt.produced(machine.path(python), "unchanged")
        for tool in ("cmake", "ninja"):
            attempt.produced(layout.program(layout.venv, tool))

    def _installed_packages(self, reports: str = "report-*.json") -> dict[str, Package]:
        packages = {}
        for report in sorted(self.layout.venv.glob(reports)):
            for item in json.loads(report.read_bytes())["install"]:
                hashes = item["download_info"].get("archive_info", {}).get("hashes", {})
                metadata = item["metadata"]
                packages[metadata["name"].lower()] = Package(metadata["version"], hashes.get("sha256", ""))
        return packages
