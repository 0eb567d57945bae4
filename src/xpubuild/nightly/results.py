"""What one machine found out about one cell in one night. Each machine writes one file, and all else is derived."""

from collections.abc import Iterable
from typing import Any, Literal

import msgspec

from xpubuild.bisect.causes import OPS, PYTORCH, Cause
from xpubuild.diagnose.explain.finding import Finding
from xpubuild.store import Stored
from xpubuild.testing.judging import SuiteResult
from xpubuild.vcs.commits import Commit
from xpubuild.workdir.results import RanOn

# The name of whichever machine built the cell. A CI system's machines have a new name every night.
BUILDER = "build"
State = Literal["passed", "unchanged", "failed", "timeout"]
GOOD_STATES = ("passed", "unchanged")


class Pair(msgspec.Struct, frozen=True):
    """A commit of each repository. One that has no history is empty."""

    pytorch: str = ""
    ops: str = ""

    def by_repo(self) -> dict[str, str]:
        return {PYTORCH: self.pytorch, OPS: self.ops}


class Range(msgspec.Struct, kw_only=True):
    """One repository's commits after `good`, up to `bad`."""

    repo: str
    good: str
    bad: str
    count: int = 0
    commits: list[Commit] = []  # the newest ones
    error: str = ""

    @property
    def ends(self) -> tuple[str, str, str]:
        return self.repo, self.good, self.bad


class BisectResult(msgspec.Struct, kw_only=True):
    """The search for a regression's culprit. The night in which the regression began holds it."""

    command: str = ""
    is_pending: bool = False
    causes: list[Cause] = []
    error: str = ""


class Result(Stored, kw_only=True):
    KIND = "nightly result"
    host: str
    gpu: str = ""
    driver: str = ""
    ran_on: RanOn | None = None  # None if that is not known
    is_complete: bool = True  # a test host stores its result after each suite
    # What failed, apart from the suites:
    stage: str = ""
    error: str = ""
    rejected_by_test: bool = False  # it was one of the `test` commands
    suites: list[SuiteResult] = []
    bisections: dict[str, BisectResult] = {}  # by the regression's subject
    ranges: list[Range] = []  # since the cell last passed
    log: str = ""  # within the published directory
    log_end: str = ""  # outlasts the log

    @property
    def good(self) -> bool:
        return not self.error and all(suite.good for suite in self.suites)

    @property
    def device(self) -> str:
        """Where its kernels ran. A machine may have a GPU and yet not use it."""
        if self.ran_on == "emulated":
            return "Kernels ran on an emulated device."
        if self.ran_on == "nothing":
            return "No kernel was run."
        hardware = ", ".join(filter(None, [self.gpu, self.driver and f"driver {self.driver}"]))
        if self.ran_on == "gpu":
            return f"Kernels ran on the GPU: {hardware or 'of unknown name'}."
        return f"It has {hardware}." if self.gpu else "No GPU is recorded."

    @property
    def complaints(self) -> list[str]:
        return [*filter(None, [self.error]), *(text for suite in self.suites for text in suite.complaints())]

    def suite(self, name: str) -> SuiteResult | None:
        return next((suite for suite in self.suites if suite.name == name), None)


class Artifacts(Stored, kw_only=True):
    """What the build server made of a cell, and from what."""

    night: str  # YYYYMMDD, then .2 and so on for further runs that day
    cell: str
    axes: dict[str, str] = {}
    commit: str = ""
    xpu_ops_commit: str = ""
    package: str = "torch"
    inputs: str = ""  # a digest of all that decides the wheel
    seconds: float = 0.0
    hit_rate: float | None = None
    wheel_bytes: int | None = None
    # Paths within the published directory.
    wheels: list[str] = []
    download: str = ""  # a wheel that failed its tests
    sources: str = ""  # packed for the test hosts
    lock: str = ""
    packs: list[str] = []  # of the compiler cache, the newest first
    awaited: list[str] = []  # the test hosts on which the wheel must pass before pip gets it

    @property
    def key(self) -> tuple[str, str]:
        return self.night, self.cell

    @property
    def pair(self) -> Pair:
        return Pair(self.commit, self.xpu_ops_commit)

    @property
    def wheel(self) -> str:
        """PyTorch's own, whether it passed its tests or not."""
        return self.wheels[0] if self.wheels else self.download

    def artifacts(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Artifacts.__struct_fields__}


class Record(Artifacts, kw_only=True):
    """The build server's file."""

    KIND = "nightly record"
    result: Result = msgspec.field(default_factory=lambda: Result(host=BUILDER))
    findings: list[Finding] = []
    new_commits: list[Range] = []  # since the cell's previous night
    is_unchanged: bool = False
    timed_out: bool = False

    @property
    def state(self) -> State:
        """On the build server, whatever the test hosts found."""
        if self.result.good:
            return "unchanged" if self.is_unchanged else "passed"
        return "timeout" if self.timed_out else "failed"


class Summary(Artifacts, kw_only=True):
    """A cell's night without the long parts, with which a year of failures would fill the memory."""

    build_state: State
    log: str
    verdicts: dict[str, bool]  # whether it passed, on each machine that can tell by now
    reported: set[str]  # the machines that have finished
    was_built: bool  # a new wheel came of it, whatever its tests said

    @classmethod
    def of(cls, record: Record, results: list[Result]) -> "Summary":
        verdicts = {result.host: result.good for result in results if result.is_complete or not result.good}
        return cls(
            **record.artifacts(),
            build_state=record.state,
            log=record.result.log,
            verdicts=verdicts,
            reported={result.host for result in results if result.is_complete},
            was_built=bool(record.wheel) and not record.is_unchanged,
        )

    def silent_hosts(self, named: Iterable[str]) -> list[str]:
        """`named` are those that the cell's suites name. Without a wheel they have nothing to report."""
        return sorted({*self.awaited, *named} - self.reported) if self.wheel else []

    @property
    def good(self) -> bool:
        return all(self.verdicts.values())

    @property
    def state(self) -> State:
        """It has failed if it failed on any machine."""
        return "failed" if self.verdicts[BUILDER] and not self.good else self.build_state


def shown_state(state: State, silent_hosts: list[str]) -> str:
    """A cell has not passed while a host that must test it is silent."""
    return "waiting" if silent_hosts and state in GOOD_STATES else state
