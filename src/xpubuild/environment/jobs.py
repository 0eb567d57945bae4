"""How many compiles run at once."""

from pathlib import Path
from typing import NamedTuple

from xpubuild.cache.wrappers import distcc_slots
from xpubuild.config.layout import Layout
from xpubuild.environment.build import Build
from xpubuild.environment.host_programs import find_distcc
from xpubuild.files import write_atomically
from xpubuild.resolve.build_spec import BuildSpec
from xpubuild.system.resources import fitting_jobs, usable_cores, usable_memory


class Jobs(NamedTuple):
    total: int  # ninja's
    local: int  # on this machine


def choose_jobs(build: Build) -> Jobs:
    asked = build.options.jobs
    remote = 0
    if find_distcc(build):
        remote = distcc_slots(build.options.distcc)
    if asked and not remote:
        return Jobs(asked, asked)
    local = fitting_jobs(usable_cores(), usable_memory(), gigabytes_per_job(build.spec))
    local = min(local, _remembered_limit(build.layout) or local)
    if asked:
        return Jobs(asked, min(asked, local))
    return Jobs(local + remote, local)


def gigabytes_per_job(spec: BuildSpec) -> float:
    return max([spec.release.gigabytes_per_job, *(item.recipe.gigabytes_per_job for item in spec.built_features)])


def remember_limit(layout: Layout, jobs: int) -> None:
    write_atomically(_limit_file(layout), f"{jobs}\n")


def _remembered_limit(layout: Layout) -> int | None:
    try:
        return max(1, int(_limit_file(layout).read_text()))
    except (OSError, ValueError):
        return None


def _limit_file(layout: Layout) -> Path:
    return layout.state / "most-jobs"
