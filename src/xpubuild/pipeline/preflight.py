"""What is checked, said and asked before a build changes anything; `doctor` runs the checks alone."""

import contextlib
from collections.abc import Callable, Sequence

from xpubuild.config.user_options import UserOptions
from xpubuild.diagnose.doctor.check import Check
from xpubuild.diagnose.doctor.gather import all_checks, build_checks, refuse_wrong_compiler
from xpubuild.engine.events import Listener
from xpubuild.engine.planner import Decision, plan, skips
from xpubuild.engine.stage import Step
from xpubuild.environment.build import Build
from xpubuild.environment.features import features_of, gaps_in_words
from xpubuild.errors import HostNotReady, XpubuildError
from xpubuild.pipeline.lock.differences import differences_before
from xpubuild.pipeline.lock.replay import Replay
from xpubuild.pipeline.prepare import Approve, Prepared, prepare
from xpubuild.pipeline.stages.sequence import stages_of
from xpubuild.workdir.cache_directory import refuse_foreign_cache

# Puts a question, with what it is about, to the user. None means that there is nobody to ask.
Ask = Callable[[str, list[str]], bool | None]
# The checks that only one stage depends on. A build that stops before it is not held to them.
_STAGE_OF_CHECK = {"ocloc": "env", "disk": "compile"}


def lock_approval(given: UserOptions, listener: Listener, ask: Ask) -> Approve:
    def approve(replay: Replay, inputs: list[str]) -> None:
        if not inputs:
            return
        if given.options.trust_lock:
            listener.note("Using from the lock file:\n" + "\n".join(f"  {item}" for item in inputs))
        elif not ask(f"{replay.path.name} brings code of its own, which will run as you", inputs):
            raise HostNotReady(
                "The lock file was not trusted. Nothing was changed.", "If you trust its author, add --trust-lock."
            )

    return approve


def before_any_change(prepared: Prepared, decisions: list[Decision], listener: Listener, ask: Ask) -> None:
    build = prepared.build
    refuse_foreign_cache(build.layout.cache)
    _ = build.python  # A wrong --python is the user's mistake, and so comes before the host's.
    refuse_wrong_compiler(build)

    steps = _installing_steps(decisions)
    checks = _relevant_checks(build, steps, decisions)
    _refuse_failed(checks)
    gaps = gaps_in_words(build, features_of(build, is_configured=skips(decisions, "configure")))
    for warning in (*build.spec.warnings, *build.spec.notices, *gaps):
        listener.note(warning)
    for check in checks:
        if check.status == "warn" and not check.build_fixes:
            listener.note(f"{check.detail}. {check.fix}")
    if prepared.replay:
        for difference in differences_before(prepared.replay, build):
            listener.note(f"Cannot match the lock: {difference}")

    require_consent([consent for step in steps for consent in step.consent], build, ask)


def require_consent(consents: list[str], build: Build, ask: Ask) -> None:
    if consents and not build.options.yes and not ask("xpubuild needs your consent to", consents):
        raise HostNotReady("Consent is missing. Nothing was changed.", "Run it again with --yes.")


def _installing_steps(decisions: list[Decision]) -> list[Step]:
    steps = []
    for decision in decisions:
        if decision.is_pending and decision.stage.may_change_the_host:
            steps += decision.stage.steps()
    return steps


def _relevant_checks(build: Build, steps: Sequence[Step], decisions: list[Decision]) -> list[Check]:
    reached = {decision.stage.name for decision in decisions}
    irrelevant = {check for check, stage in _STAGE_OF_CHECK.items() if stage not in reached}
    return [check for check in build_checks(build, steps) if check.name not in irrelevant]


def _refuse_failed(checks: list[Check]) -> None:
    failed = [check for check in checks if check.status == "fail"]
    if len(failed) == 1:
        raise HostNotReady(f"This host is not ready. {failed[0].name}: {failed[0].detail}.", failed[0].fix)
    if failed:
        listing = "".join(f"\n  {check.name}: {check.detail}\n    fix: {check.fix}" for check in failed)
        raise HostNotReady(f"This host is not ready:{listing}", "`xpubuild doctor` checks again.")


def examine(given: UserOptions) -> list[Check]:
    try:
        prepared = prepare(given)
    except HostNotReady as error:
        return [Check("os", "fail", error.message, error.fix)]
    build, steps = prepared.build, []
    for decision in plan(stages_of(build), build.results.checkpoints):
        # The checks say what is wrong, and all at once.
        with contextlib.suppress(XpubuildError):
            if decision.is_pending:
                steps += decision.stage.steps()
    return all_checks(build, steps) + [Check("source", "fail", each.message, each.fix) for each in prepared.problems]
