"""A night as JSON, JUnit XML, Markdown and the first page."""

from xpubuild.files import printable, write_atomically
from xpubuild.nightly.history import History, Record
from xpubuild.nightly.matrix import Cell
from xpubuild.nightly.outcome import Outcome, news_in, outcome_of
from xpubuild.nightly.pages import Pages
from xpubuild.nightly.plots import NIGHTS_IN_PLOTS, failed_nights, plots_of
from xpubuild.render.templates import render
from xpubuild.store import FORMAT, write_stored

NIGHTS_IN_TABLE = 10
COLOURS_IN_PLOTS = 8
_TEMPLATES = {"index.html": "nightly/first.html", "junit.xml": "nightly/junit.xml", "summary.md": "nightly/summary.md"}


def write_reports(history: History, cells: list[Cell], records: list[Record], night: str, url: str = "") -> None:
    """`records` may be in brief."""
    names = [cell.name for cell in cells]
    in_matrix = set(names)
    tonight = [outcome_of(history, record) for record in history.records_on(night) if record.cell in in_matrix]
    Pages(history, url).write_all_that_changed(night)
    values = {
        "night": night,
        "cells": names,
        "tonight": {outcome.cell: outcome for outcome in tonight},
        "broken": [outcome for outcome in tonight if not outcome.good],
        "news": news_in(tonight),
        "exists": history.holds,
        "indexes": sorted(path.parent.name for path in history.folder.glob("index/*/index.html")),
        **_over_the_nights(history, names, [record for record in records if record.cell in in_matrix]),
    }
    for name, template in _TEMPLATES.items():
        write_atomically(history.folder / name, printable(render(template, **values)))
    write_stored(history.folder / "nightly.json", document(night, tonight, names))


def document(night: str, outcomes: list[Outcome], names: list[str]) -> dict[str, object]:
    finished = {outcome.cell for outcome in outcomes}
    pending = [name for name in names if name not in finished]
    status = "failed"
    if all(outcome.good for outcome in outcomes):
        status = "ok"
    return {"format": FORMAT, "night": night, "status": status, "cells": outcomes, "pending": pending}


def _over_the_nights(history: History, names: list[str], records: list[Record]) -> dict[str, object]:
    all_nights, failed_elsewhere = history.nights(), history.failed_on_test_hosts()
    nights = all_nights[-NIGHTS_IN_PLOTS:]
    failed = [record for record in records if not record.good or record.key in failed_elsewhere]
    return {
        "all_nights": all_nights,
        "nights_with_failures": {record.night for record in failed},
        "nights": nights,
        "recent": nights[::-1][:NIGHTS_IN_TABLE],
        "states": {record.key: record.state for record in records} | dict.fromkeys(failed_elsewhere, "failed"),
        "colours": {name: place % COLOURS_IN_PLOTS for place, name in enumerate(names)},
        "plots": plots_of(records, nights),
        "failed_nights": failed_nights(failed, nights),
    }
