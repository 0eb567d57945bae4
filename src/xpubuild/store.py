"""Reads and writes our own JSON files. An older format is migrated as it is read; a newer one is refused."""

from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import msgspec

from xpubuild import migrations
from xpubuild.errors import UsageError
from xpubuild.files import write_atomically

FORMAT = 2

T = TypeVar("T")


class Stored(msgspec.Struct, kw_only=True):
    """A file that a later release must be able to open."""

    KIND: ClassVar[str]  # its name in migrations.py
    format: int = FORMAT


class _Header(msgspec.Struct):
    format: int


def refuse_unknown_format(found: object, origin: object) -> None:
    if str(found) not in map(str, range(migrations.OLDEST, FORMAT + 1)):
        raise UsageError(f"{origin} has format {found}; this xpubuild reads up to {FORMAT}.", "Upgrade xpubuild.")


def decode_stored(content: bytes | str, kind: type[T], origin: Path) -> T:
    """Raises msgspec.DecodeError if it is damaged. A `kind` that is not `Stored` has no format, as suits a cache."""
    name = getattr(kind, "KIND", None)
    found = _decode(content, _Header).format if name else FORMAT
    if name is None or found == FORMAT:
        return _decode(content, kind)
    refuse_unknown_format(found, origin)
    old = _decode(content, dict[str, Any])
    try:
        migrated = migrations.migrate(name, old, partial(_read_beside, origin))
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise msgspec.DecodeError(f"it is not of format {found}") from error
    return msgspec.convert(migrated | {"format": FORMAT}, kind)


def _decode(content: bytes | str, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(content, type=kind)
    except RecursionError:
        raise msgspec.DecodeError("it is nested too deeply") from None


def read_stored(path: Path, kind: type[T]) -> T | None:
    """None if it is absent or damaged."""
    try:
        return decode_stored(path.read_bytes(), kind, path)
    except FileNotFoundError:
        assembled = migrations.assemble(getattr(kind, "KIND", ""), partial(_read_beside, path))
        return None if assembled is None else msgspec.convert(assembled, kind)
    except (NotADirectoryError, msgspec.DecodeError, UnicodeDecodeError):
        return None


def _read_beside(origin: Path, path: str) -> Any:
    return read_stored(origin.parent / path, object)


def encode_stored(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def write_stored(path: Path, value: object) -> None:
    write_atomically(path, encode_stored(value))
