"""Asks the dynamic loader what a package's libraries need."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from xpubuild.system.machine import Machine


def shared_libraries(directory: Path) -> list[Path]:
    return sorted(path for path in directory.rglob("*.so*") if path.is_file() and _is_elf(path))


def _is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def matches_any(name: str, patterns: Sequence[str]) -> bool:
    return any(Path(name).match(pattern) for pattern in patterns)


def needs(machine: Machine, libraries: Sequence[Path], env: Mapping[str, str]) -> dict[str, Path | None]:
    """Every library that these need, directly or not, and where it is found."""
    if not libraries:
        return {}
    listing = machine.capture(["ldd", *map(str, libraries)], {**env, "LC_ALL": "C"}).everything
    found: dict[str, Path | None] = {}
    for name, path in re.findall(r"(?m)^\s+(\S+) => (/.*) \(0x", listing):
        found[name] = Path(path)
    for name in re.findall(r"(?m)^\s+(\S+) => not found", listing):
        found[name] = None
    return found
