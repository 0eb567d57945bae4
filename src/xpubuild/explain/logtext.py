"""Turns a log, as CI services, containers and shells save it, into plain text."""

import codecs
import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO

from xpubuild.files import MEGABYTE

LONGEST_LINE = 4000
_SAMPLE_SIZE = 1 << 16
_WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "latin_1"]
_CODE_PAGES = ["cp1252", "gb18030", "cp932", "latin_1"]
_GZIP_MAGIC = b"\x1f\x8b"

# Colours and cursor moves; then window titles and gcc's hyperlinks. Some viewers save ESC as "^[" or "␛".
_ESCAPE_BODY = r"(?:\[[0-9;:?]{0,40}[A-Za-z]|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|\([A-Z])"
_ESCAPE_IN_BYTES = re.compile(rf"\x1b{_ESCAPE_BODY}".encode())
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


def shortened(text: str, limit: int) -> str:
    """Both ends of the text: a compiler puts the place at one and the flag at the other."""
    half = (limit - 5) // 2
    return text if len(text) <= limit else f"{text[:half]} ... {text[-half:]}"


def clean_line(line: str) -> str:
    """A bounded line with no CI or container prefix and no control character. Indentation stays."""
    line = _ESCAPE.sub("", shortened(line, LONGEST_LINE))
    line = _PREFIX.sub("", line, count=1)
    if not line.isprintable():
        line = "".join(each if each.isprintable() else " " * each.isspace() for each in line)
    return line.rstrip()


def read_blocks(stream: BinaryIO) -> Iterator[bytes]:
    """The log as UTF-8 without colours, in blocks of about a megabyte that end where a line does."""
    unfinished = b""
    for text in _decoded(_unpacked(iter(lambda: stream.read(MEGABYTE), b""))):
        block = unfinished + text.encode(errors="replace")
        # A progress meter can run for megabytes with carriage returns alone.
        end = block.rfind(b"\n") + 1 or block.rfind(b"\r", 0, -1) + 1
        block, unfinished = block[:end], block[end:]
        if len(unfinished) > 2 * LONGEST_LINE:
            unfinished = unfinished[:LONGEST_LINE] + unfinished[-LONGEST_LINE:]
        if block:
            yield _plain(block)
    if unfinished:
        yield _plain(unfinished)


def _plain(block: bytes) -> bytes:
    return _ESCAPE_IN_BYTES.sub(b"", block).replace(b"\r\n", b"\n")


def _head(chunks: Iterator[bytes]) -> bytes:
    """Enough to judge the format by, however little a pipe gives at a time."""
    head = bytearray()
    while len(head) < _SAMPLE_SIZE and (chunk := next(chunks, b"")):
        head += chunk
    return bytes(head)


def _unpacked(chunks: Iterator[bytes]) -> Iterator[bytes]:
    head = _head(chunks)
    whole = chain([head], chunks)
    return filter(None, _gunzipped(whole) if head.startswith(_GZIP_MAGIC) else whole)


def _gunzipped(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """All that precedes the end or the damage. The gzip module would drop its last buffer."""
    member = zlib.decompressobj(wbits=31)
    try:
        for chunk in chunks:
            while chunk:
                yield member.decompress(chunk, MEGABYTE)
                chunk = member.unconsumed_tail
                if member.eof:
                    chunk, member = member.unused_data, zlib.decompressobj(wbits=31)
        yield member.flush()
    except zlib.error:
        return


def _decoded(chunks: Iterator[bytes]) -> Iterator[str]:
    from charset_normalizer import from_bytes

    head = _head(chunks)
    # A sample that ends inside a character would rule out the right encoding.
    whole_characters = re.match(rb"(?s)(?:..)*[\0-\x7f]{2}|", head[:_SAMPLE_SIZE])
    assert whole_characters
    # Any even number of bytes passes for UTF-16, but a log in it has zero bytes.
    encodings = ["utf_8", *(_WIDE_ENCODINGS if b"\0" in head else _CODE_PAGES)]
    match = from_bytes(whole_characters[0], cp_isolation=encodings, threshold=1.0).best()
    # Many programs write to one log, so later bytes may fit no encoding.
    return codecs.iterdecode(chain([head], chunks), match.encoding if match else "utf_8", "replace")
