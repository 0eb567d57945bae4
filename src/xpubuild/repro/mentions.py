"""Finds facts outside collect_env's output: after labels, in tables and in package lists."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import takewhile

import msgspec

from xpubuild.config.recipes import read_shipped
from xpubuild.config.schema import Data
from xpubuild.diagnose.explain.package_lists import listed_packages
from xpubuild.repro.paste import Line

_FILLERS = ("version", "versions", "id", "info", "tested", "affected", "used")
_LONGEST_LIST = 10
# A single = gives a value, but == is a row of pip's, and >= a requirement.
_PAIR = r"([^:=<>|]{1,60}?) ?(?::|=(?!=)| - | (?=v?\d|[0-9a-f]{7,40}$)) ?(.*)"
_NEXT_PAIR = r"[,;] (?=[A-Za-z][\w .+-]{0,30}(?:[:=]| v?\d))"


class Vocabulary(Data, frozen=True):
    labels: dict[str, frozenset[str]]
    packages: dict[str, frozenset[str]]
    traces: dict[str, str]


@functools.cache
def vocabulary() -> Vocabulary:
    return read_shipped("reports.toml", Vocabulary)


def facts_of_label(label: str) -> list[str]:
    words = re.findall(r"(?:[^\W_]|\+)+", re.sub(r"\([^()]*\)", " ", label.lower()))
    plain = " ".join(word for word in words if word not in _FILLERS)
    return [fact for fact, labels in vocabulary().labels.items() if plain in labels]


def facts_of_package(name: str) -> list[str]:
    return [fact for fact, names in vocabulary().packages.items() if name in names]


class Mention(msgspec.Struct):
    """`name` is the label or the package, as the report writes it."""

    name: str
    value: Line


Mentions = defaultdict[str, list[Mention]]


def mentions_in(lines: list[Line]) -> Mentions:
    """Every value that the lines give, by the fact that recipes/reports.toml says it is."""
    mentions: Mentions = defaultdict(list)
    for line in lines:
        for name, version in listed_packages([line.text]):
            value = line.part(version)
            value.is_last &= line.text.endswith(version)
            for fact in facts_of_package(name):
                mentions[fact].append(Mention(name, value))
    for label, value in _labelled(lines):
        for fact in facts_of_label(label):
            mentions[fact].append(Mention(label.strip("# "), value))
    return mentions


def _labelled(lines: list[Line]) -> Iterator[tuple[str, Line]]:
    header: list[str] = []
    for number, line in enumerate(lines):
        cells = [cell.strip() for cell in line.text.split("|")]
        if len(cells) == 1 or _is_python_banner(line):
            header = []
            yield from _pairs(line)
            if _awaits_its_value(line):
                yield from (
                    (line.text, value) for value in _values_under(lines[number + 1 : number + 1 + _LONGEST_LIST])
                )
        elif _is_header(cells):
            header = cells
        elif len(header) == len(cells):
            yield from zip(header, map(_whole, cells), strict=True)
        else:
            yield from _row(cells)


def _is_python_banner(line: Line) -> bool:
    return "| packaged by" in line.text


def _awaits_its_value(line: Line) -> bool:
    """As a heading of an issue form does."""
    return line.text.endswith(":") or line.text.startswith("#")


def _values_under(following: list[Line]) -> list[Line]:
    """The next line, or a list of versions."""
    versions = list(takewhile(lambda line: re.match(r"v?\d+\.\d", line.text), following))
    return [line for line in versions or following[:1] if not re.match(r"[^:=]{1,60}[:=]", line.text)]


def _is_header(cells: list[str]) -> bool:
    """Of a table that has a column for each fact."""
    return sum(bool(facts_of_label(cell)) for cell in cells) >= 2


def _row(cells: list[str]) -> Iterator[tuple[str, Line]]:
    """Of a table that has a row for each fact. A cell may also hold a label with its value."""
    for cell in cells[1:]:
        yield cells[0], _whole(cell)
    for cell in cells:
        yield from _pairs(_whole(cell))


def _whole(cell: str) -> Line:
    return Line(cell, is_last=False)


def _pairs(line: Line) -> Iterator[tuple[str, Line]]:
    *earlier, last = re.split(_NEXT_PAIR, line.text)
    for piece in [*map(_whole, earlier), line.part(last)]:
        match = re.match(_PAIR, piece.text)
        if match is None or not match[2]:
            continue
        has_separator = piece.text[match.end(1) : match.start(2)].strip()
        if has_separator or _is_bare_value(match[1], match[2]):
            yield match[1], piece.part(match[2])


def _is_bare_value(label: str, value: str) -> bool:
    """Tells "oneAPI 2025.1" and "Python 3.12.3 (main)" from a sentence, and from a row that the package lists read."""
    if label == "triton":
        return False
    return re.fullmatch(r"\S+(?: [(\[|].*)?", value) is not None
