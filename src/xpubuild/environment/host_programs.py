"""Finds the system's programs that a build leans on. Each is looked for afresh, since `system` may install it."""

import re
from pathlib import Path

from xpubuild.config.recipes import numbers
from xpubuild.environment.build import Build
from xpubuild.system.inherited import LINUX_PATH, find_compiler

# The first with a statistics log and remote storage.
OLDEST_CCACHE = (4, 4)
SYSTEM_PROGRAMS = Path("/usr/bin")


def find_ccache(build: Build) -> Path | None:
    return _ccache_and_version(build)[0]


def ccache_version(build: Build) -> str:
    """Empty if there is no usable ccache, or if it cannot be asked yet."""
    return _ccache_and_version(build)[1]


def _ccache_and_version(build: Build) -> tuple[Path | None, str]:
    if build.spec.windows:
        return None, ""
    if not build.can_inspect_system:
        return SYSTEM_PROGRAMS / "ccache", ""
    ccache = build.machine.which("ccache")
    if ccache is None:
        return None, ""
    banner = build.machine.capture([str(ccache), "--version"]).text
    version = re.search(r"[\d.]+", banner)
    if version is None or numbers(version[0]) < OLDEST_CCACHE:
        return None, ""
    return ccache, banner.partition("\n")[0].removeprefix("ccache version ")


def find_distcc(build: Build) -> Path | None:
    if build.spec.windows or not build.options.distcc:
        return None
    if not build.can_inspect_system:
        return SYSTEM_PROGRAMS / "distcc"
    return build.machine.which("distcc")


def find_own_ocloc(build: Build) -> Path | None:
    """One that the user put on PATH, as opposed to the system's."""
    found = build.machine.which("ocloc")
    if found is None or found.parent == SYSTEM_PROGRAMS:
        return None
    return found


def host_compilers(build: Build) -> dict[str, Path]:
    """The C and C++ compilers that plain `gcc` and `g++` are to mean."""
    chosen = build.options.variables
    cxx = _named(build, chosen["CXX"]) if "CXX" in chosen else _usual(build)
    beside = cxx.with_name(re.sub(r"g\+\+|c\+\+", lambda name: {"g++": "gcc", "c++": "cc"}[name[0]], cxx.name))
    return {"gcc": _named(build, chosen["CC"]) if "CC" in chosen else beside, "g++": cxx}


def own_compiler(build: Build) -> Path | None:
    """One from a module or from conda, as opposed to the system's."""
    if build.spec.windows or not build.spec.on_host:
        return None
    compiler = host_compilers(build)["g++"]
    return None if str(compiler.parent) in _system_path(build).split(":") else compiler


def _system_path(build: Build) -> str:
    return ":".join(filter(None, [build.spec.distro.gcc_directory, LINUX_PATH]))


def _usual(build: Build) -> Path:
    distro = build.spec.distro
    if not distro.manager:
        return _named(build, "g++")
    names = [f"g++{suffix}" for suffix in distro.gcc_suffixes]
    installed = (build.machine.which(name, distro.gcc_directory or LINUX_PATH) for name in names)
    return next(filter(None, installed), Path(distro.gcc_directory or SYSTEM_PROGRAMS, names[0]))


def _named(build: Build, name: str) -> Path:
    found = find_compiler(name) if build.spec.on_host else build.machine.which(name, _system_path(build))
    if found:
        return found
    # The workdir may be used from a shell in which that module is not loaded.
    last = build.results.env().programs.get("host")
    if last and build.exists(beside := Path(last.path).parent / name):
        return beside
    return SYSTEM_PROGRAMS / name
