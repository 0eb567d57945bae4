"""Installs the result into the user's own venv or conda environment, where it imports with nothing sourced."""

import itertools
import json
import re
import zipfile
from pathlib import Path

from xpubuild.config import recipe_data
from xpubuild.config.options import Options
from xpubuild.engine.stage import Attempt, Step, action, run_step
from xpubuild.environment.runner import Runner
from xpubuild.files import write_atomically
from xpubuild.pipeline.stages.base import StageInEnvironment
from xpubuild.system import process
from xpubuild.templates import TEMPLATES
from xpubuild.wheels.libraries import needs, shared_libraries
from xpubuild.wheels.publishing import companion_wheels

_ABOUT_THE_PACKAGE = """
import importlib.metadata, json, sys
found = importlib.metadata.distribution(sys.argv[1])
print(json.dumps([found.requires or [], found.read_text("entry_points.txt") or ""]))
"""
_SITE_PACKAGES = "import sysconfig; print(sysconfig.get_path('platlib'))"
# Not the search paths, which would reach every program that Python starts. Intel MPI needs its own.
_KEPT_VARIABLES = r"FI_PROVIDER_PATH$|(?!SETVARS|.*PATH)"


class Install(StageInEnvironment):
    name = "install"
    reads: tuple[str, ...] = ("env", "wheel")

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        if self.options.with_:
            self.reads += ("companions",)

    @classmethod
    def is_wanted(cls, options: Options) -> bool:
        return bool(options.into)

    def inputs(self) -> dict[str, str]:
        return {"into": self.options.into}

    def steps(self) -> list[Step]:
        what = "the checkout, as editable," if self.options.develop else "the wheel"
        return [
            Step((f"# install {what} into {self.options.into}",), self._install, doing="installing it"),
            action("let that environment find the toolchain's libraries when it imports the package", self._add_hook),
        ]

    def _install(self, attempt: Attempt) -> None:
        wheels = [
            self._editable_wheel() if self.options.develop else self.layout.dist / self.build.results.wheel().name
        ]
        wheels += companion_wheels(self.build)
        # Another build may have the same version. What else the environment has is not installed again.
        for flags in (("--no-deps", "--force-reinstall"), ()):
            pip = self.runner.pip(self.layout.venv, "install", *flags, *wheels, for_python=self.build.python.path)
            run_step(pip, attempt)

    def _editable_wheel(self) -> Path:
        """Only the metadata, so that pip knows the package and what it requires. The hook leads to the checkout."""
        package, version = self.release.package, self.build.version
        about = self._ask(self.layout.python(self.layout.venv), _ABOUT_THE_PACKAGE, package)
        requirements, entry_points = json.loads(about)
        metadata = ["Metadata-Version: 2.1", f"Name: {package}", f"Version: {version}"]
        files = {
            "METADATA": "\n".join([*metadata, *(f"Requires-Dist: {line}" for line in requirements), ""]),
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-any\n",
            "entry_points.txt": entry_points,
            "RECORD": "",
        }
        self.layout.scratch.mkdir(exist_ok=True)
        wheel = self.layout.scratch / f"{package}-{version}-py3-none-any.whl"
        with zipfile.ZipFile(wheel, "w") as archive:
            for name, text in files.items():
                archive.writestr(f"{package}-{version}.dist-info/{name}", text)
        return wheel

    def _add_hook(self, attempt: Attempt) -> None:
        package, site = self.release.package, Path(self._ask(self.build.python.path, _SITE_PACKAGES))
        module = f"_xpubuild_{package}"
        settings = {"package": package, "editable": self._editable_files(), **self._runtime(site / package)}
        files = {
            f"{module}.py": (TEMPLATES / "into.py").read_text(encoding="utf-8"),
            f"{module}.pth": f"import {module}; {module}.set_up(**{settings!a})\n",
        }
        # Listed first, so that pip removes them with the package, and never leaves them to another torch.
        record = site / f"{package}-{self.build.version}.dist-info" / "RECORD"
        write_atomically(record, record.read_text(encoding="utf-8") + "".join(f"{name},,\n" for name in files))
        for name, text in files.items():
            write_atomically(site / name, text)
            attempt.produced(site / name, "unchanged")
        self._ask(self.build.python.path, f"import {package}")
        attempt.note(f"{package} is now installed in {self.options.into}.")

    def _editable_files(self) -> list[str]:
        if not self.options.develop:
            return []
        files = self._build_site().glob("*.pth")
        return sorted(str(file) for file in files if self.release.package in file.name or file.stem == "easy-install")

    def _build_site(self) -> Path:
        return Path(self._ask(self.layout.python(self.layout.venv), _SITE_PACKAGES))

    def _runtime(self, installed: Path) -> dict[str, object]:
        """What sourcing the runtime's script would do for the package."""
        clean = self.runner.environment("clean")
        env = clean if self.options.brings_its_runtime else self.runner.environment("runtime")
        if self.spec.windows:
            directories = [each for each in env["PATH"].split(";") if each not in clean["PATH"].split(";")]
            return {"variables": {}, "directories": directories[::-1], "libraries": []}
        variables = {name: env[name] for name in sorted(env.keys() - clean) if re.match(_KEPT_VARIABLES, name)}
        trees = [installed]
        if self.options.develop:
            trees = [self.layout.source / installed.name / "lib", self._build_site() / installed.name]
        own = [library for tree in trees for library in shared_libraries(tree)]
        return {"variables": variables, "directories": [], "libraries": self._libraries_for(own, env)}

    def _libraries_for(self, own: list[Path], env: dict[str, str]) -> list[str]:
        """Those that only the script's search path finds, also for the plugins that the runtime opens beside itself."""
        searched = set(map(Path, env.get("LD_LIBRARY_PATH", "").split(":")))

        def needed_by(libraries: list[Path]) -> list[Path]:
            found = needs(self.build.machine, libraries, env).values()
            return [path for path in found if path and path.parent in searched]

        direct, patterns = needed_by(own), recipe_data.libraries().portable.plugins
        plugins: list[Path] = []
        for directory, pattern in itertools.product({path.parent for path in direct}, patterns):
            plugins += directory.glob(pattern)
        return list(dict.fromkeys(map(str, reversed(direct + needed_by(sorted(plugins))))))

    def _ask(self, python: Path, code: str, *arguments: str) -> str:
        answer = self.build.machine.capture([str(python), "-I", "-c", code, *arguments])
        return process.must(answer, f"{python} failed", "Its message is above.").text
