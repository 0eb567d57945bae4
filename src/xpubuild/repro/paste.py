"""Turns a pasted report into plain lines, without what Markdown, HTML and logs put around them."""

import html
import re
import unicodedata
from collections.abc import Iterator

import msgspec

from xpubuild.diagnose.explain.logtext import clean_line

_BOUNDARY = r"(?i)```|~~~|</(?:details|pre)>|^[\s>]{0,20}#{1,6} [A-Za-z]"
_TAG = (
    r"(?i)</?(?:details|summary|pre|code|a|b|strong|i|em|p|div|span|ul|li|blockquote|table|thead|tbody|tr|td|th)"
    r"\b[^<>]{0,200}>"
)
# A line that falls into more pieces than this at its labels is a whole report, and no sentence that mentions some.
_MOST_PIECES_IN_A_LINE = 4


class Line(msgspec.Struct):
    """A line of a report, or the value in one. Only the last of a block can have been cut short."""

    text: str
    is_last: bool = True
    # It ended in "...", which `text` leaves out.
    is_abridged: bool = False

    def part(self, text: str) -> "Line":
        return Line(text.strip(), self.is_last, self.is_abridged)


# None stands where a code block or a chapter starts or ends.
Lines = list[Line | None]


def plain_lines(text: str, joints: str) -> Lines:
    """A web form may have joined all lines into one. `joints` is a pattern for the places where they met."""
    lines: Lines = []
    for text_of_line in _texts(text, joints):
        if text_of_line is None:
            lines.append(None)
            continue
        if lines and lines[-1]:
            lines[-1].is_last = False
        lines.append(Line(text_of_line.removesuffix("...").rstrip(), is_abridged=text_of_line.endswith("...")))
    return lines


def _texts(text: str, joints: str) -> Iterator[str | None]:
    for raw in _with_plain_breaks(text).splitlines():
        for marked_up in map(_cleaned, _unjoined(raw, joints)):
            # In "```PyTorch version: 2.5.1", the fence opens the block that the field belongs to.
            starts_with_fence = marked_up.startswith("```")
            if starts_with_fence:
                yield None
            if plain := _without_markup(marked_up):
                yield plain
            if not starts_with_fence and re.search(_BOUNDARY, marked_up):
                yield None


def _with_plain_breaks(text: str) -> str:
    # Normalising would glue the letters TM to the name before them.
    text = html.unescape(text).replace("™", "(TM)").replace("®", "(R)")
    text = unicodedata.normalize("NFKC", text)
    text = re.sub(r"(?i)</t[dh]>\s*", " | ", text)
    return re.sub(r"(?i)<br ?/?>|</(?:summary|tr|li)>", "\n", text)


def _unjoined(line: str, joints: str) -> list[str]:
    pieces = re.split(joints, line)
    if len(pieces) <= _MOST_PIECES_IN_A_LINE:
        return [line]
    return pieces


def _cleaned(line: str) -> str:
    # uv marks in this way the packages that it has removed. A Markdown bullet has no such single space before it.
    if re.match(r" - [\w.-]+==", line):
        return ""
    # A table that was copied from a browser has tabs between its cells.
    if ":" not in line:
        line = re.sub(r"(?<=\w)\t+(?=\w)", " | ", line)
    # Docker starts a line with its time in seconds, but a number alone on its line or in its cell is a version.
    if re.match(r"\d+\.\d+ *(?:\||$)", line):
        return clean_line(f" {line}")
    return clean_line(line)


def _without_markup(line: str) -> str:
    """Drops HTML tags, a log's level, and Markdown's emphasis, backticks, escapes, quote marks, borders and bullets."""
    line = re.sub(_TAG, "", line)
    line = re.sub(r"\*\*|`|\\(?=[^\w\s]|_)", "", line)
    line = " ".join(line.replace("│", "|").split())
    line = line.lstrip(">|_ ").rstrip("|_ ").lstrip("*•+- ")
    line = re.sub(r"^(?:\[INFO\]|\d{1,2}[.)]) ", "", line)
    return line.replace("__:", ":").replace(":__", ":")
