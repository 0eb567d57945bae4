"""Builds and judges commits for `bisect`. Verdicts are stored and replayed, so a kill loses one at most."""

import math
from collections.abc import Iterable
from pathlib import Path

from xpubuild.bisect.causes import OPS, PYTORCH, Verdict
from xpubuild.bisect.culprits import WHOLE, Point, SearchRange, worst
from xpubuild.bisect.published import PublishedWheels
from xpubuild.bisect.trial import GO_ON, Criteria, Trial
from xpubuild.config.user_options import UserOptions
from xpubuild.diagnose.explain.root_cause import explain_file
from xpubuild.engine.events import Listener
from xpubuild.engine.executor import execute
from xpubuild.engine.planner import Decision
from xpubuild.environment.runner import Runner
from xpubuild.errors import UsageError, XpubuildError
from xpubuild.files import write_atomically
from xpubuild.pipeline.preflight import Ask
from xpubuild.pipeline.prepare import workdir_of
from xpubuild.pipeline.run import Failure, Result, run_build
from xpubuild.pipeline.stages.sequence import STAGES_A_COMMIT_BREAKS
from xpubuild.store import Stored, read_stored, write_stored
from xpubuild.system import cancel
from xpubuild.wording import counted, some_of
from xpubuild.workdir import ownership
from xpubuild.workdir.saved import Memory, load_saved

# A failure of these kinds is this machine's, and says nothing of the commit.
_MACHINES_FAULT = ("out-of-memory", "disk-full", "network", "proxy")


class Search(Stored, kw_only=True):
    """Its tables go by the name of a point: a commit, or two with a + between them."""

    KIND = "bisect search"
    question: str
    verdicts: dict[str, Verdict] = {}
    cases: dict[str, dict[str, Verdict]] = {}
    numbers: dict[str, float] = {}
    # What at the bad end looked like the machine's fault. There it is the very failure that is searched for.
    symptoms: list[str] = []


def name_of(point: Point) -> str:
    return "+".join(point[repo] for repo in (PYTORCH, OPS) if repo in point)


