"""One whole build."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from xpubuild.buildenv.build import Build
from xpubuild.engine.executor import Outcome, execute
from xpubuild.engine.planner import Decision, plan
from xpubuild.engine.stage import Listener
from xpubuild.errors import HostNotReady, Interrupted, XpubuildError
from xpubuild.host import cancel
from xpubuild.pipeline.prepare import Prepared, choices_equal, prepare, workdir_of
from xpubuild.spec.flags import STAGES
from xpubuild.spec.tables import Table
from xpubuild.stages.sequence import stages_of
from xpubuild.workdir import ownership as workdir
from xpubuild.workdir.cache_folder import claim_cache, refuse_foreign_cache
from xpubuild.workdir.clock import follow_clock_back
from xpubuild.workdir.debris import clear_debris
from xpubuild.workdir.saved import recall, remember

if TYPE_CHECKING:
    from xpubuild.explain.findings import Finding
    from xpubuild.lockfile.replay import Replay

# Puts a question, with what it is about, to the user. None means that there is nobody to ask.
Ask = Callable[[str, list[str]], bool | None]


@dataclass
class Result:
    build: Build
    decisions: list[Decision]
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    findings: "list[Finding]" = field(default_factory=list)
    interruption: Interrupted | None = None

    @property
    def failure(self) -> tuple[str, XpubuildError] | None:
        return next(
            ((name, item.error) for name, item in self.outcomes.items() if isinstance(item.error, XpubuildError)), None
        )

    @property
    def status(self) -> str:
        return "interrupted" if self.interruption else "failed" if self.failure else "ok"

    @property
    def wheel(self) -> Path | None:
        name = self.build.checkpoints.result("wheel").get("name")
        reached = any(decision.stage.name == "wheel" for decision in self.decisions)
        return self.build.layout.dist / name if name and reached and self.status == "ok" else None


def plan_build(build: Build) -> list[Decision]:
    return plan(stages_of(build), build.checkpoints, build.options.redo)


def lock_approval(given: Table, listener: Listener, ask: Ask) -> "Callable[[Replay], None]":
    def approve(replay: "Replay") -> None:
        parts = list(replay.strange_parts())
        if parts and given.get("trust_lock"):
            listener.noted("", "Using from the lock file:\n" + "\n".join(f"  {part}" for part in parts))
        elif parts and not ask(f"{replay.path.name} brings code of its own, which will run as you", parts):
            raise HostNotReady(
                "The lock file was not trusted. Nothing was changed.", "If you trust its author, add --trust-lock."
            )

    return approve


def run_build(given: Table, listener: Listener, ask: Ask) -> Result:
    """Raises if the build cannot start; a stage's failure is in the result."""
    folder = workdir_of(given)
    workdir.refuse_foreign(folder)
    workdir.refuse_held(folder)

    prepared = prepare(
        given, may_fetch=True, warn=lambda text: listener.noted("", text), approve=lock_approval(given, listener, ask)
    )
    build = prepared.build
    decisions = plan_build(build)
    if not any(decision.runs for decision in decisions) and _is_remembered(prepared):
        return Result(build, decisions)
    before_any_change(prepared, decisions, listener, ask)

    from xpubuild.lockfile.write import write_lock

    workdir.claim(folder)
    claim_cache(build.layout.cache)
    with cancel.deferred_signals(), workdir.holding(folder) as ended:
        if ended:
            listener.noted("", f"Ended {ended} process{'es' * (ended > 1)} that a killed build had left.")
        if follow_clock_back(build.layout):
            listener.noted("", "The clock has gone back; the build's file times were moved with it.")
        clear_debris(build.layout)
        remember(folder, prepared.memory)
        # Another build may have come and gone since the first plan.
        result = Result(build, plan_build(build))
        stale = set(STAGES) - {decision.stage.name for decision in result.decisions if not decision.runs}

        def record(finished: str = "") -> None:
            stale.discard(finished)
            write_lock(build, stale)

        record()
        result.outcomes = execute(result.decisions, build.checkpoints, listener, record)
        try:
            cancel.check()
        except Interrupted as interruption:
            result.interruption = interruption
    if prepared.replay:
        for mismatch in prepared.replay.later_mismatches(build.layout.lock_file):
            listener.noted("", f"Differs from the lock: {mismatch}")
    log = result.outcomes[result.failure[0]].log if result.failure and not result.interruption else None
    if log and log.is_file():
        from xpubuild.explain.findings import explain_file

        result.findings = explain_file(log)
    return result


def _is_remembered(prepared: Prepared) -> bool:
    layout = prepared.build.layout
    return layout.lock_file.is_file() and choices_equal(recall(layout.workdir).choices, prepared.memory.choices)


def before_any_change(prepared: Prepared, decisions: list[Decision], listener: Listener, ask: Ask) -> None:
    from xpubuild.doctor.gather import build_checks, refuse_wrong_compiler

    build = prepared.build
    refuse_foreign_cache(build.layout.cache)
    _ = build.python  # A wrong --python is the user's mistake, and so comes before the host's.
    refuse_wrong_compiler(build)
    running = [decision.stage for decision in decisions if decision.runs]
    steps = [step for stage in running if stage.name in ("system", "toolchain") for step in stage.steps()]
    # A build that stops early needs neither.
    reached = {decision.stage.name for decision in decisions}
    moot = {check for check, stage in (("ocloc", "env"), ("disk", "compile")) if stage not in reached}
    checks = [check for check in build_checks(build, steps) if check.name not in moot]
    if failed := [check for check in checks if check.status == "fail"]:
        if len(failed) == 1:
            raise HostNotReady(f"This host is not ready. {failed[0].name}: {failed[0].detail}.", failed[0].fix)
        listing = "".join(f"\n  {check.name}: {check.detail}\n    fix: {check.fix}" for check in failed)
        raise HostNotReady(f"This host is not ready:{listing}", "`xpubuild doctor` checks again.")
    # What the build is about to install is no news.
    warnings = [
        f"{check.detail}. {check.fix}" for check in checks if check.status == "warn" and "--until" not in check.fix
    ]
    for text in (*prepared.warnings, *warnings):
        listener.noted("", text)
    for mismatch in prepared.replay.mismatches(build) if prepared.replay else ():
        listener.noted("", f"Cannot match the lock: {mismatch}")
    consents = [item for step in steps for item in step.consent]
    if consents and not build.options.yes and not ask("xpubuild needs your consent to", consents):
        raise HostNotReady("Consent is missing. Nothing was changed.", "Run it again with --yes.")
