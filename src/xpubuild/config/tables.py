"""TOML files as typed values, with errors that name the key and the nearest valid ones."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import msgspec
import msgspec.inspect
import tomli

from xpubuild.errors import UsageError, nearest
from xpubuild.files import read_user_text
from xpubuild.store import FORMAT, refuse_unknown_format

Table = dict[str, Any]
T = TypeVar("T")

DEEPEST_NESTING = 100
# What comes along when text is pasted from a web page. A non-breaking space cannot even be seen.
_PASTED_MARKS = {"\u00a0": "a non-breaking space", "```": "a Markdown fence"}


class _UnknownKey(NamedTuple):
    name: str
    place: str
    valid: list[str]


def read_table(path: Path, what: str) -> Table:
    origin = f"The {what} {path}"
    text = read_user_text(path, what)
    try:
        table = parse_toml(text, origin)
    except tomli.TOMLDecodeError as error:
        raise _syntax_error(origin, text, error) from error
    refuse_unknown_format(_pop_format(table), origin)
    return table


def _syntax_error(origin: str, text: str, error: tomli.TOMLDecodeError) -> UsageError:
    for mark, name in _PASTED_MARKS.items():
        if mark in text:
            line = text.count("\n", 0, text.index(mark)) + 1
            return UsageError(f"{origin} has {name} in line {line}.", "Remove it.")
    return UsageError(
        f"{origin} is not valid TOML: {error}.",
        "Text needs straight quotes (name = \"value\"), a Windows path single ones ('C:\\work'), "
        "and a title a leading #.",
    )


def parse_toml(text: str, origin: str) -> Table:
    try:
        table = tomli.loads(text)
        _descend(table, DEEPEST_NESTING)
    except RecursionError as error:
        raise UsageError(
            f"{origin} nests its tables or lists deeper than the limit of {DEEPEST_NESTING} levels.",
            "Check that it is the right file, and that its brackets are closed.",
        ) from error
    return table


def _descend(value: object, levels_left: int) -> None:
    """Gives up as tomli does. Its own limits are too high for the code that walks a table later."""
    if not isinstance(value, dict | list):
        return
    if levels_left < 0:
        raise RecursionError
    for item in value.values() if isinstance(value, dict) else value:
        _descend(item, levels_left - 1)


def _pop_format(table: Table) -> object:
    """Takes the key `format`, in any letter case, out of the table, and gives its value. It is optional."""
    found = FORMAT
    for key in list(table):
        if key.lower() == "format":
            found = table.pop(key)
    return found


def plain_key(key: str) -> str:
    return key.strip().lower().replace("_", "-").removeprefix("--")


def as_list(value: Any) -> list[Any]:
    """People write one value where a list may stand."""
    if isinstance(value, list):
        return value
    return [value]


def merged(base: Table, over: Table) -> Table:
    """Tables merge key by key; any other value replaces the base's."""
    result = dict(base)
    for key, value in over.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            result[key] = merged(base[key], value)
        else:
            result[key] = value
    return result


def typed(table: Table, kind: type[T], origin: str) -> T:
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        unknown = next(_unknown_keys(table, msgspec.inspect.type_info(kind), ""), None)
        if unknown:
            message = f"{origin} has an unknown key `{unknown.name}`{_under(unknown.place)}."
            raise UsageError(message, nearest(unknown.name, unknown.valid)) from error
        # Any other problem is passed on in msgspec's words, which end with the place, as in " - at `$.a.b`".
        problem, _, place = str(error).partition(" - at ")
        place = place.strip("`").removeprefix("$.")
        raise UsageError(f"{origin} is wrong{_under(place)}: {problem}.", "Correct that value.") from error


def _under(place: str) -> str:
    if not place:
        return ""
    return f" under `{place}`"


def _unknown_keys(value: object, expected: msgspec.inspect.Type, place: str) -> Iterator[_UnknownKey]:
    """Walks a value beside its type. Places are written as msgspec writes them."""
    match expected, value:
        case msgspec.inspect.StructType() as struct, dict() as table:
            yield from _unknown_fields(table, struct, place)
        case msgspec.inspect.DictType(value_type=value_type), dict() as table:
            for item in table.values():
                yield from _unknown_keys(item, value_type, f"{place}[...]")
        case msgspec.inspect.CollectionType(item_type=item_type), list() as items:
            for index, item in enumerate(items):
                yield from _unknown_keys(item, item_type, f"{place}[{index}]")
        case msgspec.inspect.UnionType(types=alternatives), _:
            for alternative in alternatives:
                yield from _unknown_keys(value, alternative, place)


def _unknown_fields(table: Table, struct: msgspec.inspect.StructType, place: str) -> Iterator[_UnknownKey]:
    types = {field.encode_name: field.type for field in struct.fields}
    for key, value in table.items():
        if key in types:
            yield from _unknown_keys(value, types[key], f"{place}.{key}".removeprefix("."))
        elif struct.forbid_unknown_fields:
            yield _UnknownKey(key, place, list(types))
