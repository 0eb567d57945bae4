"""What only Windows has: job objects, the registry, and Visual Studio."""

import ctypes
import functools
import os
import struct
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from xpubuild.config.recipes import numbers

VSWHERE = r"Microsoft Visual Studio\Installer\vswhere.exe"
VSWHERE_ARGUMENTS = ("-latest", "-products", "*", "-version", "[17.0,18.0)", "-property", "installationPath")

_JOB_OBJECT_LIMIT_BREAKAWAY_OK = 0x800
_JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE = 0x2000
_JOB_OBJECT_EXTENDED_LIMIT_INFORMATION = 9


class VisualStudio(NamedTuple):
    directory: Path
    toolsets: tuple[str, ...]  # oldest first

    def newest_toolset(self, up_to: str) -> str:
        """Empty if every toolset is newer than `up_to`. An empty `up_to` sets no limit."""
        for name in reversed(self.toolsets):
            if not up_to or numbers(name)[:2] <= numbers(up_to):
                return name
        return ""


@functools.cache
def visual_studio() -> VisualStudio | None:
    vswhere = Path(os.environ.get("PROGRAMFILES(X86)", r"C:\Program Files (x86)"), VSWHERE)
    if not vswhere.is_file():
        return None
    found = subprocess.run([vswhere, *VSWHERE_ARGUMENTS, "-utf8"], capture_output=True, stdin=subprocess.DEVNULL)
    directory = found.stdout.decode(errors="replace").strip()
    toolsets = sorted((path.name for path in Path(directory, "VC/Tools/MSVC").glob("*")), key=numbers)
    if not directory or not toolsets:
        return None
    return VisualStudio(Path(directory), tuple(toolsets))


@functools.cache
def end_children_with_this_process() -> None:
    """Join a job object that kills its members when its last handle closes. This process holds the only one."""
    if sys.platform == "win32":
        from ctypes import wintypes

        kernel = ctypes.WinDLL("kernel32", use_last_error=True)
        kernel.CreateJobObjectW.restype = wintypes.HANDLE
        job = wintypes.HANDLE(kernel.CreateJobObjectW(None, None))
        flags = _JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | _JOB_OBJECT_LIMIT_BREAKAWAY_OK
        # The structure is 144 bytes long. Only LimitFlags, at byte 16, is set.
        limits = ctypes.create_string_buffer(struct.pack("16xI", flags), 144)
        limited = kernel.SetInformationJobObject(job, _JOB_OBJECT_EXTENDED_LIMIT_INFORMATION, limits, len(limits))
        if not limited:
            raise ctypes.WinError(ctypes.get_last_error())
        this_process = wintypes.HANDLE(-1)
        joined = kernel.AssignProcessToJobObject(job, this_process)
        if not joined:
            raise ctypes.WinError(ctypes.get_last_error())


def is_administrator() -> bool:
    administrator = False
    if sys.platform == "win32":
        administrator = bool(ctypes.windll.shell32.IsUserAnAdmin())
    return administrator


def has_long_paths() -> bool:
    enabled = False
    if sys.platform == "win32":
        import winreg

        try:
            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, r"SYSTEM\CurrentControlSet\Control\FileSystem") as key:
                enabled = bool(winreg.QueryValueEx(key, "LongPathsEnabled")[0])
        except OSError:
            pass
    return enabled


def can_make_symlinks() -> bool:
    with tempfile.TemporaryDirectory() as directory:
        try:
            os.symlink(directory, Path(directory, "link"), target_is_directory=True)
        except OSError:
            return False
    return True
