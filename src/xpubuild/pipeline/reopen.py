"""The build that a workdir holds, as it last ran: for the tasks that need only --workdir."""

import os
from pathlib import Path

from xpubuild.buildenv.build import Build, build_of_version
from xpubuild.errors import UsageError
from xpubuild.host.facts import host_facts
from xpubuild.pipeline.prepare import options_in, workdir_of
from xpubuild.spec.build_spec import make_spec
from xpubuild.spec.user_options import UserOptions
from xpubuild.stages.sequence import wanted_stages
from xpubuild.workdir.saved import load_saved
from xpubuild.workdir.status import Status, read_status


def reopen_build(given: UserOptions) -> Build:
    workdir = workdir_of(given)
    saved = load_saved(workdir)
    if not saved.version:
        raise UsageError(f"There is no build in {workdir}.", "Run `xpubuild build` first, or give its --workdir.")
    options = options_in(workdir, saved.effective_choices().over(given.without_choices()), saved)
    # What was copied may be gone by now; the workdir's copy is what counts.
    options = options.changed(onednn="")
    if not (options.develop and os.path.isdir(options.xpu_ops)):
        options = options.changed(xpu_ops="")
    if not options.develop and os.path.isabs(options.source):
        options = options.changed(source="upstream", ref="")
    return build_of_version(make_spec(options, host_facts(), saved.checkout), saved.version)


def status_of(workdir: Path) -> Status:
    return read_status(workdir, wanted_stages(load_saved(workdir).effective_choices().options))
