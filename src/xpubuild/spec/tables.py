"""TOML files as typed values, with errors that name the key and the nearest valid ones."""

import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import tomli

from xpubuild.errors import UsageError, nearest
from xpubuild.files import read_user_text

Table = dict[str, Any]
T = TypeVar("T")

FORMAT = 1


def read_table(path: Path, what: str) -> Table:
    """A file without `format` is of the first format."""
    text = read_user_text(path, what)
    try:
        table = tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        # As pasted from a web page; the first cannot even be seen.
        for mark, name in (("\u00a0", "a non-breaking space"), ("```", "a Markdown fence")):
            if mark in text:
                line = text[: text.index(mark)].count("\n") + 1
                raise UsageError(f"The {what} {path} has {name} in line {line}.", "Remove it.") from error
        raise UsageError(
            f"The {what} {path} is not valid TOML: {error}.",
            "Text needs straight quotes (name = \"value\"), a Windows path single ones ('C:\\work'), "
            "and a title a leading #.",
        ) from error
    table = {"format" if key.lower() == "format" else key: value for key, value in table.items()}
    found = table.pop("format", FORMAT)
    if str(found) != str(FORMAT):
        raise UsageError(
            f"The {what} {path} has format {found}; this xpubuild reads format {FORMAT}.", "Upgrade xpubuild."
        )
    return table


def merged(base: Table, over: Table) -> Table:
    """Tables merge key by key; any other value replaces the base's."""
    result = dict(base)
    for key, value in over.items():
        both_tables = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both_tables else value
    return result


def typed(table: Table, kind: type[T], origin: str) -> T:
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at ")
        place = place.strip("`").removeprefix("$.")
        where = f" under `{place}`" if place else ""
        if unknown := re.search(r"unknown field `(.*)`", problem):
            advice = nearest(unknown[1], _keys_at(kind, place))
            raise UsageError(f"{origin} has an unknown key `{unknown[1]}`{where}.", advice) from error
        raise UsageError(f"{origin} is wrong{where}: {problem}.", "Correct that value.") from error


def _keys_at(kind: type, place: str) -> list[str]:
    from msgspec import inspect

    def struct_in(info: Any) -> Any:
        while not isinstance(info, inspect.StructType):
            inner = getattr(info, "value_type", None) or getattr(info, "item_type", None)
            info = inner or info.types[0]
        return info

    struct = struct_in(inspect.type_info(kind))
    for name in re.findall(r"\w+", re.sub(r"\[.*?]", "", place)):
        struct = struct_in(next(field.type for field in struct.fields if field.encode_name == name))
    return [field.encode_name for field in struct.fields]
