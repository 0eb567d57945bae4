"""Installs the wheel into a clean venv, and tries it from outside the source tree."""

import functools
import json
import os
import shutil
from pathlib import Path

from xpubuild.buildenv.build import Build, BuildStage
from xpubuild.engine.stage import Attempt, Step, action
from xpubuild.errors import XpubuildError
from xpubuild.files import remove
from xpubuild.host import process
from xpubuild.render.templates import TEMPLATES
from xpubuild.stages.python import interpreter_steps, new_venv


def venv_environment(build: Build, venv: Path) -> dict[str, str]:
    """The toolchain's runtime and the venv, and nothing of the build."""
    env = build.environment.captured("runtime")
    path = os.pathsep.join([str(build.layout.programs(venv)), env["PATH"]])
    return {**env, "PATH": path, "VIRTUAL_ENV": str(venv)}


def run_shell(build: Build, attempt: Attempt, line: str, env: dict[str, str], cwd: Path) -> int:
    if build.spec.windows:
        return process.run(f'"{env.get("COMSPEC", "cmd.exe")}" /d /s /c "{line}"', env, attempt.log, cwd=cwd)
    return build.machine.run(["bash", "-c", line], env, attempt.log, cwd=cwd)


class Verify(BuildStage):
    name = "verify"

    def __init__(self, build: Build, wheel: Path | None = None) -> None:
        """`wheel` is one that was built elsewhere."""
        super().__init__(build)
        self.foreign, self.needs = wheel, () if wheel else ("wheel",)
        self.venv = self.layout.venv if self.options.develop else self.layout.verify / "venv"
        self.folder = self.layout.verify / "run"

    def inputs(self) -> dict[str, str]:
        return {"tests": "; ".join(self.options.test)}

    def _wheel(self) -> Path:
        name = self.build.checkpoints.result("wheel").get("name")
        return self.foreign or self.layout.workdir / "wheel" / (
            name or f"{self.release.package}-{self.build.version}-TAGS.whl"
        )

    def steps(self) -> list[Step]:
        python = self.layout.python(self.venv)
        wanted = [
            *(["xpu"] if self.spec.toolchain else []),
            *(["pti"] if self.spec.pti and not self.spec.windows else []),
        ]
        own = not self.foreign and not self.options.develop
        return [
            *self._install_steps(),
            action("check that every library resolves", self._check_libraries),
            self.build.command(python, "-I", "checks.py", "result.json", *wanted, where="runtime", cwd=self.folder),
            action("say what ran", self._report),
            *self._test_steps(),
            *([action("keep the verified wheel in dist", self._promote)] if own else []),
        ]

    def _install_steps(self) -> list[Step]:
        build = self.build
        steps = [action(f"write the checks to {self.layout.text(self.folder)}", self._write_checks)]
        if not self.options.develop:
            # PyTorch does not require NumPy, but warns without it.
            numpy = [name for name in self.release.requirements if name == "numpy"]
            steps += interpreter_steps(build) if self.foreign else []
            steps += [
                new_venv(build, self.venv),
                build.pip(self.venv, "install", "--quiet", "--no-compile", self._wheel(), *numpy),
            ]
        return steps

    def _test_steps(self) -> list[Step]:
        return [Step((test,), functools.partial(self._test, test=test)) for test in self.options.test]

    def _write_checks(self, _attempt: Attempt) -> None:
        remove(self.folder)
        self.folder.mkdir(parents=True)
        shutil.copyfile(TEMPLATES / "checks" / f"{self.release.checks}.py", self.folder / "checks.py")

    def _check_libraries(self, attempt: Attempt) -> None:
        from xpubuild.wheels.libraries import needs, shared_libraries

        if self.spec.windows:
            return  # Importing loads every DLL there.
        from xpubuild.wheels.portable import PLUGINS

        package, machine = self.release.package, self.build.machine
        folders = (
            [self.layout.source / package]
            if self.options.develop
            else self.venv.glob(f"lib/python*/site-packages/{package}")
        )
        # A plugin for a driver that this host lacks is simply not loaded.
        libraries = [
            path
            for folder in folders
            for path in shared_libraries(folder)
            if not any(map(path.match, (*PLUGINS, "libpti*")))
        ]
        env = machine.environment() if self.options.portable else self.build.environment.captured("runtime")
        if missing := [name for name, path in needs(machine, libraries, env).items() if path is None]:
            attempt.write("\n".join(f"error: {name}: cannot open shared object file" for name in missing))
            raise XpubuildError(
                f"The wheel needs {', '.join(missing)}, which cannot be found.",
                "If that is part of oneAPI, name the toolchain that it was built with: --toolchain.",
            )

    def _report(self, attempt: Attempt) -> None:
        result = json.loads((self.folder / "result.json").read_bytes())
        home = self.layout.source if self.options.develop else self.venv
        if not Path(result.pop("module")).resolve().is_relative_to(home.resolve()):
            raise XpubuildError(f"Another {self.release.package} was imported, not the one in {home}.", "Uninstall it.")
        attempt.result.update(result)
        ran = f"Ran on {result['gpu']}." if result["gpu"] else "Nothing ran on a GPU."
        attempt.note(f"Passed: {', '.join(result['passed'])}. {ran}")

    def _test(self, attempt: Attempt, test: str) -> None:
        env = {**venv_environment(self.build, self.venv), "XPUBUILD_SOURCE_DIR": str(self.layout.source)}
        if code := run_shell(self.build, attempt, test, env, self.folder):
            attempt.result["test_exit_code"] = code
            raise XpubuildError(
                f"The test `{test}` failed with exit code {code}.",
                f"It ran in {self.folder}, with the venv {self.venv}.",
            )

    def _promote(self, attempt: Attempt) -> None:
        from xpubuild.wheels.publishing import parts_of, publish

        bundled = self.build.checkpoints.result("wheel").get("bundled", [])
        attempt.produced(publish(self.build, self._wheel(), parts_of(self.build, bundled)), "size")


class Trial(Verify):
    """The user's tests alone, for `bisect`: a commit is good or bad by those, whatever else ails it."""

    def steps(self) -> list[Step]:
        return [*self._install_steps(), *self._test_steps()]
