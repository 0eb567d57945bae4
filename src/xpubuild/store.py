"""The JSON files that outlive a run. Each has a `format`, and one of a newer format is refused and left alone."""

from pathlib import Path
from typing import TypeVar

import msgspec

from xpubuild.errors import UsageError
from xpubuild.files import write_atomically

T = TypeVar("T")


class _Versioned(msgspec.Struct):
    format: int


def decode_stored(content: bytes | str, kind: type[T], newest: int, origin: Path) -> T:
    """Raises msgspec.DecodeError if it is damaged."""
    found = _decode(content, _Versioned).format
    if found > newest:
        raise UsageError(f"{origin} has format {found}; this xpubuild reads up to {newest}.", "Upgrade xpubuild.")
    return _decode(content, kind)


def _decode(content: bytes | str, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(content, type=kind)
    except RecursionError:
        raise msgspec.DecodeError("it is nested too deeply") from None


def read_stored(path: Path, kind: type[T], newest: int) -> T | None:
    """None if it is absent or damaged."""
    try:
        return decode_stored(path.read_bytes(), kind, newest, path)
    except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError, UnicodeDecodeError):
        return None


def encode_stored(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def write_stored(path: Path, value: object) -> None:
    write_atomically(path, encode_stored(value))
