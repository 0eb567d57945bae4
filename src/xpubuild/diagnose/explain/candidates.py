"""Picks the few lines of a log that are worth trying a rule's regular expression on.

A pattern can match only a line that holds all of its anchors, which are runs of plain text. Logs repeat themselves,
so most anchors can be ruled out in the distinct words of a block, without a search of the block itself.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache

from xpubuild.diagnose.explain.rules import Pattern

# Where a line starts and ends in its block.
Span = tuple[int, int]

_ASCII_NON_LETTERS = bytes(byte for byte in range(128) if not chr(byte).isalpha())
_ONLY_LETTERS = bytes.maketrans(_ASCII_NON_LETTERS, b" " * len(_ASCII_NON_LETTERS))


def candidate_lines(block: bytes, patterns: Iterable[Pattern]) -> dict[Span, list[Pattern]]:
    """Each line that holds all anchors of a pattern, with those patterns. `block` is in lower case."""
    index = _Index(block)
    found = defaultdict(list)
    for pattern in patterns:
        for span in index.lines_with_all(pattern.anchors):
            found[span].append(pattern)
    return found


class _Index:
    """Looks anchors up in one block. It remembers its answers, because many patterns share an anchor."""

    def __init__(self, block: bytes) -> None:
        self._block = block
        words = _distinct_words(block)
        self._has_word = cache(words.__contains__)
        # Without digits and punctuation there are fewer distinct words still, so these are searched first.
        self._letters = _distinct_words(words.translate(_ONLY_LETTERS))
        self._lines_by_anchor: dict[bytes, list[Span]] = {}

    def lines_with_all(self, anchors: tuple[bytes, ...]) -> list[Span]:
        if not all(map(self._has_letters_of, anchors)):
            return []
        if not all(map(self._has_words_of, anchors)):
            return []
        longest, *others = anchors
        if longest not in self._lines_by_anchor:
            self._lines_by_anchor[longest] = list(_lines_with(self._block, longest))
        spans = self._lines_by_anchor[longest]
        for anchor in others:
            spans = [(start, end) for start, end in spans if self._block.find(anchor, start, end) >= 0]
        return spans

    def _has_letters_of(self, anchor: bytes) -> bool:
        return all(word in self._letters for word in _words(anchor.translate(_ONLY_LETTERS)))

    def _has_words_of(self, anchor: bytes) -> bool:
        return all(map(self._has_word, _words(anchor)))


@cache
def _words(text: bytes) -> list[bytes]:
    """The words, longest first. Each keeps the spaces beside it, which show that it starts or ends there."""
    one_space_for_each_neighbour = text.replace(b" ", b"  ")
    return sorted(re.findall(rb" ?[^ ]+ ?", one_space_for_each_neighbour), key=len, reverse=True)


def _distinct_words(text: bytes) -> bytes:
    """Each word once, with a space on either side."""
    return b" " + b" ".join(set(text.split())) + b" "


def _lines_with(block: bytes, anchor: bytes) -> Iterator[Span]:
    position = block.find(anchor)
    while position >= 0:
        start = block.rfind(b"\n", 0, position) + 1
        end = block.find(b"\n", position)
        if end < 0:
            end = len(block)
        yield start, end
        position = block.find(anchor, end)
