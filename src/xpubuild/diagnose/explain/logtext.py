"""Turns a log, as CI services, containers and shells save it, into plain text."""

import codecs
import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import BinaryIO, NamedTuple

from xpubuild.files import MEGABYTE

LONGEST_LINE = 4000
_SAMPLE_SIZE = 1 << 16
_CODE_PAGES = ["cp1252", "gb18030", "cp932", "latin_1"]
_GZIP_START = b"\x1f"
# Text that is copied from a web page has these in place of spaces.
_NO_BREAK_SPACE = "\N{NO-BREAK SPACE}".encode()

# What follows ESC in a colour or cursor move, in a window title or gcc's hyperlink, and in a choice of character set.
_ESCAPE_BODY = r"(?:\[[0-9;:?]{0,40}[A-Za-z]|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|\([A-Z])"
_ESCAPE_IN_BYTES = re.compile(rf"\x1b{_ESCAPE_BODY}".encode())
# Some viewers save ESC as "^[" or "␛".
_ESCAPE = re.compile(rf"(?:\x1b|\^\[|␛){_ESCAPE_BODY}")

_TIME = r"(?:\d{4}[-/]\d\d[-/]\d\d[T ]|[A-Z][a-z]{2} [ \d]\d )?\d\d:\d\d:\d\d(?:[.,]\d+)?(?:Z|[+-]\d\d:?\d\d)?"
_PREFIXES = [
    rf"(?:[^\t]{{1,100}}\t[^\t]{{1,100}}\t\ufeff?)?{_TIME}(?: \d\d[OE]\+?)?",  # CI; `gh run view`; GitLab
    rf"\[{_TIME}\]",
    r"#\d+ \d+\.\d+",  # BuildKit
    r"\d+\.\d{1,3}",  # BuildKit's summary of a failed step
    r"[A-Za-z][\w.-]{0,60}[-_]\d+ +\|",  # docker compose
]
_PREFIX = re.compile(rf"\ufeff?(?:(?:{'|'.join(_PREFIXES)})(?: |$)|\d+>){{0,4}}")


class Line(NamedTuple):
    number: int
    text: str


def shortened(text: str, limit: int) -> str:
    """Keeps both ends, because a compiler starts its message with the place and ends it with the flag."""
    if len(text) <= limit:
        return text
    half = (limit - len(" ... ")) // 2
    return f"{text[:half]} ... {text[-half:]}"


def clean_line(line: str) -> str:
    """A bounded line with no CI or container prefix and no control character. Indentation stays."""
    line = _ESCAPE.sub("", shortened(line, LONGEST_LINE))
    line = _PREFIX.sub("", line, count=1)
    if not line.isprintable():
        line = "".join(map(_printable, line))
    return line.rstrip()


def _printable(character: str) -> str:
    if character.isprintable():
        return character
    if character.isspace():
        return " "
    return ""


def read_blocks(stream: BinaryIO) -> Iterator[bytes]:
    """The log as UTF-8 without colours, in blocks of about a megabyte that end where a line does."""
    unfinished = b""
    for text in _decoded(_chunks(stream)):
        block = unfinished + text.encode(errors="replace")
        end = _end_of_last_line(block)
        block, unfinished = block[:end], block[end:]
        if len(unfinished) > 2 * LONGEST_LINE:
            unfinished = unfinished[:LONGEST_LINE] + unfinished[-LONGEST_LINE:]
        if block:
            yield _plain(block)
    if unfinished:
        yield _plain(unfinished)


def _end_of_last_line(block: bytes) -> int:
    if b"\n" in block:
        return block.rfind(b"\n") + 1
    # A progress meter can run for megabytes with carriage returns alone. One in the last byte may be half of a CRLF.
    return block.rfind(b"\r", 0, -1) + 1


def _plain(block: bytes) -> bytes:
    return _ESCAPE_IN_BYTES.sub(b"", block).replace(b"\r\n", b"\n").replace(_NO_BREAK_SPACE, b" ")


def _chunks(stream: BinaryIO) -> Iterator[bytes]:
    """Unpacked if it is gzipped. Only the last is smaller than a megabyte, however little a pipe gives at a time."""
    buffered = io.BufferedReader(stream)  # type: ignore[type-var]
    file = gzip.open(buffered) if buffered.peek().startswith(_GZIP_START) else buffered  # noqa: SIM115
    chunk = bytearray()
    # A file that is cut short or damaged still gives all before that place. `read` would lose the last part.
    with suppress(EOFError, gzip.BadGzipFile, zlib.error):
        while part := file.read1(MEGABYTE):
            chunk += part
            if len(chunk) >= MEGABYTE:
                yield bytes(chunk)
                chunk.clear()
    buffered.detach()  # The stream is the caller's to close.
    yield bytes(chunk)


def _decoded(chunks: Iterator[bytes]) -> Iterator[str]:
    head = next(chunks)
    # Many programs write to one log, so later bytes may fit no encoding.
    return codecs.iterdecode(chain([head], chunks), _encoding_of(head), "replace")


def _encoding_of(head: bytes) -> str:
    # A log that was truncated while a program wrote to it starts with zero bytes.
    encoding = json.detect_encoding(head.lstrip(b"\0"))
    whole_lines = head[: head.rfind(b"\n", 0, _SAMPLE_SIZE) + 1]
    if encoding != "utf-8" or whole_lines.decode(errors="ignore").encode() == whole_lines:
        return encoding
    # Compilers on Windows write in the machine's code page, and some rules match their translated messages.
    from charset_normalizer import from_bytes

    match = from_bytes(whole_lines, cp_isolation=_CODE_PAGES, threshold=1.0).best()
    return match.encoding if match else encoding
