"""All that is known of one night. It is the JSON, and the pages, the reports and the message only show it."""

from collections.abc import Collection, Iterable
from typing import Literal

import msgspec

from xpubuild.nightly.good_wheels import GoodWheel
from xpubuild.nightly.news import News
from xpubuild.nightly.outcome import HostOutcome, Outcome, Outcomes
from xpubuild.nightly.problems import Problem
from xpubuild.nightly.results import BUILDER, GOOD_STATES
from xpubuild.store import FORMAT
from xpubuild.testing.judging import SuiteResult
from xpubuild.wording import counted, some_of

Status = Literal["ok", "failed", "incomplete"]


class Machine(msgspec.Struct, kw_only=True):
    host: str
    cells: dict[str, str] = {}  # the state of each on this machine
    devices: list[str] = []  # what its kernels ran on, in words

    @property
    def state(self) -> str:
        return next(state for state in ("failed", "waiting", "passed") if state in self.cells.values())

    def cells_that_are(self, state: str) -> list[str]:
        return [cell for cell, own in self.cells.items() if own == state]


class NightResult(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    night: str
    status: Status = "incomplete"
    cells: list[Outcome] = []
    pending: list[str] = []
    machines: list[Machine] = []
    new: list[Problem] = []
    still_failing: list[Problem] = []
    fixed: list[Problem] = []
    last_good: list[GoodWheel] = []  # of the latest night only, for it changes

    @property
    def states(self) -> dict[str, str]:
        return {outcome.cell: outcome.shown_state for outcome in self.cells} | dict.fromkeys(self.pending, "pending")

    @property
    def headline(self) -> str:
        if self.status == "failed":
            return f"{sum(not outcome.good for outcome in self.cells)} of {counted(len(self.states), 'cell')} broken"
        if self.status == "ok":
            return "Nothing is broken"
        return "Results are missing" if self.cells else "Nothing has been built"

    @property
    def missing(self) -> list[str]:
        """A sentence for each thing that has not reported."""
        sentences = []
        if self.pending:
            sentences.append(f"{len(self.pending)} of {len(self.states)} pending: {some_of(self.pending)}.")
        for machine in self.machines:
            if cells := machine.cells_that_are("waiting"):
                sentences.append(f"The host {machine.host} has not reported on {some_of(cells)}.")
        return sentences

    @property
    def caveat(self) -> str:
        ran_on = {run.ran_on for outcome in self.cells for run in outcome.hosts}
        if "gpu" in ran_on or None in ran_on or not ran_on:
            return ""
        return "Kernels ran on an emulated device, and on no GPU." if "emulated" in ran_on else "No kernel was run."

    @property
    def is_final(self) -> bool:
        """Every machine has reported, and has finished bisecting."""
        regressions = (regression for outcome in self.cells for run in outcome.hosts for regression in run.regressions)
        is_reported = not self.pending and not any(outcome.awaited for outcome in self.cells)
        return is_reported and not any(regression.awaits_bisect for regression in regressions)

    def within(self, cell: str) -> "NightResult":
        """The part that concerns one cell."""
        cells = [outcome for outcome in self.cells if outcome.cell == cell]
        part = NightResult(night=self.night, cells=cells, pending=[] if cells else [cell], machines=_machines(cells))
        part.last_good = [wheel for wheel in self.last_good if wheel.cell == cell]
        problems = self.new + self.still_failing + self.fixed
        part.judge(problem.within(cell) for problem in problems if cell in problem.cells)
        return part

    def judge(self, problems: Iterable[Problem]) -> None:
        """Once it has its cells."""
        self.status = status_of(self.states.values())
        for problem in problems:
            if problem.is_fixed:
                self.fixed.append(problem)
            else:
                (self.new if problem.news_keys else self.still_failing).append(problem)

    def failures_of(self, suite: SuiteResult) -> list[tuple[Problem, list[str]]]:
        """Its failed tests, by problem. Those that no problem lists belong to that of the whole suite."""
        places = []
        for problem in self.new + self.still_failing:
            places += [
                (problem, each) for each in problem.places if (each.host, each.suite) == (suite.host, suite.name)
            ]
        left, failures = set(suite.new_failures), []
        for problem, place in sorted(places, key=lambda pair: not pair[1].tests):
            tests = left.intersection(place.tests or left)
            left -= tests
            failures.append((problem, sorted(tests)))
        return failures


def status_of(states: Collection[str]) -> Status:
    """From the shown state of each of a night's cells."""
    if "failed" in states or "timeout" in states:
        return "failed"
    return "ok" if states and all(state in GOOD_STATES for state in states) else "incomplete"


def whole_night(outcomes: Outcomes, night: str) -> NightResult:
    return result_of(outcomes, night, outcomes.on(night), outcomes.expected(night))


def result_of(outcomes: Outcomes, night: str, cells: list[Outcome], expected: dict[str, list[str]]) -> NightResult:
    """`expected` has the cells to answer for, each with its named test hosts."""
    news, reported = News(outcomes, night), {}
    for outcome in cells:
        news.add_cell(outcome)
        reported[outcome.cell] = [run.host for run in outcome.hosts]
    for cell, named in expected.items():
        for host in (BUILDER, *named):
            if host not in reported.get(cell, ()):
                news.add_absent(cell, host)
    result = NightResult(night=night, cells=cells, machines=_machines(cells))
    result.pending = [cell for cell in expected if cell not in reported]
    result.judge(news.problems())
    return result


def _machines(cells: list[Outcome]) -> list[Machine]:
    machines: dict[str, Machine] = {}
    for outcome in cells:
        for run in outcome.hosts:
            machine = machines.setdefault(run.host, Machine(host=run.host))
            machine.cells[outcome.cell] = _state_on(outcome, run)
            if run.device not in machine.devices:
                machine.devices.append(run.device)
        for host in outcome.awaited:
            machines.setdefault(host, Machine(host=host)).cells.setdefault(outcome.cell, "waiting")
    return list(machines.values())


def _state_on(outcome: Outcome, run: HostOutcome) -> str:
    if outcome.has_failed_on(run.host):
        return "failed"
    return "passed" if run.is_complete else "waiting"
