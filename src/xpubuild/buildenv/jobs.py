"""How many compiles run at once."""

import contextlib
from typing import NamedTuple

from xpubuild.cache.wrappers import distcc_slots
from xpubuild.files import write_atomically
from xpubuild.host.resources import fitting_jobs, usable_cores, usable_memory
from xpubuild.spec.build_spec import BuildSpec


class Jobs(NamedTuple):
    total: int  # ninja's
    local: int  # on this machine


def choose_jobs(spec: BuildSpec) -> Jobs:
    asked, remote = spec.options.jobs, distcc_slots(spec.options.distcc)
    if asked and not remote:
        return Jobs(asked, asked)
    local = fitting_jobs(usable_cores(), usable_memory(), spec.release.gigabytes_per_job)
    with contextlib.suppress(OSError, ValueError):
        local = max(1, min(local, int((spec.layout.state / "most-jobs").read_text())))
    return Jobs(asked, min(asked, local)) if asked else Jobs(local + remote, local)


def remember_limit(spec: BuildSpec, jobs: int) -> None:
    write_atomically(spec.layout.state / "most-jobs", f"{jobs}\n")
