"""The cores, memory and disk that a build may really use. psutil does not see cgroup limits."""

import math
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from xpubuild.files import GIGABYTE

# The memory that is left to the linker, the desktop and this program.
RESERVED_GIGABYTES = 1.0
_PF_AVX2_INSTRUCTIONS_AVAILABLE = 40


def usable_cores(root: Path = Path("/")) -> int:
    cores = os.cpu_count() or 1
    if sys.platform == "linux":
        cores = len(os.sched_getaffinity(0))
    for group in _cgroups(root, "cpu"):
        limit = _core_limit(group)
        if limit is not None:
            cores = min(cores, limit)
    return cores


def usable_memory(root: Path = Path("/")) -> int:
    import psutil

    available: int = psutil.virtual_memory().available
    for group in _cgroups(root, "memory"):
        left = _memory_left(group)
        if left is not None:
            available = min(available, left)
    return max(available, 0)


def fitting_jobs(cores: int, memory: int, gigabytes_per_job: float) -> int:
    gigabytes_for_jobs = memory / GIGABYTE - RESERVED_GIGABYTES
    jobs_in_memory = int(gigabytes_for_jobs / gigabytes_per_job)
    return max(1, min(cores, jobs_in_memory))


def cpu_runtime_variables() -> dict[str, str]:
    """Intel's OpenCL runtime computes wrongly on a processor that it does not know, unless it is told what to assume.

    Every processor without AVX2 is old enough to be known.
    """
    if _has_avx2():
        return {"CL_CONFIG_CPU_TARGET_ARCH": "core-avx2"}
    return {}


def _has_avx2() -> bool:
    if sys.platform == "win32":
        import ctypes

        return bool(ctypes.windll.kernel32.IsProcessorFeaturePresent(_PF_AVX2_INSTRUCTIONS_AVAILABLE))
    return "avx2" in _words(Path("/proc/cpuinfo"))


def nearest_existing(path: Path) -> Path:
    while not path.exists() and path != path.parent:
        path = path.parent
    return path


def free_disk(path: Path) -> int:
    return shutil.disk_usage(nearest_existing(path)).free


def _core_limit(group: Path) -> int | None:
    # cgroup v2 has the quota and its period in one file, and v1 in two. No limit is "max" or -1.
    words = _words(group / "cpu.max")
    if not words:
        words = _words(group / "cpu.cfs_quota_us") + _words(group / "cpu.cfs_period_us")
    if len(words) != 2 or not words[0].isdigit():
        return None
    quota, period = map(int, words)
    return math.ceil(quota / period)


def _memory_left(group: Path) -> int | None:
    """None if the group has no limit. Of each pair of names here, the first is cgroup v2's and the second v1's."""
    limit = _words(group / "memory.max") or _words(group / "memory.limit_in_bytes")
    if not limit or not limit[0].isdigit():
        return None
    words = _words(group / "memory.stat")
    usage = dict(zip(words[::2], words[1::2], strict=False))
    # The page cache gives way, so only the processes' own memory counts as used.
    used = int(usage.get("anon") or usage.get("total_rss") or 0)
    return int(limit[0]) - used


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's groups and their ancestors, because the tightest limit among them counts."""
    mount = root / "sys/fs/cgroup"
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        # cgroup v2 names no controllers, and has one tree for all of them. v1 has a tree for each.
        if not controllers:
            top = mount
        elif controller in controllers.split(","):
            top = mount / controller
        else:
            continue
        group = top / path.lstrip("/")
        for directory in (group, *group.parents):
            if directory.is_relative_to(top):
                yield directory


def _words(path: Path) -> list[str]:
    return _read(path).split()


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
