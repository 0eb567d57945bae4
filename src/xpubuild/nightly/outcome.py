"""A cell's night, derived from all machines' results."""

from collections.abc import Sequence

import msgspec

from xpubuild.bisect.causes import PYTORCH, sole_culprit
from xpubuild.diagnose.explain.finding import Finding
from xpubuild.nightly.history import History
from xpubuild.nightly.indexes import index_of
from xpubuild.nightly.matrix import Cell, hosts_by_cell
from xpubuild.nightly.regressions import Changes, Regression, Tracker
from xpubuild.nightly.results import GOOD_STATES, Artifacts, Range, Record, Result, State, Summary, shown_state
from xpubuild.pipeline.stages.verify import Verify
from xpubuild.testing.judging import SuiteResult
from xpubuild.vcs.commits import Commit


class HostOutcome(Result, kw_only=True):
    """Its suites and ranges stand in the cell's outcome, and its bisections in the regressions; not here again."""

    regressions: list[Regression] = msgspec.field(name="troubles")
    fixed: list[Regression] = msgspec.field(name="mended")


class Outcome(Artifacts, kw_only=True):
    state: State
    stage: str = ""
    error: str = ""
    log: str
    findings: list[Finding]
    index: str  # for pip, within the published directory
    commits: list[tuple[str, str]] = []  # PyTorch's since the cell last passed, if it failed on the build server
    bisect: str = ""
    culprit: Commit | None = None
    suites: list[SuiteResult]
    ranges: list[Range]
    hosts: list[HostOutcome]

    @property
    def good(self) -> bool:
        """Nothing has failed so far."""
        return self.state in GOOD_STATES

    @property
    def shown_state(self) -> str:
        return shown_state(self.state, self.awaited)

    def has_failed_on(self, host: str) -> bool:
        has_error = any(result.error for result in self.hosts if result.host == host)
        return has_error or not all(suite.good for suite in self.suites_on(host))

    def suites_on(self, host: str) -> list[SuiteResult]:
        return [suite for suite in self.suites if suite.host == host]


class Outcomes:
    """Asked for nights in their order, it reads each earlier result at most once."""

    def __init__(self, history: History, matrix: Sequence[Cell] = ()) -> None:
        self.history = history
        self._in_matrix = hosts_by_cell(matrix)
        self._expected: dict[str, dict[str, list[str]]] = {}
        self.nights = history.nights()
        self._places = {night: place for place, night in enumerate(self.nights)}
        # By cell and host, with the number of nights that each has followed.
        self._trackers: dict[tuple[str, str], tuple[int, Tracker]] = {}

    def expected(self, night: str) -> dict[str, list[str]]:
        """The night's cells, each with its named test hosts. The matrix speaks for the latest night."""
        if self._in_matrix and night not in self.nights[:-1]:
            return self._in_matrix
        if night not in self._expected:
            built = {cell: self._in_matrix.get(cell, []) for cell in self.history.cells_on(night)}
            self._expected[night] = built | self.history.night(night).cells
        return self._expected[night]

    def on(self, night: str) -> list[Outcome]:
        return [self.of(record) for record in self.history.records_on(night) if record.cell in self.expected(night)]

    def of(self, record: Record) -> Outcome:
        results = self.history.results(record)
        changes = [self.tracker_before(*record.key, result.host).compare(record.night, result) for result in results]
        summary = Summary.of(record, results)
        outcome = Outcome(
            **record.artifacts(),
            state=summary.state,
            log=record.result.log,
            findings=record.findings,
            index=index_of(record),
            suites=[suite for result in results for suite in result.suites],
            ranges=record.result.ranges,
            hosts=list(map(_host_outcome, results, changes)),
        )
        outcome.awaited = summary.silent_hosts(self.expected(record.night).get(record.cell, []))
        _add_failure(outcome, record, results)
        _add_culprit(outcome)
        return outcome

    def tracker_before(self, night: str, cell: str, host: str) -> Tracker:
        end = self._places.get(night, len(self.nights))
        start, tracker = self._trackers.get((cell, host), (0, Tracker()))
        if start > end:
            start, tracker = 0, Tracker()
        earlier = []
        for name in reversed(self.nights[start:end]):
            record = self.history.record(name, cell)
            result = self.history.result(record, host) if record else None
            if record and result and result.is_complete:
                earlier.append((name, record.pair, result))
                if result.good:
                    break
        for step in reversed(earlier):
            tracker.advance(*step)
        self._trackers[cell, host] = end, tracker
        return tracker


def _host_outcome(result: Result, changes: Changes) -> HostOutcome:
    fields = msgspec.structs.asdict(msgspec.structs.replace(result, suites=[], ranges=[], bisections={}))
    return HostOutcome(**fields, regressions=changes.regressions, fixed=changes.fixed)


def _add_failure(outcome: Outcome, record: Record, results: list[Result]) -> None:
    failed = next((result for result in results if not result.good), None)
    if failed is None:
        return
    outcome.download, outcome.wheels = record.wheel, []
    outcome.stage, complaints = Verify.name, " ".join(failed.complaints)
    if failed is not record.result:
        outcome.error = f"On {failed.host}: {complaints}"
        return
    outcome.error = failed.error or complaints
    if failed.error:
        outcome.stage = failed.stage
    commits = [commit for span in failed.ranges if span.repo == PYTORCH for commit in span.commits]
    outcome.commits = [(commit.commit, commit.subject) for commit in commits]


def _add_culprit(outcome: Outcome) -> None:
    regressions = [regression for host in outcome.hosts for regression in host.regressions if not regression.not_run]
    # An older failure's culprit must not be taken for tonight's.
    foremost = [regression for regression in regressions if regression.since == outcome.night] or regressions
    outcome.culprit = sole_culprit([cause for regression in foremost for cause in regression.causes])
    outcome.bisect = next((regression.bisect for regression in [*foremost, *regressions] if regression.bisect), "")
