"""All the checks of the host, for the `doctor` task."""

import contextlib

from xpubuild.doctor.check import Check
from xpubuild.doctor.gather import all_checks
from xpubuild.engine.planner import plan
from xpubuild.errors import HostNotReady, XpubuildError
from xpubuild.pipeline.prepare import prepare
from xpubuild.spec.user_options import UserOptions
from xpubuild.stages.sequence import stages_of


def examine(given: UserOptions) -> list[Check]:
    try:
        build = prepare(given).build
    except HostNotReady as error:
        return [Check("os", "fail", error.message, error.fix)]
    steps = []
    for decision in plan(stages_of(build), build.results.checkpoints):
        # The checks say what is wrong, and all at once.
        with contextlib.suppress(XpubuildError):
            if decision.is_pending:
                steps += decision.stage.steps()
    return all_checks(build, steps)
