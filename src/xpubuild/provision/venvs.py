"""Steps that make a venv of the build's Python, and what goes into the build's own."""

import shutil
from pathlib import Path

from xpubuild.cache.launcher import stamp
from xpubuild.config.layout import site_packages
from xpubuild.config.recipes import series_of
from xpubuild.engine.stage import Attempt, Step
from xpubuild.environment.build import Build
from xpubuild.environment.runner import Runner
from xpubuild.files import remove, remove_partials, replacing, short_digest
from xpubuild.provision import conda
from xpubuild.system import locks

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
    """Python takes seconds to put pip into a venv. So it does that once, and later venvs get a copy from the cache."""
    build = runner.build

    def command(*options: str) -> Step:
        if build.release.system_site_packages:
            options += ("--system-site-packages",)
        fix = "On Debian and Ubuntu, this Python needs its -venv package."
        argv = (build.python.path, "-m", "venv", *options, venv)
        return runner.command(*argv, where="clean", doing="making a venv", fix=fix)

    def run(attempt: Attempt) -> None:
        remove(venv)
        seed = _seed_of(build)
        with locks.lock_entry(seed, attempt.note):
            if build.options.redo == attempt.stage or not seed.is_dir():
                command().run(attempt)
                _keep_seed(venv, seed)
            else:
                command("--without-pip").run(attempt)
                shutil.copytree(seed, site_packages(venv)[0], dirs_exist_ok=True)
                _write_pip_scripts(build, venv)

    return command().with_action(run)


def _seed_of(build: Build) -> Path:
    python = build.python.path
    identity = short_digest(build.system_name, str(python), stamp(str(build.machine.path(python))))
    return build.layout.cache / "pythons" / f"pip-{identity}"


def _keep_seed(venv: Path, seed: Path) -> None:
    remove_partials(seed.parent, seed.name)
    with replacing(seed) as partial:
        shutil.copytree(site_packages(venv)[0], partial)
        remove(seed)


def _write_pip_scripts(build: Build, venv: Path) -> None:
    """They name their own venv's Python, and so cannot be copied."""
    from distlib.scripts import ScriptMaker, enquote_executable

    maker = ScriptMaker(None, str(build.layout.programs(venv)))
    maker.executable, maker.variants = enquote_executable(str(build.layout.python(venv))), {""}
    names = dict.fromkeys(("pip", "pip3", f"pip{series_of(build.python.version)}"))
    maker.make_multiple([f"{name} = pip._internal.cli.main:main" for name in names])
