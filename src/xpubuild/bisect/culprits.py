"""The search itself: which repository broke each test, and then which commit. It builds nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

from xpubuild.bisect.causes import OPS, PYTORCH, Cause, Outcome, Verdict
from xpubuild.vcs.commits import Commits

# The commit of each repository that is searched.
Point = dict[str, str]
# What is judged is a test's id, or this for the build with all its tests.
WHOLE = ""

_AT_THE_BAD_END: dict[Verdict, Outcome] = {"good": "passes", "skip": "untestable", "flaky": "flaky"}
_AT_THE_GOOD_END: dict[Verdict, Outcome] = {"bad": "older", "skip": "untestable", "flaky": "flaky"}


class Judging(Protocol):
    def __call__(self, point: Point, suspects: int = 0) -> dict[str, Verdict]:
        """`suspects` is how many commits may still be the culprit, if that is known."""


class SearchRange(NamedTuple):
    commits: Commits
    good: str
    bad: str


class _Line(NamedTuple):
    """One repository to search, while the other stays as it is at `held`."""

    repo: str
    held: Point

    def at(self, commit: str) -> Point:
        return {**self.held, self.repo: commit}


class _Flaky(Exception):
    def __init__(self, subjects: list[str]) -> None:
        self.subjects = subjects


class CulpritSearch:
    def __init__(
        self, ranges: dict[str, SearchRange], judge: Judging, is_built: Callable[[Point], bool] = lambda _: False
    ) -> None:
        """`judge` gives a verdict for every subject. It is asked for the same point many times.

        The points that are built already are tried first.
        """
        self._ranges, self._judge, self._is_built = ranges, judge, is_built
        self.good = {repo: span.good for repo, span in ranges.items()}
        self.bad = {repo: span.bad for repo, span in ranges.items()}
        self.decisive: list[Point] = []  # where another verdict would give another answer
        self.first_bad: dict[str, Point] = {}  # where each culprit was tried

    def causes(self, subjects: list[str]) -> list[Cause]:
        self.decisive = []
        at_bad, subjects = self._check_end("bad", self.bad, _AT_THE_BAD_END, subjects)
        at_good, subjects = self._check_end("good", self.good, _AT_THE_GOOD_END, subjects)
        return [*self._explain(subjects), *at_bad, *at_good]

    def _check_end(
        self, end: str, point: Point, surprises: dict[Verdict, Outcome], subjects: list[str]
    ) -> tuple[list[Cause], list[str]]:
        """Gives the causes that the end shows already, and the subjects that are left."""
        if not subjects:
            return [], []
        verdicts, causes = self._judge(point), []
        for verdict, outcome in surprises.items():
            found = [subject for subject in subjects if verdicts[subject] == verdict]
            if found:
                causes.append(Cause(outcome=outcome, tests=_tests(found), at=end))
                self.decisive.append(point)
        return causes, [subject for subject in subjects if verdicts[subject] not in surprises]

    def _explain(self, subjects: list[str]) -> Iterator[Cause]:
        if not subjects:
            return
        if len(self._ranges) == 1:
            yield from self._search("commit", [_Line(repo, self.bad) for repo in self._ranges], subjects)
            return
        crossed = [{**self.good, repo: self.bad[repo]} for repo in (PYTORCH, OPS)]
        self.decisive += crossed
        new_pytorch, new_ops = map(self._judge, crossed)
        groups: defaultdict[tuple[Verdict, Verdict], list[str]] = defaultdict(list)
        for subject in subjects:
            groups[new_pytorch[subject], new_ops[subject]].append(subject)
        for verdicts, group in groups.items():
            yield from self._search(*self._plan(*verdicts), group)

    def _plan(self, new_pytorch: Verdict, new_ops: Verdict) -> tuple[Outcome, list[_Line]]:
        """From the verdicts with only the one or the other repository at its new commit."""
        # The other is held at its new commit if possible, since that is the one that follows changes of the interface.
        match new_pytorch, new_ops:
            case ("flaky", _) | (_, "flaky"):
                return "flaky", []
            case "good", "good":
                return "both", [_Line(PYTORCH, self.bad), _Line(OPS, self.bad)]
            case "good", _:
                return "commit", [_Line(OPS, self.bad)]
            case _, "good":
                return "commit", [_Line(PYTORCH, self.bad)]
            case "bad", "bad":
                return "either", [_Line(PYTORCH, self.good), _Line(OPS, self.good)]
            case "bad", _:
                return "commit", [_Line(PYTORCH, self.good)]
            case _, "bad":
                return "commit", [_Line(OPS, self.good)]
        return "entangled", []

    def _search(self, outcome: Outcome, lines: list[_Line], subjects: list[str]) -> Iterator[Cause]:
        """Tests that broke in one night need not have broken at one commit."""
        while subjects:
            try:
                cause, explained = self._first_cause(outcome, lines, subjects)
            except _Flaky as flaky:
                cause, explained = Cause(outcome="flaky"), flaky.subjects
            cause.tests = _tests(explained)
            yield cause
            subjects = [subject for subject in subjects if subject not in explained]

    def _first_cause(self, outcome: Outcome, lines: list[_Line], subjects: list[str]) -> tuple[Cause, list[str]]:
        cause = Cause(outcome=outcome)
        for line in lines:
            commits = self._ranges[line.repo].commits
            suspects = self._narrow(line, subjects)
            self.decisive += map(line.at, dict.fromkeys(suspects + commits.parents(suspects)))
            at_first_bad = self._judge(line.at(suspects[0]))
            subjects = [subject for subject in subjects if at_first_bad[subject] == "bad"]
            if len(suspects) > 1:
                return Cause(outcome="hidden", candidates=suspects), subjects
            self.first_bad[suspects[0]] = line.at(suspects[0])
            cause.culprits.append(commits.describe(suspects[0]))
        return cause, subjects

    def _narrow(self, line: _Line, subjects: list[str]) -> list[str]:
        """The commits that may be the first bad one, once none of them is left to try."""
        commits, good, bad = self._ranges[line.repo]
        good_ones = [good]
        skipped: set[str] = set()
        while True:
            suspects = commits.suspects(good_ones, bad)
            untried = [commit for commit in suspects if commit != bad and commit not in skipped]
            if not untried:
                return suspects
            built = [commit for commit in untried if self._is_built(line.at(commit))]
            commit = built[len(built) // 2] if built else commits.halfway(good_ones, bad)
            if commit not in untried:
                commit = _farthest_from_the_known(suspects, set(untried))
            verdict = self._verdict(line.at(commit), subjects, len(suspects))
            if verdict == "bad":
                bad = commit
            elif verdict == "good":
                good_ones.append(commit)
            else:
                skipped.add(commit)

    def _verdict(self, point: Point, subjects: list[str], suspects: int) -> Verdict:
        verdicts = self._judge(point, suspects)
        flaky = [subject for subject in subjects if verdicts[subject] == "flaky"]
        if flaky:
            self.decisive.append(point)
            raise _Flaky(flaky)
        return worst([verdicts[subject] for subject in subjects])


def worst(verdicts: list[Verdict]) -> Verdict:
    order: list[Verdict] = ["bad", "flaky", "skip", "good"]
    return min(verdicts, key=order.index)


def _tests(subjects: list[str]) -> list[str]:
    return [subject for subject in subjects if subject != WHOLE]


def _farthest_from_the_known(suspects: list[str], untried: set[str]) -> str:
    """The middle of the longest run of untried commits, since those next to a broken one are likely broken too."""
    runs: list[list[str]] = [[]]
    for commit in suspects:
        if commit in untried:
            runs[-1].append(commit)
        else:
            runs.append([])
    longest = max(runs, key=len)
    return longest[len(longest) // 2]
