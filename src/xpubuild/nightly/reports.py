"""A night as JSON, JUnit XML, Markdown and one self-contained page."""

import math
from collections.abc import Callable
from typing import NamedTuple

from xpubuild.files import MEGABYTE, printable, write_atomically
from xpubuild.nightly.history import FORMAT, History, Record
from xpubuild.nightly.matrix import Cell
from xpubuild.render.templates import render
from xpubuild.stored import write_stored

NIGHTS_IN_TABLE = 10
NIGHTS_IN_PLOTS = 60


class Plot(NamedTuple):
    title: str
    top: str
    # By cell: points from 0 to 1 on both axes, with a label each.
    lines: dict[str, list[tuple[float, float, str]]]


def write_reports(history: History, cells: list[Cell], records: list[Record], night: str) -> None:
    names = [cell.name for cell in cells]
    records = [record for record in records if record.cell in names]
    tonight = {record.cell: record for record in records if record.night == night}
    nights = history.nights()[-NIGHTS_IN_PLOTS:]
    longest = max((record.seconds for record in records if record.state == "passed"), default=0)
    largest = max((record.wheel_bytes or 0 for record in records), default=0)
    time_unit, seconds = ("min", 60) if longest > 180 else ("s", 1)
    size_unit, size = ("MB", MEGABYTE) if largest > MEGABYTE else ("kB", 1024)
    measures: list[tuple[str, str, Callable[[Record], float | None]]] = [
        ("Build time", time_unit, lambda record: record.seconds / seconds),
        ("Cache hits", "%", lambda record: None if record.hit_rate is None else record.hit_rate * 100),
        ("Wheel size", size_unit, lambda record: (record.wheel_bytes or 0) / size),
    ]
    values = {
        "night": night,
        "cells": names,
        "tonight": tonight,
        "broken": [record for record in tonight.values() if not record.good],
        "nights": nights,
        "recent": nights[::-1][:NIGHTS_IN_TABLE],
        "by_night": {(record.cell, record.night): record for record in records},
        "plots": [_plot(*measure, records, nights) for measure in measures],
        "exists": lambda name: bool(name) and (history.folder / name).is_file(),
        "indexes": sorted(path.parent.name for path in history.folder.glob("index/*/index.html")),
    }
    for name, template in (("index.html", "nightly.html"), ("junit.xml", "junit.xml"), ("summary.md", "nightly.md")):
        write_atomically(history.folder / name, printable(render(template, **values)))
    write_stored(history.folder / "nightly.json", document(night, list(tonight.values()), names))


def document(night: str, records: list[Record], names: list[str]) -> dict[str, object]:
    pending = [name for name in names if name not in {record.cell for record in records}]
    status = "ok" if all(record.good for record in records) else "failed"
    return {"format": FORMAT, "night": night, "status": status, "cells": records, "pending": pending}


def _plot(
    title: str, unit: str, measure: Callable[[Record], float | None], records: list[Record], nights: list[str]
) -> Plot:
    points = [
        (record, value)
        for record in records
        if record.state == "passed" and record.night in nights and (value := measure(record)) is not None
    ]
    highest = 100 if unit == "%" else max((value for _, value in points), default=0) or 1
    magnitude = 10 ** math.floor(math.log10(highest))
    top = math.ceil(highest / magnitude) * magnitude
    lines: dict[str, list[tuple[float, float, str]]] = {}
    for record, value in points:
        across = nights.index(record.night) / (len(nights) - 1) if len(nights) > 1 else 0.5
        lines.setdefault(record.cell, []).append(
            (across, value / top, f"{record.cell}, {record.night}: {value:.4g} {unit}")
        )
    return Plot(title, f"{top:g} {unit}", lines)
