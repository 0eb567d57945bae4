"""A private venv with the release's pins."""

import json
from pathlib import Path

from xpubuild.buildenv.build import Build, BuildStage
from xpubuild.engine.stage import Attempt, Step, action
from xpubuild.files import remove
from xpubuild.host.pythons import version_of
from xpubuild.provision import conda

# From this version on, pip reports the checksums of what it installs.
PIP = "pip>=23"


def requirements(build: Build) -> list[str]:
    release = build.release
    extra = ["scikit-build-core"] if build.spec.route == "scikit-build-core" else []
    return [
        *release.build_tools,
        *release.requirements,
        *release.runtime_pins,
        *extra,
        *(["patchelf"] if build.options.portable else []),
    ]


def locked_requirements(build: Build, mkl: bool = True) -> list[str]:
    """MKL is installed apart, without its dependencies."""
    pins = build.resolved.python_packages.items()
    return [f"{name}=={version}" for name, version in pins if mkl or not name.startswith("mkl")]


def interpreter_steps(build: Build) -> list[Step]:
    python = build.python
    if python.conda_prefix is None or (python.conda_prefix / conda.COMPLETE).exists():
        return []
    return [conda.create_step(build, python.conda_prefix, [f"python={python.version}"], python.path)]


def new_venv(build: Build, venv: Path) -> Step:
    shared = ["--system-site-packages"] if build.release.system_site_packages else []
    fix = "On Debian and Ubuntu, this Python needs its -venv package."
    command = build.command(build.python.path, "-m", "venv", *shared, venv, where="clean", fix=fix)

    def run(attempt: Attempt) -> None:
        remove(venv)
        command.run(attempt)

    return Step(command.shown, run)


class MakeVenv(BuildStage):
    name = "python"
    overlaps = ("source", "patch", "toolchain")

    def inputs(self) -> dict[str, str]:
        return {
            "python": self.options.python or self.spec.distro.python,
            "requirements": " ".join([*requirements(self.build), *self.release.mkl]),
            "locked packages": " ".join(locked_requirements(self.build)),
            "distro": self.build.system_name,
            "workdir": str(self.layout.workdir),
        }

    def steps(self) -> list[Step]:
        build, venv = self.build, self.layout.venv

        def install(report: str, *arguments: str) -> Step:
            return build.pip(venv, "install", "--quiet", "--no-compile", "--report", venv / report, *arguments)

        steps = [*interpreter_steps(build), new_venv(build, venv), build.pip(venv, "install", "--quiet", PIP)]
        steps.append(install("report-tools.json", *requirements(build), *locked_requirements(build, mkl=False)))
        if self.release.mkl:
            # Their dependencies are another oneAPI's runtime, which would clash with the toolchain's.
            steps.append(install("report-mkl.json", "--no-deps", *self.release.mkl))
        return [*steps, action("record what was installed", self._record)]

    def _record(self, attempt: Attempt) -> None:
        layout, machine = self.layout, self.build.machine
        items = [
            item
            for report in sorted(layout.venv.glob("report-*.json"))
            for item in json.loads(report.read_bytes())["install"]
        ]
        attempt.result["packages"] = {
            item["metadata"]["name"].lower(): {
                "version": item["metadata"]["version"],
                "sha256": item["download_info"].get("archive_info", {}).get("hashes", {}).get("sha256", ""),
            }
            for item in items
        }
        attempt.result["version"] = version_of(machine, layout.python(layout.venv))
        attempt.produced(layout.venv / "pyvenv.cfg")
        attempt.produced(machine.path(layout.python(layout.venv)), "unchanged")
        for tool in ("cmake", "ninja"):
            attempt.produced(layout.programs(layout.venv) / (f"{tool}.exe" if layout.windows else tool))
