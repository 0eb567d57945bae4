"""Finds the system's programs that a build leans on. Each is looked for afresh, since `system` may install it."""

import re
from pathlib import Path

from xpubuild.config.recipes import numbers
from xpubuild.environment.build import Build

# The first with a statistics log and remote storage.
OLDEST_CCACHE = (4, 4)
SYSTEM_PROGRAMS = Path("/usr/bin")


def find_ccache(build: Build) -> Path | None:
    if build.spec.windows:
        return None
    if not build.can_inspect_system:
        return SYSTEM_PROGRAMS / "ccache"
    ccache = build.machine.which("ccache")
    if ccache is None:
        return None
    version = re.search(r"[\d.]+", build.machine.capture([str(ccache), "--version"]).text)
    if version is None or numbers(version[0]) < OLDEST_CCACHE:
        return None
    return ccache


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
    machine, chosen = build.machine, build.options.variables
    system_path = machine.environment()["PATH"]
    usual_names = [f"g++{suffix}" for suffix in build.spec.distro.gcc_suffixes]
    installed = [name for name in usual_names if machine.which(name, system_path)]
    cxx = chosen.get("CXX", (installed or usual_names)[0])
    cc = chosen.get("CC", cxx.replace("g++", "gcc"))
    return {
        "gcc": machine.which(cc, system_path) or SYSTEM_PROGRAMS / cc,
        "g++": machine.which(cxx, system_path) or SYSTEM_PROGRAMS / cxx,
    }
