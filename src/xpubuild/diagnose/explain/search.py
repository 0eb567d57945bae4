"""Reads a log once, in blocks, and keeps the lines that the rules claim."""

from collections import Counter
from collections.abc import Iterable
from itertools import chain, pairwise
from typing import BinaryIO

import msgspec

from xpubuild.diagnose.explain.candidates import candidate_lines
from xpubuild.diagnose.explain.logtext import LONGEST_LINE, Line, clean_line, read_blocks
from xpubuild.diagnose.explain.rules import Pattern, Rule, RuleSet
from xpubuild.redact import without_credentials

# Lines this close to each other are taken to be about the same failure.
NEAR_LINES = 12
_NEAR_BYTES = NEAR_LINES * LONGEST_LINE
# A failed build can print a million errors. After the first of them, each pattern is tried on only this many lines.
_MOST_TRIES = 500
# A rule that looks names up claims a line for each name, since the first may be a harmless one.
_MOST_NAMES = 4
# So much of each end of a log is kept, to learn what kind of install it comes from.
_END_BYTES = 1 << 17


class Place(msgspec.Struct, frozen=True):
    """A line of the log, with its neighbours and what the named groups of a pattern found in it."""

    number: int
    before: list[str]
    line: str
    after: list[str]
    names: dict[str, str] = {}

    @property
    def around(self) -> list[str]:
        return [*self.before, self.line, *self.after]


class Search:
    def __init__(self, rule_set: RuleSet) -> None:
        self.claimed: dict[Rule, list[Place]] = {}
        self._rule_set = rule_set
        self._tries: Counter[Pattern] = Counter()
        self._has_failed = False
        self._line_number = 1
        self._head = b""
        self._tail = b""

    def read(self, stream: BinaryIO) -> None:
        previous = b""
        for block, following in pairwise(chain(read_blocks(stream), [b""])):
            self._read_block(previous, block, following)
            self._head += block[: _END_BYTES - len(self._head)]
            self._tail = (self._tail + block[-_END_BYTES:])[-_END_BYTES:]
            previous = block

    def ends(self) -> list[Line]:
        """The lines at the start and at the end of the log, in order. Empty ones are left out."""
        first_of_tail = self._line_number - self._tail.count(b"\n")
        head = dict(enumerate(self._head.split(b"\n"), 1))
        tail = dict(enumerate(self._tail.split(b"\n"), first_of_tail))
        lines = []
        for number in head | tail:
            # Where the two meet, one of them has only a part of the line.
            whole = max(tail.get(number, b""), head.get(number, b""), key=len)
            lines += [Line(number, _text(part)) for part in whole.split(b"\r")]
        return [line for line in lines if line.text]

    def _read_block(self, previous: bytes, block: bytes, following: bytes) -> None:
        """Search `block`. The blocks on either side supply the context of its first and last lines."""
        # Text that a carriage return overwrote is judged as a line of its own, but does not add to the line number.
        lines = block.replace(b"\r", b"\n")
        candidates = candidate_lines(lines.lower(), self._still_tried(self._rule_set.patterns))
        counted_up_to = 0
        for (start, end), patterns in sorted(candidates.items()):
            line = self._try_patterns(patterns, lines[start:end])
            if line is None:
                continue
            self._line_number += block.count(b"\n", counted_up_to, start)
            counted_up_to = start
            self._judge(_lines_before(previous, lines, start), line, _lines_after(lines, end, following))
        self._line_number += block.count(b"\n", counted_up_to)

    def _still_tried(self, patterns: Iterable[Pattern]) -> list[Pattern]:
        return [pattern for pattern in patterns if self._tries[pattern] < _MOST_TRIES]

    def _try_patterns(self, patterns: list[Pattern], raw_line: bytes) -> str | None:
        """The line as text, if one of the patterns matches it and a rule may claim it."""
        patterns = self._still_tried(patterns)
        if not patterns:
            return None
        if self._has_failed:
            self._tries.update(patterns)
        line = _text(raw_line)
        matches = any(pattern.regex.search(line) for pattern in patterns)
        if matches and self._rule_set.may_claim(line):
            return line
        return None

    def _judge(self, before: list[str], line: str, after: list[str]) -> None:
        rule = self._rule_set.classify(before, line, after)
        if rule is None:
            return
        places = self.claimed.setdefault(rule, [])
        most_places = _MOST_NAMES if rule.look_up else 1
        names = names_in(rule, line)
        if len(places) == most_places or any(place.names == names for place in places):
            return
        places.append(Place(self._line_number, before, line, after, names))
        if rule.is_failure:
            self._has_failed = True
        # The rule has its lines, so its patterns need no further tries.
        if len(places) == most_places:
            for pattern in rule.patterns:
                self._tries[pattern] = _MOST_TRIES


def names_in(rule: Rule, line: str) -> dict[str, str]:
    found = rule.match(line)
    groups = found.groupdict() if found else {}
    return {name: without_credentials(value) for name, value in groups.items() if value}


def _lines_before(previous: bytes, block: bytes, start: int) -> list[str]:
    text = previous[-_NEAR_BYTES:] + block[max(0, start - _NEAR_BYTES) : start]
    lines = text[-_NEAR_BYTES:].splitlines()
    return [_text(line) for line in lines[-NEAR_LINES:]]


def _lines_after(block: bytes, end: int, following: bytes) -> list[str]:
    text = block[end + 1 : end + _NEAR_BYTES] + following[:_NEAR_BYTES]
    lines = text[:_NEAR_BYTES].splitlines()
    return [_text(line) for line in lines[:NEAR_LINES]]


def _text(line: bytes) -> str:
    return clean_line(line.decode(errors="replace"))
