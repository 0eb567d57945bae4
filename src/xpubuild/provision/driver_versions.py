"""Finds out which version of the GPU driver this host has."""

import re
from collections.abc import Collection
from pathlib import Path

from xpubuild.provision.package_managers import MANAGERS
from xpubuild.system import facts
from xpubuild.system.machine import Machine

DRIVER_LIBRARY = "libze_intel_gpu.so"
_LIBRARIES = (DRIVER_LIBRARY, "libze_loader.so")


def of_packages(names: Collection[str]) -> dict[str, str]:
    """The version of each of these packages that is installed."""
    machine = Machine()
    for manager in MANAGERS.values():
        if machine.which(manager.listing[0]):
            return {name: version for name, version in manager.versions(machine).items() if name in names}
    return {}


def of_libraries(root: Path = Path("/")) -> dict[str, str]:
    """Each library's link leads to a file that has the whole version in its name."""
    versions = {}
    for name in _LIBRARIES:
        for directory in facts.LIBRARY_DIRECTORIES:
            link = root / directory / f"{name}.1"
            if link.exists():
                versions[name] = link.resolve().name.removeprefix(f"{name}.")
    return versions


def of_windows() -> list[str]:
    listing = facts.video_controllers("ForEach-Object { $_.PNPDeviceID + ' ' + $_.DriverVersion }")
    return re.findall(r"VEN_8086\S* (\d+\.\d+\.\d+\.\d+)", listing)
