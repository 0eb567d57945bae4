"""Names a compiler or ocloc by what it is, not by where it lies, so that machines can share a cache."""

import re
from collections.abc import Mapping
from pathlib import Path

import msgspec

from xpubuild.files import sha256_of, short_digest
from xpubuild.host.facts import LIBRARY_FOLDERS
from xpubuild.host.machine import Machine

# ocloc is a thin front: these do the compiling, and it loads most of them only at run time.
_GRAPHICS_LIBRARIES = ("libocloc.so*", "libigc.so*", "libigdfcl.so*", "libiga64.so*", "libopencl-clang*.so*")


class Program(msgspec.Struct, frozen=True):
    path: str = ""
    version: str = ""
    banner: str = ""
    identity: str = ""
    files: tuple[str, ...] = ()  # as the build sees them; if one changes, so may the identity


def _identified(machine: Machine, path: Path, banner: str, version: str, parts: list[Path]) -> Program:
    files = {machine.path(part): part for part in (path, *parts) if machine.path(part).is_file()}
    identity = short_digest(banner, sorted(map(sha256_of, files)))
    return Program(str(path), version, banner, identity, tuple(map(str, files.values())))


def _banner(machine: Machine, path: Path, env: Mapping[str, str], *arguments: str) -> str:
    answer = machine.capture([str(path), *arguments], {**env, "LC_ALL": "C"})
    return next(iter(answer.everything.splitlines()), "")


def sycl_compiler(machine: Machine, path: Path, env: Mapping[str, str]) -> Program:
    banner = _banner(machine, path, env, "--version")
    version = re.search(r"\b20\d\d\.\d+\.\d+", banner)
    return _identified(machine, path, banner, version[0] if version else "", [])


def host_compiler(machine: Machine, path: Path, env: Mapping[str, str]) -> Program:
    """gcc or MSVC. Any other has no version here, since torch-xpu-ops refuses it."""
    if path.stem.lower() == "cl":
        banner = _banner(machine, path, env)
        version = re.search(r"\b19\.\d+\.\d+", banner)
        return _identified(machine, path, banner, version[0] if version else "", [])
    proper = _banner(machine, path, env, "-print-prog-name=cc1plus")
    banner = _banner(machine, path, env, "--version")
    number = _banner(machine, path, env, "-dumpfullversion") if Path(proper).is_absolute() else ""
    return _identified(machine, path, banner, number if number[:1].isdigit() else "", [Path(proper)] if number else [])


def offline_compiler(machine: Machine, path: Path, env: Mapping[str, str]) -> Program:
    folders = [Path(folder) for folder in env.get("LD_LIBRARY_PATH", "").split(":") if folder.startswith("/")]
    folders += [path.parent, path.parent.parent / "lib", *(Path("/", folder) for folder in LIBRARY_FOLDERS)]
    libraries = [
        folder / found.name
        for folder in dict.fromkeys(folders)
        for pattern in _GRAPHICS_LIBRARIES
        for found in sorted(machine.path(folder).glob(pattern))
    ]
    return _identified(machine, path, "", "", libraries)