class Judge:
    def __init__(
        self, given: UserOptions, criteria: Criteria, ranges: dict[str, SearchRange], listener: Listener, ask: Ask
    ) -> None:
        self.given, self.criteria, self.ranges, self.listener, self.ask = given, criteria, ranges, listener, ask
        self.workdir = workdir_of(given)
        self.directory = self.workdir / "bisect"
        self.search = Search(question="")
        # The commits that are tried are no choice of the user's.
        saved = load_saved(self.workdir)
        self._memory = saved if saved.version else Memory(choices=dict(given.choices().without("test").values))
        self.published: PublishedWheels | None = None
        # Who judged each point whose verdict may not hold. An earlier run's test may have read a file that has changed
        # since, and a published wheel was built with other options.
        self._unconfirmed: dict[str, str] = {}
        self._announced: set[str] = set()
        self.builds = 0

    def resume(self, question: str) -> None:
        self.search = Search(question=question)
        earlier = read_stored(self.directory / "search.json", Search)
        if earlier and earlier.question == question:
            self.search = earlier
            self._unconfirmed = dict.fromkeys(earlier.verdicts, "an earlier run")

    def verdicts(self, point: Point, suspects: int = 0) -> dict[str, Verdict]:
        name = name_of(point)
        if name not in self.search.verdicts:
            self._try(point, suspects)
        if name not in self._announced:
            self._announce(point)
        return self.search.cases.get(name) or {WHOLE: self.search.verdicts[name]}

    def has_wheel(self, point: Point) -> bool:
        return bool(self.published and self.published.at(point))

    def confirms(self, points: Iterable[Point]) -> bool:
        """Builds and tries those of the points whose verdicts may not hold. No published wheel is used after it."""
        self.published = None
        for point in points:
            if name_of(point) not in self._unconfirmed:
                continue
            earlier = self.verdicts(point)
            self._forget(name_of(point))
            if self.verdicts(point) != earlier:
                return False
        return True

    def forget_unconfirmed(self) -> None:
        self.listener.noted("bisect", "that is another verdict than before, so the search starts afresh")
        for name in list(self._unconfirmed):
            self._forget(name)

    def forget(self, points: Iterable[Point]) -> None:
        for point in points:
            self._forget(name_of(point))

    def lock_of(self, point: Point) -> Path:
        return self.directory / f"{name_of(point)}.lock.json"

    def _forget(self, name: str) -> None:
        for table in (self.search.verdicts, self.search.cases, self.search.numbers):
            table.pop(name, None)
        self._unconfirmed.pop(name, None)
        self._announced.discard(name)
        self._store()

    def _announce(self, point: Point) -> None:
        name, search = name_of(point), self.search
        said = f"{_short(point)} is {search.verdicts[name].replace('skip', 'skipped')}"
        if name in search.numbers:
            said += f", at {search.numbers[name]:g}"
        if name in self._unconfirmed:
            said += f", by {self._unconfirmed[name]}"
        self.listener.noted("bisect", said)
        self._announced.add(name)

    def _try(self, point: Point, suspects: int) -> None:
        subjects = (self.ranges[repo].commits.describe(commit).subject for repo, commit in point.items())
        self.listener.noted("bisect", f"trying {_short(point)} {' + '.join(subjects)}")
        if suspects:
            steps = counted(math.ceil(math.log2(suspects)), "step")
            self.listener.noted("bisect", f"{suspects} commits are left, which takes about {steps}")
        verdicts = self._try_published(point) or self._try_own_build(point)
        self.search.verdicts[name_of(point)] = worst(list(verdicts.values()))
        if self.criteria.cases:
            self.search.cases[name_of(point)] = verdicts
        self._store()

    def _try_own_build(self, point: Point) -> dict[str, Verdict]:
        self.builds += 1
        result = self._build(point, until="wheel")
        verdicts = self._judge(result, point)
        write_atomically(self.lock_of(point), result.build.layout.lock_file.read_bytes())
        return verdicts

    def _try_published(self, point: Point) -> dict[str, Verdict]:
        """Empty unless a wheel gives a clear verdict."""
        if not (self.published and (published := self.published.at(point))):
            return {}
        wheel = self.published.server.fetch(published.wheel)
        # The tests get that commit's sources and runtime.
        result = self._build(point, until="env")
        try:
            verdicts = self._judge(result, point, wheel, self.published.server.pip_index)
        except XpubuildError as error:
            self.listener.noted("bisect", f"{error.message} The search goes on without published wheels.")
            self.published = None
            return {}
        if result.failure or not {"good", "bad"}.issuperset(verdicts.values()):
            return {}
        self._unconfirmed[name_of(point)] = wheel.name
        return verdicts

    def _build(self, point: Point, until: str) -> Result:
        given = self.given.changed(until=until)
        if PYTORCH in point:
            given = given.changed(ref=point[PYTORCH])
        if OPS in point:
            given = given.changed(xpu_ops=f"{self.ranges[OPS].commits.url}@{point[OPS]}")
        return run_build(given, self.listener, self.ask, self._memory)

    def _judge(self, result: Result, point: Point, wheel: Path | None = None, index: str = "") -> dict[str, Verdict]:
        if result.interruption:
            raise result.interruption
        if result.failure:
            return dict.fromkeys(self.criteria.subjects, self._judge_failed_build(result, result.failure))
        if not (self.given.options.test or self.given.options.suite):
            return {WHOLE: "good"}
        trial = Trial(Runner(result.build), self.criteria, wheel, index)
        decision = Decision(trial, "run", "bisect's test")
        with cancel.deferred_signals(), ownership.lock_workdir(self.workdir):
            outcome = execute([decision], result.build.results.checkpoints, self.listener)[trial.name]
            cancel.check()
        if outcome.error:
            raise outcome.error
        if trial.absent and point == self._bad_end:
            raise UsageError(f"No suite has the test {some_of(trial.absent)} at --bad.", "Check --case.")
        if outcome.log and not {"bad", "flaky"}.isdisjoint(trial.verdicts().values()):
            self._refuse_machines_fault(trial, outcome.log, point)
        if self.criteria.threshold is None:
            return trial.verdicts()
        return {WHOLE: self._judge_number(trial.number(), self.criteria.threshold, point)}

    @property
    def _bad_end(self) -> Point:
        return {repo: span.bad for repo, span in self.ranges.items()}

    def _refuse_machines_fault(self, trial: Trial, log: Path, point: Point) -> None:
        symptoms = {finding.kind: finding.text for finding in explain_file(log) if finding.kind in _MACHINES_FAULT}
        if trial.was_killed:
            symptoms["killed"] = "It was killed, perhaps for lack of memory."
        if point == self._bad_end:
            self.search.symptoms = list(symptoms)
        for kind in symptoms.keys() - set(self.search.symptoms):
            message = f"At {_short(point)} the test failed for a reason of this machine's: {symptoms[kind]}"
            raise XpubuildError(message, f"{GO_ON} If the commit is the cause, let the test exit with 125 for it.")

    def _judge_number(self, number: float | None, threshold: float, point: Point) -> Verdict:
        """The bad end is tried first, and so shows which side of the threshold is the bad one."""
        if number is None:
            self.listener.noted("bisect", "the test failed, or printed no number")
            return "skip"
        numbers = self.search.numbers
        numbers[name_of(point)] = number
        at_bad_end = numbers[name_of(self._bad_end)]
        return "bad" if (number > threshold) == (at_bad_end > threshold) else "good"

    def _judge_failed_build(self, result: Result, failure: Failure) -> Verdict:
        machine_failed = any(finding.kind in _MACHINES_FAULT for finding in result.findings)
        if machine_failed or failure.stage not in STAGES_A_COMMIT_BREAKS:
            raise XpubuildError(f"The {failure.stage} stage failed: {failure.error.message}", GO_ON)
        return "bad" if self.criteria.broken_build else "skip"

    def _store(self) -> None:
        write_stored(self.directory / "search.json", self.search)


def _short(point: Point) -> str:
    return "+".join(commit[:12] for commit in name_of(point).split("+"))
