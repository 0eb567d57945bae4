"""Steps that make a venv of the build's Python, and what goes into the build's own."""

from pathlib import Path

from xpubuild.engine.stage import Attempt, Step
from xpubuild.environment.build import Build
from xpubuild.environment.runner import Runner
from xpubuild.files import remove
from xpubuild.provision import conda

# From this version on, pip reports the checksums of what it installs.
RECENT_PIP = "pip>=23"


def requirements(build: Build) -> list[str]:
    release = build.release
    names = [*release.build_tools, *release.requirements, *release.runtime_pins]
    names += release.route_tools.get(build.spec.backend, ())
    if build.options.brings_its_runtime or build.spec.distro.tags_manylinux:
        names.append("patchelf")
    if build.spec.distro.tags_manylinux:
        names.append("auditwheel>=6.4")
    return names


def locked_requirements(build: Build) -> list[str]:
    return [f"{name}=={version}" for name, version in build.resolved.python_packages.items()]


def requirements_without_mkl(build: Build) -> list[str]:
    """MKL is installed apart, without its dependencies."""
    locked = [pin for pin in locked_requirements(build) if not pin.startswith("mkl")]
    return requirements(build) + locked


def interpreter_steps(build: Build) -> list[Step]:
    prefix = conda.python_prefix(build)
    if prefix is None or prefix.is_complete:
        return []
    return [conda.create_step(build, prefix)]


def new_venv(runner: Runner, venv: Path) -> Step:
    argv: list[object] = [runner.build.python.path, "-m", "venv"]
    if runner.build.release.system_site_packages:
        argv.append("--system-site-packages")
    fix = "On Debian and Ubuntu, this Python needs its -venv package."
    command = runner.command(*argv, venv, where="clean", doing="making a venv", fix=fix)

    def run(attempt: Attempt) -> None:
        remove(venv)
        command.run(attempt)

    return command.instead(run)
