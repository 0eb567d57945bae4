"""Publishes a night: the first page, the JSON, JUnit XML and Markdown, and the pages that have changed."""

from xpubuild.nightly.good_wheels import good_wheels
from xpubuild.nightly.history import History
from xpubuild.nightly.matrix import Cell
from xpubuild.nightly.night_result import NightResult, status_of, whole_night
from xpubuild.nightly.outcome import Outcomes
from xpubuild.nightly.pages import Pages
from xpubuild.nightly.plots import NIGHTS_IN_PLOTS, failed_nights, plots_of
from xpubuild.nightly.results import Summary, shown_state
from xpubuild.store import write_stored

NIGHTS_IN_TABLE = 10
COLOURS_IN_PLOTS = 8
_INDEXES = ("branches/*/*/index.html", "index/*/index.html")


def write_reports(
    history: History, cells: list[Cell], summaries: list[Summary], night: str, url: str = ""
) -> NightResult:
    outcomes, names = Outcomes(history, cells), [cell.name for cell in cells]
    pages = Pages(outcomes, url)
    for other in pages.outdated(night):
        if other != night:
            pages.write_night(whole_night(outcomes, other))
    result = whole_night(outcomes, night)
    result.last_good = good_wheels(history, summaries, names, url)
    if night:
        pages.write_night(result)
    top = history.directory
    indexes = [history.relative(page.parent) for pattern in _INDEXES for page in sorted(top.glob(pattern))]
    pages.write(top / "index.html", "first.html", result, indexes=indexes, **_over_time(outcomes, names, summaries))
    for name in ("junit.xml", "summary.md"):
        pages.write(top / name, name, result)
    write_stored(top / "nightly.json", result)
    return result


def _over_time(outcomes: Outcomes, names: list[str], summaries: list[Summary]) -> dict[str, object]:
    states = {night: dict.fromkeys(outcomes.expected(night), "pending") for night in outcomes.nights}
    for summary in summaries:
        if (named := outcomes.expected(summary.night).get(summary.cell)) is not None:
            states[summary.night][summary.cell] = shown_state(summary.state, summary.silent_hosts(named))
    nights = outcomes.nights[-NIGHTS_IN_PLOTS:]
    colours = {name: place % COLOURS_IN_PLOTS for place, name in enumerate(names)}
    shown = [summary for summary in summaries if summary.cell in colours]
    return {
        "statuses": {night: status_of(of_cells.values()) for night, of_cells in states.items()},
        "recent": {night: states[night] for night in nights[-NIGHTS_IN_TABLE:]},
        "nights": nights,
        "colours": colours,
        "plots": plots_of(shown, nights),
        "seconds": {summary.key: summary.seconds for summary in shown if summary.was_built},
        "failed_nights": failed_nights([summary for summary in shown if not summary.good], nights),
    }
