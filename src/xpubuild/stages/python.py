"""A private venv with the release's pins."""

import json

from xpubuild.engine.stage import Attempt, Step, action
from xpubuild.formats.lock import Package
from xpubuild.host.pythons import version_of
from xpubuild.provision import venvs
from xpubuild.stages.base import BuildStage
from xpubuild.workdir.results import PythonResult


class MakeVenv(BuildStage):
    name = "python"
    result_type = PythonResult
    folders = ("venv",)
    overlaps = ("source", "patch", "toolchain")

    def inputs(self) -> dict[str, str]:
        return {
            "python": self.options.python or self.spec.distro.python,
            "requirements": " ".join([*venvs.requirements(self.build), *self.release.mkl]),
            "locked packages": " ".join(venvs.locked_requirements(self.build)),
            "distro": self.build.system_name,
            "workdir": str(self.layout.workdir),
        }

    def steps(self) -> list[Step]:
        venv = self.layout.venv
        steps = [
            *venvs.interpreter_steps(self.build),
            venvs.new_venv(self.runner, venv),
            self.runner.pip(venv, "install", "--quiet", venvs.RECENT_PIP, doing="bringing pip up to date"),
            self._install("the build tools", "report-tools.json", *venvs.requirements_without_mkl(self.build)),
        ]
        if self.release.mkl:
            # Their dependencies are another oneAPI's runtime, which would clash with the toolchain's.
            steps.append(self._install("MKL", "report-mkl.json", "--no-deps", *self.release.mkl))
        return [*steps, action("record what was installed", self._record)]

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

    def _installed_packages(self) -> dict[str, Package]:
        packages = {}
        for report in sorted(self.layout.venv.glob("report-*.json")):
            for item in json.loads(report.read_bytes())["install"]:
                hashes = item["download_info"].get("archive_info", {}).get("hashes", {})
                metadata = item["metadata"]
                packages[metadata["name"].lower()] = Package(metadata["version"], hashes.get("sha256", ""))
        return packages
