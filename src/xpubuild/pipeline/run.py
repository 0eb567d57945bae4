"""One whole build."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import msgspec

from xpubuild.config.user_options import UserOptions
from xpubuild.diagnose.explain.finding import Finding
from xpubuild.diagnose.explain.own_build import explain_stage
from xpubuild.engine.events import Listener
from xpubuild.engine.executor import Outcome, execute
from xpubuild.engine.planner import Decision, plan, skips
from xpubuild.environment.build import Build
from xpubuild.errors import Interrupted, XpubuildError
from xpubuild.pipeline.lock.differences import differences_after
from xpubuild.pipeline.lock.write import write_lock
from xpubuild.pipeline.preflight import Ask, before_any_change, lock_approval
from xpubuild.pipeline.prepare import Prepared, prepare, workdir_of
from xpubuild.pipeline.stages.patch import Patches
from xpubuild.pipeline.stages.sequence import STAGE_DIRECTORIES, STAGE_NAMES, stages_of
from xpubuild.pipeline.stages.source import Source
from xpubuild.pipeline.stages.system import System
from xpubuild.pipeline.stages.verify import Verify, VerifyWheel, rejected_by
from xpubuild.pipeline.stages.wheel import Wheel
from xpubuild.source.copy_workspace import EditedCopy
from xpubuild.source.kinds.base import source_kind
from xpubuild.source.workspaces import workspace_of
from xpubuild.system import cancel
from xpubuild.testing.judging import SuiteResult
from xpubuild.wheels.publishing import recorded_sha256
from xpubuild.wording import counted
from xpubuild.workdir import ownership
from xpubuild.workdir.cache_directory import use_cache
from xpubuild.workdir.locating import leave_pointers
from xpubuild.workdir.lock import read_lock
from xpubuild.workdir.recovery import follow_clock_back, remove_partial_files
from xpubuild.workdir.results import VerifyResult
from xpubuild.workdir.saved import Memory, load_saved, save_build


class Failure(NamedTuple):
    stage: str
    error: XpubuildError


class Rejected(msgspec.Struct):
    """A wheel that passed our checks, but not the user's."""

    by: str  # "suite" or "test"
    wheel: str


@dataclass
class Result:
    build: Build
    decisions: list[Decision]
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    interruption: Interrupted | None = None

    @property
    def failure(self) -> Failure | None:
        for stage, outcome in self.outcomes.items():
            if isinstance(outcome.error, XpubuildError):
                return Failure(stage, outcome.error)
        return None

    @property
    def status(self) -> str:
        if self.interruption:
            return "interrupted"
        if self.failure:
            return "failed"
        return "ok"

    def reaches(self, stage: str) -> bool:
        """Whether the build was to go that far."""
        return any(decision.stage.name == stage for decision in self.decisions)

    @property
    def suites(self) -> list[SuiteResult]:
        return self._verify.suites if self._verify else []

    @property
    def checked(self) -> VerifyResult:
        """What verify's own checks found, even if a test of the user's failed after them."""
        if self._verify and Verify.name in self.outcomes:
            return self._verify.checked
        if skips(self.decisions, Verify.name):
            return self.build.results.verify()
        return VerifyResult()

    @property
    def rejected(self) -> Rejected | None:
        if self.failure is None or not isinstance(self._verify, VerifyWheel):
            return None
        by = rejected_by(self.failure.error)
        return Rejected(by, str(self._verify.wheel())) if by else None

    @property
    def _verify(self) -> Verify | None:
        return next((decision.stage for decision in self.decisions if isinstance(decision.stage, Verify)), None)

    @property
    def wheel(self) -> Path | None:
        packed, layout = self.build.results.wheel(), self.build.layout
        if not packed.name or not self.reaches(Wheel.name) or self.status != "ok":
            return None
        # Until this one has passed `verify`, dist keeps an earlier wheel of its name.
        if recorded_sha256(layout.dist / packed.name) != packed.sha256:
            return layout.workdir / Wheel.directories[0] / packed.name
        return layout.dist / packed.name


