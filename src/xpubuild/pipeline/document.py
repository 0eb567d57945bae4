"""The JSON that `build` prints, and that `nightly` reads."""

from typing import Any

import msgspec

from xpubuild.diagnose.explain.finding import Finding
from xpubuild.pipeline.run import Rejected
from xpubuild.testing.judging import SuiteResult
from xpubuild.workdir.results import Hits, RanOn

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
