"""A night as JSON, JUnit XML, Markdown and one self-contained page."""

import math
from typing import NamedTuple

from xpubuild.files import MEGABYTE, printable, write_atomically
from xpubuild.nightly.history import FORMAT, History, Record
from xpubuild.nightly.matrix import Cell
from xpubuild.render.templates import render
from xpubuild.stored import write_stored

NIGHTS_IN_TABLE = 10
NIGHTS_IN_PLOTS = 60
COLOURS_IN_PLOTS = 8
_TEMPLATES = {"index.html": "nightly.html", "junit.xml": "junit.xml", "summary.md": "nightly.md"}


class Plot(NamedTuple):
    title: str
    top: str
    # Each cell's points, as x, y and a label. Both axes run from 0 to 1.
    lines: dict[str, list[tuple[float, float, str]]]


def write_reports(history: History, cells: list[Cell], records: list[Record], night: str) -> None:
    names = [cell.name for cell in cells]
    in_matrix = set(names)
    records = [record for record in records if record.cell in in_matrix]
    tonight = {record.cell: record for record in records if record.night == night}
    nights = history.nights()[-NIGHTS_IN_PLOTS:]
    values = {
        "night": night,
        "cells": names,
        "colours": {name: place % COLOURS_IN_PLOTS for place, name in enumerate(names)},
        "tonight": tonight,
        "broken": [record for record in tonight.values() if not record.good],
        "nights": nights,
        "recent": nights[::-1][:NIGHTS_IN_TABLE],
        "by_night": {(record.cell, record.night): record for record in records},
        "plots": _plots(records, nights),
        "exists": lambda name: bool(name) and (history.folder / name).is_file(),
        "indexes": sorted(path.parent.name for path in history.folder.glob("index/*/index.html")),
    }
    for name, template in _TEMPLATES.items():
        write_atomically(history.folder / name, printable(render(template, **values)))
    write_stored(history.folder / "nightly.json", document(night, list(tonight.values()), names))


def document(night: str, records: list[Record], names: list[str]) -> dict[str, object]:
    finished = {record.cell for record in records}
    pending = [name for name in names if name not in finished]
    status = "failed"
    if all(record.good for record in records):
        status = "ok"
    return {"format": FORMAT, "night": night, "status": status, "cells": records, "pending": pending}


def _plots(records: list[Record], nights: list[str]) -> list[Plot]:
    across = _places_across(nights)
    time_unit, seconds_in_unit = _time_unit(records)
    size_unit, bytes_in_unit = _size_unit(records)
    shown = [record for record in records if record.state == "passed" and record.night in across]
    times = [(record, record.seconds / seconds_in_unit) for record in shown]
    hit_rates = [(record, record.hit_rate * 100) for record in shown if record.hit_rate is not None]
    sizes = [(record, (record.wheel_bytes or 0) / bytes_in_unit) for record in shown]
    return [
        _plot("Build time", time_unit, times, _round_top(times), across),
        _plot("Cache hits", "%", hit_rates, 100, across),
        _plot("Wheel size", size_unit, sizes, _round_top(sizes), across),
    ]


def _time_unit(records: list[Record]) -> tuple[str, int]:
    if any(record.state == "passed" and record.seconds > 180 for record in records):
        return "min", 60
    return "s", 1


def _size_unit(records: list[Record]) -> tuple[str, int]:
    if any((record.wheel_bytes or 0) > MEGABYTE for record in records):
        return "MB", MEGABYTE
    return "kB", 1024


def _places_across(nights: list[str]) -> dict[str, float]:
    """Each night's place on the x axis. A single night stands in the middle."""
    if len(nights) == 1:
        return {nights[0]: 0.5}
    return {night: index / (len(nights) - 1) for index, night in enumerate(nights)}


def _round_top(values: list[tuple[Record, float]]) -> float:
    """The highest value, rounded up to one significant digit."""
    highest = max((value for _, value in values), default=0) or 1
    magnitude: float = 10 ** math.floor(math.log10(highest))
    return math.ceil(highest / magnitude) * magnitude


def _plot(title: str, unit: str, values: list[tuple[Record, float]], top: float, across: dict[str, float]) -> Plot:
    lines: dict[str, list[tuple[float, float, str]]] = {}
    for record, value in values:
        label = f"{record.cell}, {record.night}: {value:.4g} {unit}"
        point = (across[record.night], value / top, label)
        lines.setdefault(record.cell, []).append(point)
    return Plot(title, f"{top:g} {unit}", lines)
