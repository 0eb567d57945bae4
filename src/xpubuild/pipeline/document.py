"""The JSON that `build` prints, and that `nightly` reads."""

from typing import Any

import msgspec

from xpubuild.diagnose.explain.finding import Finding
from xpubuild.engine.planner import Decision, skips
from xpubuild.environment.features import as_json, features_of
from xpubuild.pipeline.run import Rejected, Result
from xpubuild.resolve.features import Feature
from xpubuild.testing.judging import SuiteResult
from xpubuild.workdir.results import CompileResult, Hits, RanOn

_ONLY_AFTER_A_FAILURE = ("failed_stage", "error", "fix")


class StageDocument(msgspec.Struct, kw_only=True):
    name: str
    action: str = "skip"
    state: str = "pending"
    reason: str
    seconds: float = 0
    log: str | None = None


class BuildDocument(msgspec.Struct, kw_only=True):
    """A build that is refused before its first stage prints only some of the keys."""

    status: str = "failed"
    stages: list[StageDocument] = []
    wheel: str | None = None
    lock: str | None = None
    findings: list[Finding] = []
    version: str = ""
    notices: list[str] = []
    features: list[dict[str, Any]] = []
    suites: list[SuiteResult] = []
    rejected: Rejected | None = None
    ran_on: RanOn = "nothing"
    # Only if this run compiled:
    cache: dict[str, Hits] | None = None
    jobs: int | None = None
    peak_memory: int | None = None
    slowest: list[tuple[str, float]] | None = None
    failed_stage: str = ""
    error: str = ""
    fix: str = ""

    def as_printed(self) -> dict[str, Any]:
        keys = msgspec.structs.asdict(self)
        return {key: value for key, value in keys.items() if self.error or key not in _ONLY_AFTER_A_FAILURE}


def build_document(result: Result) -> BuildDocument:
    build = result.build
    document = BuildDocument(
        status=result.status,
        stages=[_stage_document(result, decision) for decision in result.decisions],
        wheel=str(result.wheel) if result.wheel else None,
        lock=str(build.layout.lock_file),
        findings=result.findings,
        version=build.version,
        notices=list(build.spec.notices),
        features=as_json(features_in(result)),
        suites=result.suites,
        rejected=result.rejected,
        ran_on=result.checked.ran_on,
    )
    if compiled := compiled_in_this_run(result):
        document.cache, document.jobs = compiled.cache, compiled.jobs
        document.peak_memory, document.slowest = compiled.peak_memory, compiled.slowest
    if result.failure:
        document.failed_stage, error = result.failure
        document.error, document.fix = error.message, error.fix
    return document


def _stage_document(result: Result, decision: Decision) -> StageDocument:
    document = StageDocument(name=decision.stage.name, reason=decision.reason)
    if outcome := result.outcomes.get(document.name):
        document.action, document.state, document.seconds = "run", outcome.state, round(outcome.seconds, 3)
        document.log = str(outcome.log) if outcome.log else None
    elif not decision.is_pending and (checkpoint := result.build.results.checkpoints.read(document.name)):
        document.state, document.log = "done", str(result.build.layout.workdir / checkpoint.log)
    return document


def features_in(result: Result) -> list[Feature]:
    is_configured = "configure" in result.outcomes or skips(result.decisions, "configure")
    return features_of(result.build, is_configured)


def compiled_in_this_run(result: Result) -> CompileResult | None:
    if "compile" not in result.outcomes:
        return None
    return result.build.results.compile()
