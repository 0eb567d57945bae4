"""The commands of PyTorch's two build systems: setup.py, and scikit-build-core from 2.14 on."""

import re
from abc import ABC, abstractmethod
from functools import partial
from pathlib import Path

from xpubuild.cache.wrappers import wrappers_directory
from xpubuild.config.layout import site_packages
from xpubuild.engine.stage import Attempt, Step, run_step
from xpubuild.environment.runner import Runner
from xpubuild.files import remove, update_file
from xpubuild.source.build_tree import install_manifest
from xpubuild.templates import render

_CONFIGURING, _PACKING, _INSTALLING = "running CMake", "packing the wheel", "installing the checkout as editable"
_DEVELOP = ("develop", "--no-deps")


class Backend(ABC):
    default_target: str

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.layout = runner.build.layout

    @abstractmethod
    def configure(self) -> Step: ...

    @abstractmethod
    def pack(self, directory: Path) -> Step: ...

    @abstractmethod
    def install_editable(self) -> Step: ...

    @abstractmethod
    def update_editable(self) -> Step:
        """For an editable install of which only the compiled files are out of date."""


class Setuptools(Backend):
    default_target = "install"

    def configure(self) -> Step:
        # Without --cmake, setup.py ignores changed variables.
        return self._setup(_CONFIGURING, "build", "--cmake", "--cmake-only")

    def pack(self, directory: Path) -> Step:
        # The stage compresses it faster.
        return self._after_compile(_PACKING, "bdist_wheel", "--compression", "stored", "--dist-dir", directory)

    def install_editable(self) -> Step:
        return self._setup(_INSTALLING, *_DEVELOP)

    def update_editable(self) -> Step:
        return self._after_compile(_INSTALLING, *_DEVELOP)

    def _after_compile(self, doing: str, *arguments: object) -> Step:
        command = partial(self._setup, doing, *arguments)
        return command().with_action(lambda attempt: command(env=self._without_ninja()).run(attempt))

    def _without_ninja(self) -> dict[str, str]:
        """Right after the first, a second ninja would run CMake and link again, and from 2.9 on compile again too."""
        if self.layout.windows or not self.runner.has_compiled:
            return {}
        directory = wrappers_directory(self.layout) / "built"
        script = render("cmake-without-building.sh", cmake=self.layout.program(self.layout.venv, "cmake"))
        update_file(directory / "cmake", script, 0o755)
        return {"PATH": f"{directory}:{self.runner.environment('build')['PATH']}"}

    def _setup(self, doing: str, *arguments: object, env: dict[str, str] | None = None) -> Step:
        return self.runner.command("python", "setup.py", *arguments, cwd=self.layout.source, env=env, doing=doing)


class ScikitBuildCore(Backend):
    default_target = "all"

    def configure(self) -> Step:
        # It has no configure-only mode: build a target that compiles nothing, and install nothing.
        nothing = (
            "--config-settings=build.targets=list_install_components",
            "--config-settings=install.components=xpubuild-none",
        )
        return self._pip(_CONFIGURING, "wheel", "--wheel-dir", self.layout.scratch / "configure", *nothing, ".")

    def pack(self, directory: Path) -> Step:
        return self._pip(_PACKING, "wheel", "--wheel-dir", directory, ".")

    def install_editable(self) -> Step:
        return self._pip(_INSTALLING, "install", "--config-settings=install.strip=false", "--editable", ".")

    def update_editable(self) -> Step:
        anew = self.install_editable()

        def run(attempt: Attempt) -> None:
            if self.layout.windows or not self._install_over(attempt):
                anew.run(attempt)

        return anew.with_action(run)

    def _install_over(self, attempt: Attempt) -> bool:
        """pip would run CMake, and zip and unpack every library. Says whether it could be done without."""
        build = self.layout.build
        cache = (build / "CMakeCache.txt").read_text(errors="replace")
        # CMake's rules name the temporary directory of which pip last made a wheel.
        staged = re.search(r"(?m)^SKBUILD_PLATLIB_DIR:\w+=/(.+)", cache)
        files = install_manifest(self.layout)
        if not (staged and files and all(file.startswith(f"/{staged[1]}/") for file in files)):
            return False
        root = self.layout.scratch / "install"
        remove(root)
        (root / staged[1]).parent.mkdir(parents=True)
        (root / staged[1]).symlink_to(site_packages(self.layout.venv)[0])
        run_step(self.runner.command("cmake", "--install", build, env={"DESTDIR": str(root)}), attempt)
        # pip's record must list each file.
        return install_manifest(self.layout) == files

    def _pip(self, doing: str, action: str, *arguments: object) -> Step:
        build_types = {"debug": "Debug", "profile": "RelWithDebInfo"}
        chosen = self.runner.build.options
        build_type = chosen.variables.get("CMAKE_BUILD_TYPE") or build_types.get(chosen.profile, "Release")
        options = (
            "--verbose",
            "--no-build-isolation",
            "--no-deps",
            "--config-settings=build-dir=build",
            f"--config-settings=cmake.build-type={build_type}",
            # The tree forwards CMAKE_* variables itself, but only after project(), which is too late for this one.
            f"--config-settings=cmake.define.CMAKE_PROJECT_INCLUDE={self.layout.cmake_include.as_posix()}",
        )
        pip = ("python", "-m", "pip", action)
        return self.runner.command(*pip, *options, *arguments, cwd=self.layout.source, doing=doing)


def backend_of(runner: Runner) -> Backend:
    if runner.build.spec.backend == "setuptools":
        return Setuptools(runner)
    return ScikitBuildCore(runner)
