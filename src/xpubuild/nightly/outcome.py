"""A cell's night with all machines' results together, and the news in a whole night."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import msgspec

from xpubuild.files import short_digest
from xpubuild.formats.causes import sole_culprit
from xpubuild.host.commits import Commit
from xpubuild.nightly.history import History, Record
from xpubuild.nightly.results import BUILDER, Range, Run, Trouble
from xpubuild.suites.judging import SuiteResult
from xpubuild.wording import counted


class Outcome(Record, kw_only=True):
    """A cell in the JSON. It has failed if it failed on any machine."""

    suites: list[SuiteResult] = []
    culprit: Commit | None = None
    ranges: list[Range] = []
    hosts: list[Run] = []  # their suites and ranges stand above, and not here again

    def suites_on(self, host: str) -> list[SuiteResult]:
        return [suite for suite in self.suites if suite.host == host]


def outcome_of(history: History, record: Record) -> Outcome:
    runs = history.runs(record)
    outcome = Outcome(**msgspec.structs.asdict(record), hosts=runs)
    for run in runs:
        if outcome.good and not run.good:
            outcome.state, outcome.stage = "failed", "verify"
            outcome.error = f"On {run.host}: {' '.join(run.complaints)}"
            outcome.download, outcome.wheels = record.wheel, []
        outcome.suites += run.suites
        outcome.ranges += run.ranges
        run.suites, run.ranges = [], []
    troubles = [trouble for run in runs for trouble in run.troubles if not trouble.unseen]
    # An older failure's culprit must not be taken for tonight's.
    foremost = [trouble for trouble in troubles if trouble.since == record.night] or troubles
    outcome.culprit = sole_culprit([cause for trouble in foremost for cause in trouble.causes])
    outcome.bisect = next((trouble.bisect for trouble in foremost if trouble.bisect), record.bisect)
    return outcome


class Item(NamedTuple):
    """One trouble, however many cells have it."""

    key: str
    host: str
    trouble: Trouble
    cells: list[Outcome]

    @property
    def title(self) -> str:
        return self._title("fails", "fail", "is broken")

    @property
    def mended_title(self) -> str:
        return self._title("passes again", "pass again", "works again")

    def _title(self, one_test: str, tests: str, whole: str) -> str:
        trouble = self.trouble
        where = "" if self.host == BUILDER else f" on {self.host}"
        if trouble.tests:
            noun = "test" if trouble.since else "known failure"
            verb = one_test if len(trouble.tests) == 1 else tests
            return f"{counted(len(trouble.tests), noun)} of the suite {trouble.suite} {verb}{where}"
        if trouble.suite:
            return f"The suite {trouble.suite} {whole}{where}"
        if trouble.stage:
            return f"The {trouble.stage} stage {whole}{where}"
        return f"The build {whole}{where}"


@dataclass
class News:
    new: list[Item] = field(default_factory=list)
    still: list[Item] = field(default_factory=list)
    mended: list[Item] = field(default_factory=list)


def news_in(outcomes: Iterable[Outcome]) -> News:
    news, items = News(), dict[str, Item]()

    def add(listing: list[Item], outcome: Outcome, host: str, trouble: Trouble) -> None:
        key = _key(host, trouble, is_mended=listing is news.mended)
        if key not in items:
            items[key] = Item(key, host, trouble, [])
            listing.append(items[key])
        items[key].cells.append(outcome)

    for outcome in outcomes:
        for run in outcome.hosts:
            for trouble in run.troubles:
                add(news.new if trouble.since == outcome.night else news.still, outcome, run.host, trouble)
            for trouble in run.mended:
                add(news.mended, outcome, run.host, trouble)
    news.still.sort(key=lambda item: item.trouble.since, reverse=True)
    return news


def _key(host: str, trouble: Trouble, is_mended: bool) -> str:
    what = (is_mended, host, trouble.suite, trouble.stage, trouble.tests, trouble.since, trouble.unseen)
    if is_mended:
        return short_digest(what)
    # Cells of different branches fail for different reasons, in the same stage.
    return short_digest(what, trouble.good, trouble.causes, trouble.bisect_error)
