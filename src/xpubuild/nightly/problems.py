"""One cause of failures with all the cells that it hits, and the words that every report has for it."""

import msgspec

from xpubuild.bisect.causes import Cause
from xpubuild.diagnose.explain.finding import Finding
from xpubuild.nightly.bisect_command import MOST_CASES
from xpubuild.nightly.results import BUILDER, Range
from xpubuild.vcs.commits import Commit
from xpubuild.wording import counted, some_of


def date_of(night: str) -> str:
    return f"{night[:4]}-{night[4:6]}-{night[6:]}" if night else ""


class Place(msgspec.Struct, kw_only=True):
    """What fails in one cell on one machine: some tests, or else a suite or a stage as a whole."""

    cell: str
    host: str
    suite: str
    stage: str
    tests: list[str]
    error: str
    night: str  # of the cell's page that shows it
    since: str  # empty for known failures that pass again
    is_news: bool  # it began, or was fixed, in this night
    not_run: bool
    is_emulated: bool
    has_good_run: bool
    bisect: str
    is_bisected: bool = False
    bisected_tests: int = 0
    key: str  # by which a message remembers it

    @property
    def subject(self) -> tuple[str, str, bool]:
        return self.suite, self.stage, bool(self.tests)

    @property
    def origin(self) -> tuple[object, ...]:
        """It stays the same from night to night."""
        return self.cell, self.host, self.subject, self.since


class Problem(msgspec.Struct, kw_only=True):
    places: list[Place]
    is_fixed: bool = False
    cause: Cause | None = None
    finding: Finding | None = None
    # The commits that may have broken it, or fixed it. None are listed once the one is known.
    ranges: list[Range] = []
    reverts: list[Commit] = []  # of the culprit, if it is fixed
    bisect_note: str = ""  # why there is no cause

    def within(self, cell: str) -> "Problem":
        return msgspec.structs.replace(self, places=[place for place in self.places if place.cell == cell])

    @property
    def culprits(self) -> list[Commit]:
        return self.cause.culprits if self.cause else []

    @property
    def news_keys(self) -> list[str]:
        return [place.key for place in self.places if place.is_news]

    @property
    def since(self) -> str:
        return min(place.since for place in self.places)

    @property
    def cells(self) -> dict[str, str]:
        """Each with the night of the page that shows it."""
        return {place.cell: place.night for place in self.places}

    @property
    def tests(self) -> list[str]:
        return sorted({test for place in self.places for test in place.tests})

    @property
    def fullest_place(self) -> Place:
        return max(self.places, key=lambda place: len(place.tests))

    @property
    def error(self) -> str:
        return next((place.error for place in self.places if place.error), "")

    @property
    def bisect(self) -> str:
        return next((place.bisect for place in self.places if place.bisect), "")

    @property
    def title(self) -> str:
        tests: dict[tuple[str, str, bool], set[str]] = {}
        for place in self.places:
            tests.setdefault(place.subject, set()).update(place.tests)
        text = "; ".join(self._clause(suite, stage, len(names)) for (suite, stage, _), names in tests.items())
        hosts = {"the build server" if place.host == BUILDER else place.host for place in self.places}
        where = f" on {some_of(hosts)}" if any(place.host != BUILDER for place in self.places) else ""
        return f"{text[0].upper()}{text[1:]}{where}"

    def _clause(self, suite: str, stage: str, tests: int) -> str:
        if tests:
            one, several = ("passes again", "pass again") if self.is_fixed else ("fails", "fail")
            noun = "test" if self.since else "known failure"
            return f"{counted(tests, noun)} of the suite {suite} {one if tests == 1 else several}"
        subject = f"the suite {suite}" if suite else f"the {stage} stage" if stage else "the build"
        return f"{subject} {'works again' if self.is_fixed else 'is broken'}"

    @property
    def when(self) -> str:
        """The date of `since` follows it."""
        if self.is_fixed:
            return "It had failed since"
        if all(place.is_news for place in self.places):
            return "New on"
        return "Still failing since"

    @property
    def blame(self) -> tuple[str, list[Commit]]:
        """A sentence, and the commits that follow it."""
        if self.is_fixed and self.reverts:
            return "The culprit was reverted by", self.reverts
        if self.is_fixed:
            return "It was broken by" if self.culprits else "", self.culprits
        if self.cause:
            return self.cause.sentence, self.culprits
        if not any(place.has_good_run for place in self.places):
            place = self.places[0]
            machine = "The build server" if place.host == BUILDER else "This host"
            what = "run this suite" if place.suite else "passed this cell"
            return f"{machine} has not {what} before, so there is no good commit.", []
        if count := sum(span.count for span in self.ranges):
            return f"No culprit is known. {counted(count, 'commit')} came since it last passed.", []
        return "No culprit is known.", []

    @property
    def notes(self) -> list[str]:
        if self.is_fixed:
            return []
        notes = [self.bisect_note, self._note_on_tests()]
        if 0 < len(self.news_keys) < len(self.places):
            notes.append(f"New in {some_of({place.cell for place in self.places if place.is_news})}.")
        if self.cause and (others := self.cells.keys() - {place.cell for place in self.places if place.is_bisected}):
            notes.append(f"Not bisected in {some_of(others)}: the same failure began there with the same commits.")
        if not_run := self.cells.keys() - {place.cell for place in self.places if not place.not_run}:
            notes.append(f"Not run in this night in {some_of(not_run)}.")
        if all(place.is_emulated for place in self.places):
            notes.append("Seen on an emulated device only.")
        return list(filter(None, notes))

    def _note_on_tests(self) -> str:
        bisected, count = max(place.bisected_tests for place in self.places), len(self.tests)
        if bisected and bisected != count:
            return f"Only {bisected} of the {count or 'failing'} tests were bisected."
        if self.bisect and not self.cause and count > MOST_CASES:
            return f"The bisect command runs only {MOST_CASES} of the {count} tests."
        return ""
