"""Memory, disk space, and the right to write."""

import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from xpubuild.diagnose.doctor.check import Check, verdict
from xpubuild.environment.jobs import gigabytes_per_job
from xpubuild.files import GIGABYTE
from xpubuild.resolve.build_spec import BuildSpec
from xpubuild.resolve.facts import HostFacts
from xpubuild.system import resources
from xpubuild.wording import counted

_MOST_TARGETS_IN_DEBUG = 4


def resource_checks(spec: BuildSpec, host: HostFacts, jobs: int) -> Iterator[Check]:
    per_job, memory = gigabytes_per_job(spec), resources.usable_memory() / GIGABYTE
    detail = f"{memory:.1f} GB free for {counted(jobs, 'job')} of up to {per_job:g} GB"
    yield verdict("memory", memory >= jobs * per_job, detail, "Add memory or swap, or lower --jobs.", "warn")
    if host.wsl:
        yield from _wsl_checks(spec, memory)
    yield from _disk_checks(spec)
    for flag, directory in (("--workdir", spec.layout.workdir), ("--cache-dir", spec.layout.cache)):
        if not os.access(resources.nearest_existing(directory), os.W_OK):
            yield Check("permissions", "fail", f"you cannot write to {directory}", f"Choose another {flag}.")
    if len(spec.targets) > _MOST_TARGETS_IN_DEBUG and spec.options.profile == "debug":
        detail = "so many targets in a debug build can pass the linker's 2 GB limit"
        yield Check("link-limits", "warn", detail, "xpubuild build --arch pvc")


def _wsl_checks(spec: BuildSpec, memory: float) -> Iterator[Check]:
    cores, workdir = resources.usable_cores(), spec.layout.workdir
    has_enough = memory >= cores * gigabytes_per_job(spec)
    fix = r"Raise memory= under [wsl2] in %UserProfile%\.wslconfig, then run `wsl --shutdown`."
    yield verdict("wsl-memory", has_enough, f"WSL2 has {memory:.1f} GB free for {cores} cores", fix, "warn")
    if re.match(r"/mnt/[a-z](/|$)", workdir.as_posix()):
        detail = f"{workdir} is on a Windows drive, which is many times slower"
        yield Check("wsl-workdir", "warn", detail, "xpubuild build --workdir ~/work")
    else:
        yield Check("wsl-workdir", "ok", f"{workdir} is on Linux's own disk")


def _disk_checks(spec: BuildSpec) -> Iterator[Check]:
    whole_build = spec.release.disk_gigabytes
    still_needed = whole_build
    if spec.layout.build.is_dir():
        still_needed /= 10  # A build under way has taken its share already.
    yield _disk_check("disk", spec.layout.workdir, still_needed, "Free some space, or use another --workdir.")
    temporary = Path(os.environ.get("TMPDIR") or os.environ.get("TEMP") or tempfile.gettempdir())
    yield _disk_check(
        "temporary-disk", temporary, whole_build / 10, "Free some space, or point TMPDIR at a larger disk."
    )


def _disk_check(name: str, directory: Path, needed: float, fix: str) -> Check:
    free = resources.free_disk(directory) / GIGABYTE
    detail = f"{free:.1f} GB free in {directory}; about {needed:.3g} GB is needed"
    # The need is an estimate, so only far too little stops a build.
    if free < needed / 4:
        return Check(name, "fail", detail, fix)
    return verdict(name, free >= needed, detail, fix, "warn")
