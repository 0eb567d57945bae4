"""The commits between two of a cell's nights, put together from its records. It needs no git."""

from collections.abc import Iterator

from xpubuild.nightly.history import History
from xpubuild.nightly.results import Pair, Range

MOST_COMMITS = 50


def empty_ranges(good: Pair, bad: Pair) -> list[Range]:
    """One for each repository that moved, without its commits."""
    ranges = [Range(repo=repo, good=commit, bad=bad.by_repo()[repo]) for repo, commit in good.by_repo().items()]
    return [span for span in ranges if span.good and span.bad and span.good != span.bad]


class RecordedRanges:
    def __init__(self, history: History, nights: list[str]) -> None:
        self._history, self._nights = history, nights
        self._read: dict[tuple[str, str], tuple[Pair, list[Range]]] = {}

    def commits_of(self, night: str, cell: str) -> Pair:
        return self._of(night, cell)[0]

    def since(self, start: Pair, night: str, cell: str) -> list[Range]:
        """From `start`, which an earlier night built, up to what this night built."""
        return [self._filled(span, night, cell) for span in empty_ranges(start, self.commits_of(night, cell))]

    def _filled(self, whole: Range, night: str, cell: str) -> Range:
        reached = whole.bad
        for recorded in self._back_to(whole, night, cell):
            steps = [step for step in recorded if step.repo == whole.repo and step.bad == reached]
            if not steps:
                continue
            step = next((step for step in steps if step.good == whole.good), steps[0])
            ids = [commit.commit for commit in step.commits]
            overshoots = whole.good in ids
            count = ids.index(whole.good) if overshoots else step.count
            whole.commits = [*whole.commits, *step.commits[:count]][:MOST_COMMITS]
            whole.count += count
            whole.error = whole.error or step.error
            reached = step.good
            # A step without a start goes back to the last pass.
            if overshoots or reached in (whole.good, ""):
                return whole
        return Range(repo=whole.repo, good=whole.good, bad=whole.bad, error="They were not recorded.")

    def _back_to(self, whole: Range, night: str, cell: str) -> Iterator[list[Range]]:
        for earlier in reversed(self._nights[: self._nights.index(night) + 1]):
            commits, recorded = self._of(earlier, cell)
            if commits.by_repo()[whole.repo] == whole.good:
                return
            yield recorded

    def _of(self, night: str, cell: str) -> tuple[Pair, list[Range]]:
        if (night, cell) not in self._read:
            record = self._history.record(night, cell)
            found = (record.pair, record.new_commits + record.result.ranges) if record else (Pair(), [])
            self._read[night, cell] = found
        return self._read[night, cell]