def plan_build(build: Build) -> list[Decision]:
    return plan(stages_of(build), build.results.checkpoints, build.options.redo)


def writes_the_source(decisions: list[Decision]) -> bool:
    return any(decision.is_pending and decision.stage.name in (Source.name, Patches.name) for decision in decisions)


def run_build(given: UserOptions, listener: Listener, ask: Ask, memory: Memory) -> Result:
    """Raises if the build cannot start; a stage's failure is in the result."""
    workdir = workdir_of(given)
    ownership.refuse_foreign(workdir)
    ownership.refuse_held(workdir)

    approve = lock_approval(given, listener, ask)
    prepare_now = partial(prepare, given, may_fetch=True, warn=listener.note, memory=memory)
    prepared = prepare_now(approve=approve)
    build = prepared.build
    decisions = plan_build(build)
    for warning in build.resolved.warnings:
        listener.note(warning)
    if not any(decision.is_pending for decision in decisions) and _is_saved(prepared):
        return Result(build, decisions)
    before_any_change(prepared, decisions, listener, ask)

    ownership.claim(workdir)
    use_cache(build.layout.cache)
    with cancel.deferred_signals(), ownership.lock_workdir(workdir) as ended, workspace_of(build.layout).lock():
        if ended:
            listener.note(f"Ended {counted(ended, 'process', 'processes')} that a killed build had left.")
        if decisions[0].is_pending and decisions[1:] and source_kind(build.spec.source).comes_with_the_system:
            result = _run_system_first(prepared, prepare_now, listener)
        else:
            result = _run_stages(prepared, listener)
    if result.failure and isinstance(result.failure.error, EditedCopy):
        raise result.failure.error
    if prepared.replay:
        for difference in differences_after(prepared.replay.lock, read_lock(build.layout.lock_file)):
            listener.note(f"Differs from the lock: {difference}")
    result.findings = _findings(result)
    return result


def _is_saved(prepared: Prepared) -> bool:
    layout = prepared.build.layout
    return layout.lock_file.is_file() and load_saved(layout.workdir).has_all_choices_of(prepared.saved)


def _run_system_first(prepared: Prepared, prepare_again: Callable[[], Prepared], listener: Listener) -> Result:
    """For a source that is known only once the system stage has fetched it. The wheel's version depends on it."""
    first = _run_stages(prepared, listener, only=System.name)
    if first.status != "ok":
        return first
    result = _run_stages(prepare_again(), listener, but=System.name)
    result.decisions[0], result.outcomes = first.decisions[0], first.outcomes | result.outcomes
    return result


def _run_stages(prepared: Prepared, listener: Listener, only: str = "", but: str = "") -> Result:
    """Only for the workdir's holder."""
    build = prepared.build
    if follow_clock_back(build.layout):
        listener.note("The clock has gone back; the build's file times were moved with it.")
    remove_partial_files(build.layout, STAGE_DIRECTORIES)
    save_build(build.layout.workdir, prepared.saved)
    leave_pointers(build.layout)

    # Another build may have come and gone since the first plan.
    result = Result(build, plan_build(build))
    if writes_the_source(result.decisions):
        workspace_of(build.layout).refuse_edits(build)
    stale = set(STAGE_NAMES) - {decision.stage.name for decision in result.decisions if not decision.is_pending} - {but}

    def add_to_lock(stage: str) -> None:
        stale.discard(stage)
        write_lock(build, stale)

    write_lock(build, stale)
    chosen = [each for each in result.decisions if each.stage.name != but and only in ("", each.stage.name)]
    result.outcomes = execute(chosen, build.results.checkpoints, listener, add_to_lock)
    try:
        cancel.check()
    except Interrupted as interruption:
        result.interruption = interruption
    return result


def _findings(result: Result) -> list[Finding]:
    if result.failure is None or result.interruption:
        return []
    # The report has said what failed, and the first error in the log may be a known failure's.
    if rejected_by(result.failure.error) == "suite" and not any(suite.problem for suite in result.suites):
        return []
    log = result.outcomes[result.failure.stage].log
    if log is None or not log.is_file():
        return []
    return explain_stage(log, result.build.layout.lock_file)
