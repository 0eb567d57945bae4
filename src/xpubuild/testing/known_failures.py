"""Matches a list of known failures against a report, in a time that is linear in both."""

import fnmatch
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from xpubuild.testing.ids import Ids, parts_of
from xpubuild.testing.junit import Report

_PIECE_SIZES = (8, 4, 2, 1, 0)


class Known(NamedTuple):
    failing: set[str]
    passing_again: set[str]
    ambiguous: list[str]  # entries that fit several failed tests, and so excuse none


def known_in(report: Report, entries: Sequence[str]) -> Known:
    known = Known(set(), set(), [])
    _add_ids(known, report, [entry for entry in entries if "*" not in entry])
    patterns = _Patterns(entry for entry in entries if "*" in entry)
    still_needed: set[_Pattern] = set()
    for test in report.failed:
        if matching := patterns.matching(test):
            known.failing.add(test)
            still_needed.update(matching)
    # A pattern may cover tests that always passed, so it counts only once none of its tests fails.
    unneeded = _Patterns(pattern.entry for pattern in patterns.all if pattern not in still_needed)
    known.passing_again.update(filter(unneeded.matching, report.passed))
    return known


def _add_ids(known: Known, report: Report, entries: list[str]) -> None:
    if not entries:
        return
    names = {parts_of(entry)[-1] for entry in entries}
    ids = Ids(test for test in (*report.failed, *report.passed, *report.skipped) if parts_of(test)[-1] in names)
    for entry in dict.fromkeys(entries):
        tests = ids.meant_by(entry)
        failed = [test for test in tests if test in report.failed]
        if len(failed) > 1:
            known.ambiguous.append(entry)
        elif failed:
            known.failing.update(failed)
        else:
            known.passing_again.update(report.passed.intersection(tests))


def _pieces(text: str, size: int) -> set[str]:
    return {text[start : start + size] for start in range(len(text) - size + 1)}


class _Pattern:
    def __init__(self, entry: str) -> None:
        self.entry, self._text = entry, ".".join(parts_of(entry))
        # Each test that it matches has all of these in its id.
        self.pieces: list[str] = []
        for literal in self._text.split("*"):
            size = next(size for size in _PIECE_SIZES if size <= len(literal))
            self.pieces += sorted(_pieces(literal, size))

    @cached_property
    def expression(self) -> re.Pattern[str]:
        # Only * is special, since ids are full of brackets.
        return re.compile(fnmatch.translate(re.sub(r"([\[?])", r"[\1]", self._text)))


class _Patterns:
    """Each is filed under the piece of its text that the fewest others have, so that a test meets only a few."""

    def __init__(self, entries: Iterable[str]) -> None:
        self.all = list(map(_Pattern, dict.fromkeys(entries)))
        counts = Counter(piece for pattern in self.all for piece in pattern.pieces)
        self._by_piece: dict[str, list[_Pattern]] = defaultdict(list)
        for pattern in self.all:
            rarest = min(pattern.pieces, key=lambda piece: (not piece, counts[piece], -len(piece)))
            self._by_piece[rarest].append(pattern)
        self._sizes = set(map(len, self._by_piece))

    def matching(self, test: str) -> list[_Pattern]:
        if not self.all:
            return []
        parts = parts_of(test)
        whole = ".".join(parts)
        pieces = (piece for size in self._sizes for piece in _pieces(whole, size) if piece in self._by_piece)
        candidates = [pattern for piece in pieces for pattern in self._by_piece[piece]]
        # An entry may leave out the beginning of an id.
        ends = [".".join(parts[start:]) for start in range(len(parts))] if candidates else []
        return [pattern for pattern in candidates if any(map(pattern.expression.match, ends))]
