"""The figures of the last nights, placed on axes that run from 0 to 1."""

import math
from collections import Counter
from typing import NamedTuple

from xpubuild.files import MEGABYTE
from xpubuild.nightly.results import Summary

NIGHTS_IN_PLOTS = 60
# Each dot has a label of its own, and more of them would make the page too large.
MOST_DOTS = 500


class Plot(NamedTuple):
    title: str
    top: str
    # Each cell's points, as x, y and a label.
    lines: dict[str, list[tuple[float, float, str]]]

    @property
    def has_dots(self) -> bool:
        return sum(map(len, self.lines.values())) <= MOST_DOTS


class FailedNight(NamedTuple):
    night: str
    x: float
    cells: int


def failed_nights(failed: list[Summary], nights: list[str]) -> list[FailedNight]:
    counts = Counter(summary.night for summary in failed)
    return [FailedNight(night, x, counts[night]) for night, x in _places_across(nights).items() if counts[night]]


def plots_of(summaries: list[Summary], nights: list[str]) -> list[Plot]:
    across = _places_across(nights)
    time_unit, seconds_in_unit = _time_unit(summaries)
    size_unit, bytes_in_unit = _size_unit(summaries)
    shown = [summary for summary in summaries if summary.was_built and summary.night in across]
    times = [(summary, summary.seconds / seconds_in_unit) for summary in shown]
    hit_rates = [(summary, summary.hit_rate * 100) for summary in shown if summary.hit_rate is not None]
    sizes = [(summary, summary.wheel_bytes / bytes_in_unit) for summary in shown if summary.wheel_bytes]
    return [
        _plot("Build time", time_unit, times, _round_top(times), across),
        _plot("Cache hits", "%", hit_rates, 100, across),
        _plot("Wheel size", size_unit, sizes, _round_top(sizes), across),
    ]


def _time_unit(summaries: list[Summary]) -> tuple[str, int]:
    if any(summary.was_built and summary.seconds > 180 for summary in summaries):
        return "min", 60
    return "s", 1


def _size_unit(summaries: list[Summary]) -> tuple[str, int]:
    if any((summary.wheel_bytes or 0) > MEGABYTE for summary in summaries):
        return "MB", MEGABYTE
    return "kB", 1024


def _places_across(nights: list[str]) -> dict[str, float]:
    """Each night's place on the x axis. A single night stands in the middle."""
    if len(nights) == 1:
        return {nights[0]: 0.5}
    return {night: index / (len(nights) - 1) for index, night in enumerate(nights)}


def _round_top(values: list[tuple[Summary, float]]) -> float:
    """The highest value, rounded up to one significant digit."""
    highest = max((value for _, value in values), default=0) or 1
    magnitude: float = 10 ** math.floor(math.log10(highest))
    return math.ceil(highest / magnitude) * magnitude


def _plot(title: str, unit: str, values: list[tuple[Summary, float]], top: float, across: dict[str, float]) -> Plot:
    lines: dict[str, list[tuple[float, float, str]]] = {}
    for summary, value in values:
        label = f"{summary.cell}, {summary.night}: {value:.4g} {unit}"
        point = (across[summary.night], value / top, label)
        lines.setdefault(summary.cell, []).append(point)
    return Plot(title, f"{top:g} {unit}", lines)
