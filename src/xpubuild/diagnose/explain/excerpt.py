"""Cuts lines of a log to a width, and keeps the place that a compiler's caret points at."""

import re

from xpubuild.diagnose.explain.logtext import shortened

# The line under a quoted source line, as in "      |    ~~^~~". Older compilers, and Python, print no gutter.
_CARET_LINE = re.compile(r"(?P<gutter> {1,12}\| |)[ ~]*\^[ ~^]*")
_CUT_BEFORE = "... "
_CUT_AFTER = " ..."


def fitted(lines: list[str], width: int) -> list[str]:
    """The same lines, cut to `width`. They must have passed `clean_line`."""
    result = [shortened(line, width) for line in lines]
    for index, line in enumerate(lines):
        caret_line = _CARET_LINE.fullmatch(line)
        if caret_line is None:
            continue
        gutter, column = caret_line["gutter"], line.index("^")
        first = max(index - 1, 0)
        end = index + 1
        while end < len(lines) and _is_annotation(lines[end], gutter, column):
            end += 1
        result[first:end] = _cut_alike(lines[first:end], len(gutter), column, width)
    return result


def _is_annotation(line: str, gutter: str, column: int) -> bool:
    """Whether a line below the caret belongs to it, as a label or a suggested word does."""
    if gutter:
        return line.startswith(gutter)
    return line[:column].isspace()


def _cut_alike(lines: list[str], gutter_width: int, column: int, width: int) -> list[str]:
    """Keeps the gutter of each line, and the same columns of the rest, with `column` among them."""
    # Compilers place the caret by the columns of a terminal, of which other characters may take two.
    if not all(map(str.isascii, lines)):
        return lines
    room = width - gutter_width
    # The caret stands a third of the way in, unless that would leave room unused on either side.
    start = min(column - room // 3, max(map(len, lines)) - room)
    start = max(start, gutter_width)
    return [(line[:gutter_width] + _columns(line, gutter_width, start, start + room)).rstrip() for line in lines]


def _columns(line: str, gutter_width: int, start: int, end: int) -> str:
    """That part of the line, with dots over each end at which text was cut off."""
    part = line[start:end]
    if line[gutter_width:start].strip():
        part = _CUT_BEFORE + part[len(_CUT_BEFORE) :]
    if line[end:]:
        part = part[: -len(_CUT_AFTER)] + _CUT_AFTER
    return part
