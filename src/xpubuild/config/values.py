"""Checks options' values as people type them, wherever they come from."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from xpubuild.config.flags import Flag
from xpubuild.config.options import BY_NAME
from xpubuild.config.places import absolute
from xpubuild.config.tables import Table
from xpubuild.config.user_options import UserOptions
from xpubuild.errors import UsageError, nearest

TRUE = ("1", "true", "yes", "on", "y")
FALSE = ("0", "false", "no", "off", "n")


def checked(values: Table, base: Path, label_of: Callable[[Flag], str]) -> UserOptions:
    """`values` go by flag name, and relative paths start at `base`. `label_of` names a value's place in errors."""
    result: Table = {}
    turned_off = []
    for name, value in values.items():
        flag = BY_NAME[name]
        typed_value = _typed(flag, value, base, label_of(flag))
        if not flag.negates:
            result[flag.attribute] = typed_value
        elif typed_value:
            turned_off.append(BY_NAME[flag.negates])
    for flag in turned_off:
        if result.get(flag.attribute):
            raise UsageError(
                f"--{flag.name} is asked for and turned off at once.", f"Drop either --{flag.name} or --no-{flag.name}."
            )
        result[flag.attribute] = False
    return UserOptions(**result)


def _typed(flag: Flag, value: object, base: Path, label: str) -> object:
    if flag.kind == "switch":
        return as_switch(value, label)
    if flag.kind == "list":
        return tuple(_text(flag, item, base, label) for item in _items(flag, value))
    if flag.joins_lists and isinstance(value, list):
        value = " ".join(map(str, value))
    text = _text(flag, value, base, label)
    if flag.is_number:
        return int(text)
    return text


def as_switch(value: object, label: str) -> bool:
    word = str(value).strip().lower()
    if word not in TRUE + FALSE:
        raise UsageError(f"{label} is `{value}`.", "Write true or false.")
    return word in TRUE


def _items(flag: Flag, value: object) -> list[object]:
    if flag.by_name and isinstance(value, dict):
        return [_assignment(name, item) for name, item in value.items()]
    items: list[object] = [value]
    if isinstance(value, list | tuple):
        items = list(value)
    if not flag.choices:
        return items
    words = re.findall(r"[^,\s]+", " ".join(map(str, items)).lower())
    # People write "torchvision" for "vision".
    names = {word.removeprefix("torch") for word in words}
    return [*sorted(names - {"none"})]


def _assignment(name: str, value: object) -> str:
    if isinstance(value, bool):
        value = int(value)
    return f"{name}={value}"


def _text(flag: Flag, value: object, base: Path, label: str) -> str:
    text = _plain_text(flag, value, label)
    if flag.choices:
        name, has_ref, _ = text.lower().partition("@")
        if has_ref and flag.name == "with" and name in flag.choices:
            raise UsageError(
                f"{label} takes no ref: a companion must match the source, and Triton is downloaded, not built.",
                f"Use --with {name}. For another version, set companions.{name}.version in a recipe of your own.",
            )
        if text.lower() not in flag.choices:
            raise UsageError(f"{label} cannot be `{text}`.", nearest(text, flag.choices))
        return text.lower()
    if flag.form and not re.fullmatch(flag.form.pattern, text):
        raise UsageError(f"{label} cannot be `{text}`.", f"Give {flag.form.description}.")
    if text.lower() in flag.keywords:
        return text.lower()
    if flag.is_path(text) or (flag.yields_to_files and os.path.exists(base / text)):
        return absolute(text, base)
    return text


def _plain_text(flag: Flag, value: object, label: str) -> str:
    if isinstance(value, float):
        # TOML reads 3.10 as 3.1, and 2.10 as 2.1.
        raise UsageError(f"{label} is a number, which may have lost a final zero.", "Put it in quotes.")
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise UsageError(f"{label} must be one piece of text.", f'Write it as {flag.name} = "...".')
    text = str(value)
    if not text.strip():
        raise UsageError(f"{label} is empty.", "Give it a value, or leave it out.")
    if not flag.verbatim:
        text = text.strip()
    if "\0" in text or (not flag.multiline and re.search(r"[\x00-\x1f]", text)):
        raise UsageError(
            f"{label} holds a control character: {text!r}.", "In TOML, put a Windows path in single quotes."
        )
    if re.search("[\ud800-\udfff]", text):
        raise UsageError(f"{label} is not valid UTF-8: {text!a}.", "Give it in UTF-8.")
    try:
        os.fsencode(text)
    except UnicodeEncodeError as error:
        raise UsageError(f"{label} does not fit this locale: {text!a}.", "Set LC_ALL=C.UTF-8.") from error
    return text
