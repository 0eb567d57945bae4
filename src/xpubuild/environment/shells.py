"""The two environments of `xpubuild shell`: the build's own, and one for using what it built."""

import os
from pathlib import Path
from typing import NamedTuple

from xpubuild.config.layout import site_packages
from xpubuild.environment.build import Build
from xpubuild.environment.capture import capture_build
from xpubuild.environment.jobs import choose_jobs
from xpubuild.environment.runner import Runner


class ShellEnvironment(NamedTuple):
    variables: dict[str, str]
    venv: Path


def for_building(build: Build) -> ShellEnvironment:
    env, toolchain = capture_build(build, choose_jobs(build)), build.spec.toolchain
    if toolchain and toolchain.run_libraries:
        # The build's own are too few for a kernel to run.
        env["LD_LIBRARY_PATH"] += f"{os.pathsep}{toolchain.run_libraries}"
    return ShellEnvironment(env, build.layout.venv)


def for_using(build: Build) -> ShellEnvironment:
    """The package and the tools to build against it, with none of the build's flags."""
    layout, package = build.layout, build.release.package
    has_the_wheel = not layout.checkout and _verify_has_the_last_build(build)
    venv = layout.verify / "venv" if has_the_wheel else layout.venv
    env = Runner(build).in_venv(venv)
    env |= {name: value for name, value in os.environ.items() if name.startswith("HF_") or name == "PYTHONPATH"}

    def extend(name: str, *first: Path, last: Path | None = None) -> None:
        env[name] = os.pathsep.join(map(str, filter(None, [*first, env.get(name), last])))

    # The chosen gcc, and the build's CMake and ninja.
    extend("PATH", layout.env / "bin", last=layout.programs(layout.venv))
    extend("CMAKE_PREFIX_PATH", *(_installed_in(venv, package) or [layout.source / package]))
    if not (has_the_wheel or layout.checkout):
        # `compile` installs the libraries there.
        extend("PYTHONPATH", layout.source)
    return ShellEnvironment(env, venv)


def _verify_has_the_last_build(build: Build) -> bool:
    """Even if a test then failed. A build that stopped before `verify` has left something newer."""
    layout = build.layout
    installed = _installed_in(layout.verify / "venv", f"{build.release.package}-{build.version}.dist-info")
    built = [*layout.build.glob(".ninja_log"), *layout.workdir.glob("wheel/*.whl")]
    return bool(installed) and all(file.stat().st_mtime_ns <= installed[0].stat().st_mtime_ns for file in built)


def _installed_in(venv: Path, name: str) -> list[Path]:
    return [path for packages in site_packages(venv) for path in packages.glob(name)]
