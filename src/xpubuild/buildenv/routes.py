"""The commands of PyTorch's two build systems: setup.py, and scikit-build-core from 2.14 on."""

from pathlib import Path

from xpubuild.buildenv.build import Build
from xpubuild.engine.stage import Step


def configure_command(build: Build) -> Step:
    if build.spec.route == "setuptools":
        # Without --cmake, setup.py ignores changed variables.
        return _setup(build, "build", "--cmake", "--cmake-only")
    # It has no configure-only mode: build a target that compiles nothing, and install nothing.
    nothing = (
        "--config-settings=build.targets=list_install_components",
        "--config-settings=install.components=xpubuild-none",
    )
    return _pip(build, "wheel", "--wheel-dir", build.layout.scratch / "configure", *nothing, ".")


def default_target(build: Build) -> str:
    return "install" if build.spec.route == "setuptools" else "all"


def wheel_command(build: Build, folder: Path) -> Step:
    if build.spec.route == "setuptools":
        return _setup(build, "bdist_wheel", "--dist-dir", folder)
    return _pip(build, "wheel", "--wheel-dir", folder, ".")


def editable_command(build: Build) -> Step:
    if build.spec.route == "setuptools":
        return _setup(build, "develop", "--no-deps")
    return _pip(build, "install", "--editable", ".")


def _setup(build: Build, *arguments: object) -> Step:
    return build.command("python", "setup.py", *arguments, cwd=build.layout.source)


def _pip(build: Build, action: str, *arguments: object) -> Step:
    # The tree forwards CMAKE_* variables itself, but only after project(), which is too late for this one.
    include = f"--config-settings=cmake.define.CMAKE_PROJECT_INCLUDE={(build.layout.env / 'include.cmake').as_posix()}"
    build_type = {"debug": "Debug", "profile": "RelWithDebInfo"}.get(build.options.profile, "Release")
    options = (
        "--verbose",
        "--no-build-isolation",
        "--no-deps",
        "--config-settings=build-dir=build",
        f"--config-settings=cmake.build-type={build_type}",
        include,
    )
    return build.command("python", "-m", "pip", action, *options, *arguments, cwd=build.layout.source)
