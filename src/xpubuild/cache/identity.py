"""Names a compiler or ocloc by what it is, not by where it lies, so that machines can share a cache."""

import posixpath
import re
from collections.abc import Mapping
from pathlib import Path

import msgspec
from msgspec.structs import replace

from xpubuild.files import sha256_of, short_digest
from xpubuild.system.facts import LIBRARY_DIRECTORIES
from xpubuild.system.machine import Machine

# These libraries do the compiling for ocloc. They are listed here because it loads most of them only at run time.
_GRAPHICS_LIBRARIES = ("libocloc.so*", "libigc.so*", "libigdfcl.so*", "libiga64.so*", "libopencl-clang*.so*")


class Program(msgspec.Struct, frozen=True):
    path: str = ""
    version: str = ""
    banner: str = ""
    identity: str = ""
    # The paths are as the build sees them. If one of these files changes, the identity may change too.
    files: tuple[str, ...] = ()
    includes: tuple[str, ...] = ()  # the directories in which a compiler looks for headers by itself


def sycl_compiler(machine: Machine, path: Path, env: Mapping[str, str]) -> Program:
    banner = _first_line(machine, path, env, "--version")
    version = _version_in(banner, r"\b20\d\d\.\d+\.\d+")
    # The open-source one, which PyTorch's FindSYCLToolkit.cmake counts like this.
    if found := re.match(r"DPC\+\+ compiler (\d+)(\.\d+\.\d+)", banner):
        version = f"{2019 + int(found[1])}{found[2]}"
    program = _identified(machine, path, banner, version, [])
    return program if path.suffix == ".exe" else replace(program, includes=_includes(machine, path, env, "-fsycl"))


def host_compiler(machine: Machine, path: Path, env: Mapping[str, str]) -> Program:
    """gcc or MSVC. Any other compiler gets no version here, since torch-xpu-ops refuses it."""
    if path.stem.lower() == "cl":
        return replace(_msvc(machine, path, env), includes=tuple(filter(None, env.get("INCLUDE", "").split(";"))))
    return replace(_gcc(machine, path, env), includes=_includes(machine, path, env))


def _includes(machine: Machine, path: Path, env: Mapping[str, str], *options: str) -> tuple[str, ...]:
    # CPATH has a place of its own in the order.
    env = {name: value for name, value in env.items() if name != "CPATH"} | {"LC_ALL": "C"}
    answer = machine.capture([str(path), *options, "-v", "-fsyntax-only", "-x", "c++", "/dev/null"], env).everything
    # The compiler does not say where an absent one would stand.
    directories = re.findall(r'ignoring nonexistent directory "(.+)"', answer)
    for listing in re.findall(r"(?s)<\.\.\.> search starts here:\n(.*?)End of search list", answer):
        directories += map(str.strip, listing.splitlines())
    return tuple(dict.fromkeys(map(posixpath.normpath, directories)))


def offline_compiler(machine: Machine, path: Path, env: Mapping[str, str], self_contained: bool = False) -> Program:
    """A `self_contained` ocloc loads the libraries that lie beside it, and none of the system's."""
    directories = _library_directories(path, env)
    if self_contained:
        directories = [path.parent.parent / "lib"]
    libraries = []
    for directory in directories:
        for pattern in _GRAPHICS_LIBRARIES:
            libraries += [directory / found.name for found in sorted(machine.path(directory).glob(pattern))]
    return _identified(machine, path, "", "", libraries)


def _msvc(machine: Machine, path: Path, env: Mapping[str, str]) -> Program:
    # The banner is on standard error and in the user's language, so only the number can be looked for.
    answer = machine.capture([str(path)], env).everything
    version = _version_in(answer, r"\b19\.\d+\.\d+")
    banner = next((line for line in answer.splitlines() if version in line), "")
    return _identified(machine, path, banner, version, [])


def _gcc(machine: Machine, path: Path, env: Mapping[str, str]) -> Program:
    # g++ is a driver, and cc1plus does the compiling. Other compilers just repeat the name, without a directory.
    cc1plus = Path(_first_line(machine, path, env, "-print-prog-name=cc1plus"))
    banner = _first_line(machine, path, env, "--version")
    if not cc1plus.is_absolute():
        return _identified(machine, path, banner, "", [])
    answer = _first_line(machine, path, env, "-dumpfullversion")
    if not answer:
        return _identified(machine, path, banner, "", [])
    # A gcc before 7 answers with an error.
    return _identified(machine, path, banner, _version_in(answer, r"^\d.*"), [cc1plus])


def _library_directories(ocloc: Path, env: Mapping[str, str]) -> list[Path]:
    directories = [
        Path(directory) for directory in env.get("LD_LIBRARY_PATH", "").split(":") if directory.startswith("/")
    ]
    directories += [ocloc.parent, ocloc.parent.parent / "lib"]
    directories += [Path("/", directory) for directory in LIBRARY_DIRECTORIES]
    return list(dict.fromkeys(directories))


def _identified(machine: Machine, path: Path, banner: str, version: str, parts: list[Path]) -> Program:
    """`parts` are further files that decide what the program writes."""
    # Inside a sandbox, a file has another path on the host than the one that the build sees.
    by_host_path = {machine.path(part): part for part in (path, *parts) if machine.path(part).is_file()}
    identity = short_digest(banner, sorted(map(sha256_of, by_host_path)))
    return Program(str(path), version, banner, identity, tuple(map(str, by_host_path.values())))


def _first_line(machine: Machine, path: Path, env: Mapping[str, str], *arguments: str) -> str:
    answer = machine.capture([str(path), *arguments], {**env, "LC_ALL": "C"})
    return next(iter(answer.everything.splitlines()), "")


def _version_in(text: str, pattern: str) -> str:
    match = re.search(pattern, text)
    if match is None:
        return ""
    return match[0]
