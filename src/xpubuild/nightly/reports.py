"""A night as JSON, JUnit XML, Markdown and HTML pages."""

import shlex
from pathlib import Path
from urllib.parse import quote

from xpubuild.files import printable, update_file, write_atomically
from xpubuild.nightly.history import History
from xpubuild.nightly.matrix import Cell
from xpubuild.nightly.news import news_in
from xpubuild.nightly.outcome import Outcome, Outcomes
from xpubuild.nightly.plots import NIGHTS_IN_PLOTS, failed_nights, plots_of
from xpubuild.nightly.results import Summary
from xpubuild.store import FORMAT, write_stored
from xpubuild.templates import render
from xpubuild.workdir.lock import NAME as LOCK_NAME

NIGHTS_IN_TABLE = 10
COLOURS_IN_PLOTS = 8
_INDEXES = ("branches/*/*/index.html", "index/*/index.html")
_TEMPLATES = {"index.html": "nightly/first.html", "junit.xml": "nightly/junit.xml", "summary.md": "nightly/summary.md"}


class Pages:
    def __init__(self, history: History, url: str) -> None:
        """`url` is where the published directory is served, if that is known."""
        self._history, self._url = history, url

    def write_all_that_changed(self, outcomes: Outcomes, tonight: str) -> None:
        """Whoever changes an earlier night deletes its page."""
        for night in outcomes.nights:
            if night == tonight or not self._history.page_of(night).is_file():
                self._write_night(night, outcomes.on(night))

    def _write_night(self, night: str, outcomes: list[Outcome]) -> None:
        history = self._history
        for outcome in outcomes:
            page = history.cell_directory(night, outcome.cell) / "index.html"
            self._write(page, "cell", outcome=outcome, news=news_in([outcome]), rebuild=self._rebuild(outcome))
        # Last, since it marks the night's pages as whole.
        tonight = {outcome.cell: outcome for outcome in outcomes}
        self._write(history.page_of(night), "night", night=night, tonight=tonight, news=news_in(outcomes))

    def _write(self, page: Path, template: str, **values: object) -> None:
        update_file(page, printable(render(f"nightly/{template}.html", exists=self._history.holds, **values)))

    def _rebuild(self, outcome: Outcome) -> str:
        if not self._history.holds(outcome.lock):
            return ""
        if not self._url:
            return shlex.join(["xpubuild", "build", "--fresh", "--lock", str(self._history.directory / outcome.lock)])
        return f"curl -fO {shlex.quote(self._url + quote(outcome.lock))} && xpubuild build --fresh --lock {LOCK_NAME}"


def write_reports(history: History, cells: list[Cell], summaries: list[Summary], night: str, url: str = "") -> None:
    names = [cell.name for cell in cells]
    in_matrix = set(names)
    outcomes = Outcomes(history)
    Pages(history, url).write_all_that_changed(outcomes, night)
    tonight = [outcome for outcome in outcomes.on(night) if outcome.cell in in_matrix]
    values = {
        "night": night,
        "cells": names,
        "tonight": {outcome.cell: outcome for outcome in tonight},
        "broken": [outcome for outcome in tonight if not outcome.good],
        "news": news_in(tonight),
        "exists": history.holds,
        "indexes": [
            history.relative(page.parent) for pages in _INDEXES for page in sorted(history.directory.glob(pages))
        ],
        **_over_the_nights(outcomes.nights, names, [summary for summary in summaries if summary.cell in in_matrix]),
    }
    for name, template in _TEMPLATES.items():
        write_atomically(history.directory / name, printable(render(template, **values)))
    write_stored(history.directory / "nightly.json", document(night, tonight, names))


def document(night: str, outcomes: list[Outcome], names: list[str]) -> dict[str, object]:
    finished = {outcome.cell for outcome in outcomes}
    pending = [name for name in names if name not in finished]
    status = "failed"
    if all(outcome.good for outcome in outcomes):
        status = "ok"
    return {"format": FORMAT, "night": night, "status": status, "cells": outcomes, "pending": pending}


def _over_the_nights(all_nights: list[str], names: list[str], summaries: list[Summary]) -> dict[str, object]:
    nights = all_nights[-NIGHTS_IN_PLOTS:]
    failed = [summary for summary in summaries if not summary.good]
    return {
        "all_nights": all_nights,
        "nights_with_failures": {summary.night for summary in failed},
        "nights": nights,
        "recent": nights[::-1][:NIGHTS_IN_TABLE],
        "states": {summary.key: summary.state for summary in summaries},
        "colours": {name: place % COLOURS_IN_PLOTS for place, name in enumerate(names)},
        "plots": plots_of(summaries, nights),
        "failed_nights": failed_nights(failed, nights),
    }
