"""Finds out what this host is, and which GPUs and driver it has."""

import functools
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

import platformdirs

from xpubuild.config import recipes
from xpubuild.resolve.facts import HostFacts
from xpubuild.system import process
from xpubuild.system.inherited import clean_environment, find_compiler, find_program

LIBRARY_DIRECTORIES = ("usr/lib/x86_64-linux-gnu", "usr/lib64", "usr/local/lib")
_REPOSITORY_FILES = ("etc/apt/sources.list", "etc/apt/sources.list.d/*", "etc/yum.repos.d/*", "etc/zypp/repos.d/*")
_INTEL_VENDOR = "0x8086"
_DISPLAY_CLASS = "0x03"
_WSL_POWERSHELL = "/mnt/c/Windows/System32/WindowsPowerShell/v1.0/powershell.exe"


@functools.cache
def host_facts() -> HostFacts:
    wsl = "microsoft" in platform.release().lower()
    find_gpu_ids: Callable[[], tuple[str, ...]] = sysfs_gpu_ids
    if wsl or sys.platform == "win32":
        find_gpu_ids = listed_gpu_ids
    return HostFacts(
        identity=identity(),
        wsl=wsl,
        home=Path.home(),
        cache=platformdirs.user_cache_path("xpubuild", appauthor=False),
        gpu_ids=functools.cache(find_gpu_ids),
        driver_stream=functools.cache(driver_stream),
        oclocs_targets=_oclocs_targets,
        gcc_version=_gcc_version,
    )


def _oclocs_targets(cache: Path) -> set[str]:
    """Of the user's, and of those that xpubuild has fetched."""
    programs = filter(None, [find_program("ocloc"), *cache.glob("toolchains/ocloc-*/bin/ocloc")])
    answers = (process.capture([str(program), "compile", "--help"], clean_environment()) for program in programs)
    listed = re.findall(r"<device_type> can be: (.*)", "\n".join(answer.everything for answer in answers))
    return set(re.split(r"[ ,]+", " ".join(line.partition("ip version")[0] for line in listed)))


def _gcc_version(name: str) -> str:
    program = find_compiler(name)
    return process.capture([str(program), "-dumpfullversion"], clean_environment()).text if program else ""


def identity() -> str:
    if sys.platform == "win32":
        return f"windows {kernel_version()}"
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return sys.platform
    return identity_of(release)


def identity_of(release: Mapping[str, str]) -> str:
    """From os-release. A derivative also names its base, if that has a recipe: "linuxmint 22, ubuntu noble"."""
    version, like = release.get("VERSION_ID", ""), release.get("ID_LIKE", "").split()
    own = f"{release['ID']} {version}".strip()
    bases = [f"{base} {release.get(f'{base.upper()}_CODENAME') or release.get('VERSION_CODENAME')}" for base in like]
    bases += [f"{base} {version}" for base in like if base in ("rhel", "sles")]
    known = next((name for name in (own, *bases) if recipes.distro_for(name, wsl=False)), own)
    return own if known == own else f"{own}, {known}"


def kernel_version() -> str:
    if sys.platform == "win32":
        return platform.version()
    return platform.release()


def is_root() -> bool:
    return sys.platform != "win32" and os.geteuid() == 0


def sysfs_gpu_ids(root: Path = Path("/")) -> tuple[str, ...]:
    """Intel's display controllers on the PCI bus, whether or not a driver has bound them."""
    found = []
    for device in sorted(root.glob("sys/bus/pci/devices/*")):
        vendor, kind, number = ((device / name).read_text().strip() for name in ("vendor", "class", "device"))
        if vendor == _INTEL_VENDOR and kind.startswith(_DISPLAY_CLASS):
            found.append(number.removeprefix("0x").upper())
    return tuple(found)


def listed_gpu_ids() -> tuple[str, ...]:
    """Intel's GPUs in Windows' device list. WSL2 asks there too, since its own bus has only a virtual adapter."""
    return tuple(re.findall(r"VEN_8086&DEV_([0-9A-F]{4})", video_controllers("ForEach-Object PNPDeviceID")))


def video_controllers(selection: str) -> str:
    """What PowerShell's `selection` prints of Windows' GPUs, in capitals. Empty if it cannot be asked."""
    powershell = shutil.which("powershell.exe") or _WSL_POWERSHELL
    query = f"Get-CimInstance Win32_VideoController | {selection}"
    try:
        listing = subprocess.run(
            [powershell, "-NoProfile", "-Command", query], capture_output=True, stdin=subprocess.DEVNULL, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return listing.stdout.decode(errors="replace").upper()


def has_library(name: str, root: Path = Path("/")) -> bool:
    return any(os.path.lexists(root / directory / name) for directory in LIBRARY_DIRECTORIES)


def has_driver(root: Path = Path("/")) -> bool:
    return has_library("libze_intel_gpu.so.1", root) and has_library("libze_loader.so.1", root)


def repository_texts(root: Path = Path("/")) -> list[str]:
    """The package managers' source lists, without their comments."""
    texts = []
    for pattern in _REPOSITORY_FILES:
        for path in sorted(root.glob(pattern)):
            if path.suffix in (".list", ".sources", ".repo") and os.access(path, os.R_OK):
                texts.append(re.sub(r"(?m)^\s*#.*", "", path.read_text(errors="replace")))
    return texts


def driver_stream(root: Path = Path("/")) -> str | None:
    """None if there is no driver, and empty if it comes from none of Intel's repositories."""
    if not has_driver(root):
        return None
    intel = [text for text in repository_texts(root) if re.search(r"\bunified\b|intel\.com/gpu", text)]
    if not intel:
        return ""
    if any("/lts/" in text for text in intel):
        return "lts"
    return "rolling"
