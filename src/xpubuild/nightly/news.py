"""What is new, still failing and fixed in a whole night."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from xpubuild.files import short_digest
from xpubuild.nightly.outcome import Outcome
from xpubuild.nightly.regressions import Regression
from xpubuild.nightly.results import BUILDER
from xpubuild.wording import counted


class Item(NamedTuple):
    """One regression, however many cells have it."""

    key: str
    host: str
    regression: Regression
    cells: list[Outcome]

    @property
    def title(self) -> str:
        return self._title("fails", "fail", "is broken")

    @property
    def fixed_title(self) -> str:
        return self._title("passes again", "pass again", "works again")

    def _title(self, one_test: str, tests: str, whole: str) -> str:
        regression = self.regression
        where = "" if self.host == BUILDER else f" on {self.host}"
        if regression.tests:
            noun = "test" if regression.since else "known failure"
            verb = one_test if len(regression.tests) == 1 else tests
            return f"{counted(len(regression.tests), noun)} of the suite {regression.suite} {verb}{where}"
        if regression.suite:
            return f"The suite {regression.suite} {whole}{where}"
        if regression.stage:
            return f"The {regression.stage} stage {whole}{where}"
        return f"The build {whole}{where}"


@dataclass
class News:
    new: list[Item] = field(default_factory=list)
    still: list[Item] = field(default_factory=list)
    fixed: list[Item] = field(default_factory=list)


def news_in(outcomes: Iterable[Outcome]) -> News:
    news, items = News(), dict[str, Item]()

    def add(listing: list[Item], outcome: Outcome, host: str, regression: Regression) -> None:
        key = _key(host, regression, is_fixed=listing is news.fixed)
        if key not in items:
            items[key] = Item(key, host, regression, [])
            listing.append(items[key])
        items[key].cells.append(outcome)

    for outcome in outcomes:
        for host in outcome.hosts:
            for regression in host.regressions:
                add(news.new if regression.since == outcome.night else news.still, outcome, host.host, regression)
            for regression in host.fixed:
                add(news.fixed, outcome, host.host, regression)
    news.still.sort(key=lambda item: item.regression.since, reverse=True)
    return news


def _key(host: str, regression: Regression, is_fixed: bool) -> str:
    what = (is_fixed, host, regression.suite, regression.stage, regression.tests, regression.since, regression.not_run)
    if is_fixed:
        return short_digest(what)
    # Cells of different branches fail for different reasons, in the same stage.
    return short_digest(what, regression.good, regression.causes, regression.bisect_error)
