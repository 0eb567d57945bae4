"""The cores, memory and disk that a build may really use. psutil does not see cgroup limits."""

import math
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from xpubuild.files import GIGABYTE

# For the linker, the desktop and this program.
RESERVED_GIGABYTES = 1.0


def usable_cores(root: Path = Path("/")) -> int:
    cores = os.cpu_count() or 1
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
    for group in _cgroups(root, "cpu"):
        quota = _words(group / "cpu.max") or _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
        if len(quota) == 2 and quota[0].isdigit():
            cores = min(cores, math.ceil(int(quota[0]) / int(quota[1])))
    return cores


def usable_memory(root: Path = Path("/")) -> int:
    import psutil

    available: int = psutil.virtual_memory().available
    for group in _cgroups(root, "memory"):
        limit = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
        if limit and limit[0].isdigit():
            words = _words(group / "memory.stat")
            usage = dict(zip(words[::2], words[1::2], strict=False))
            # The page cache gives way, so only processes' own memory counts as used.
            used = int(usage.get("anon") or usage.get("total_rss") or 0)
            available = min(available, int(limit[0]) - used)
    return max(available, 0)


def fitting_jobs(cores: int, memory: int, gigabytes_per_job: float) -> int:
    return max(1, min(cores, int((memory / GIGABYTE - RESERVED_GIGABYTES) / gigabytes_per_job)))


def nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists() or folder == folder.parent)


def free_disk(path: Path) -> int:
    return shutil.disk_usage(nearest_existing(path)).free


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's groups and their ancestors, in cgroup v1 and v2: the tightest limit counts."""
    mount = root / "sys/fs/cgroup"
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            top = mount / controller if controllers else mount
            group = top / path.lstrip("/")
            yield from (folder for folder in (group, *group.parents) if folder.is_relative_to(top))


def _words(path: Path) -> list[str]:
    return _read(path).split()


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
