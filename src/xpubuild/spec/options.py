"""Flags, XPUBUILD_* variables and the settings file, checked and merged into one value."""

import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from xpubuild.errors import UsageError, nearest
from xpubuild.spec.flags import BUILD_FLAGS, BY_NAME, Flag
from xpubuild.spec.places import absolute, is_url
from xpubuild.spec.recipes import is_recipe_file
from xpubuild.spec.tables import Table, read_table

TRUE = ("1", "true", "yes", "on", "y")
FALSE = ("0", "false", "no", "off", "n")

_PATHS = ("patch", "workdir", "cache-dir", "lock", "bundle", "sandbox-root", "settings")
_KEYWORDS = {
    "source": ("upstream", "distro", "sample"),
    "xpu-ops": ("sample",),
    "toolchain": ("packages", "installer", "conda"),
}
_FORMS = {
    "jobs": (r"0*[1-9][0-9]{0,3}", "a whole number from 1 to 9999"),
    "dev-date": (r"20[0-9]{6}", "a date such as 20250131"),
    "cache-size": (r"[0-9]+(\.[0-9]+)? ?[kMGT]i?B?", "a size such as 20G"),
    "remote-cache": (r"(redis|redis\+unix|http|file):\S+", "a redis://, http:// or file: address"),
    "ref": (r"[^\s:?*\[\\~^-][^\s:?*\[\\]*", "a branch, tag, commit or pull/N"),
    "target": (r"[^-].*", "a CMake target"),
    "set": (r"[A-Za-z_][A-Za-z0-9_]*=.*", "NAME=VALUE"),
}


class Options(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """An empty text or None means that the recipe chooses. Paths are absolute."""

    distro: str = ""
    torch: str = ""
    source: str = ""
    ref: str = ""
    xpu_ops: str = ""
    patch: tuple[str, ...] = ()
    device: str = "xpu"
    toolchain: str = ""
    driver: str = "auto"
    pti: bool | None = None
    arch: str = ""
    profile: str = "release"
    python: str = ""
    set_: tuple[str, ...] = ()
    with_: tuple[str, ...] = ()
    develop: bool = False
    test: tuple[str, ...] = ()
    portable: bool = False
    dev_date: str = ""
    sandbox: bool = False
    sandbox_root: str = ""
    lock: str = ""
    bundle: str = ""
    jobs: int = 0
    until: str = ""
    redo: str = ""
    target: str = ""
    workdir: str = ""
    cache_dir: str = ""
    cache_size: str = "20G"
    no_compiler_cache: bool = False
    remote_cache: str = ""
    distcc: str = ""
    offline: bool = False
    yes: bool = False
    trust_lock: bool = False
    json: bool = False
    mirrors: dict[str, str] = {}
    fingerprints: dict[str, tuple[str, ...]] = {}

    @property
    def variables(self) -> dict[str, str]:
        return dict(item.split("=", 1) for item in self.set_)

    def changed(self, **values: Any) -> "Options":
        return msgspec.structs.replace(self, **values)


CHOICE_ATTRIBUTES = tuple(
    flag.attribute for flag in BUILD_FLAGS if flag.chooses and flag.attribute in Options.__struct_fields__
)


def given_options(flags: Mapping[str, Any], environ: Mapping[str, str], cwd: Path) -> Table:
    """The values that the user gave, by attribute: flags over variables over the settings file."""
    from_flags = checked({name: value for name, value in flags.items() if name in BY_NAME}, cwd, "--{}")
    from_environ = checked(_from_environment(environ), cwd, "XPUBUILD_{} in the environment")
    named = from_flags.pop("settings", None) or from_environ.get("settings")
    from_environ.pop("settings", None)
    settings = Path(named) if named else cwd / "xpubuild.toml"
    from_file = read_settings(settings) if named or settings.is_file() else {}
    given = {**from_file, **from_environ, **from_flags}
    # Build variables add up, name by name.
    if variables := [item for layer in (from_file, from_environ, from_flags) for item in layer.get("set_", ())]:
        given["set_"] = tuple({item.partition("=")[0]: item for item in variables}.values())
    return given


def _from_environment(environ: Mapping[str, str]) -> Table:
    values: Table = {}
    for flag in BUILD_FLAGS:
        if value := environ.get("XPUBUILD_" + flag.name.upper().replace("-", "_")):
            values[flag.name] = value
    if "patch" in values:
        values["patch"] = values["patch"].split(os.pathsep)
    if "set" in values:
        try:
            values["set"] = shlex.split(values["set"])
        except ValueError as error:
            raise UsageError(f"XPUBUILD_SET is wrong: {error}.", "Write it as A=1 B='two words'.") from error
    return values


def read_settings(path: Path) -> Table:
    return settings_from(read_table(path, "settings file"), path)


def settings_from(table: Table, path: Path) -> Table:
    values: Table = {}
    for key, value in table.items():
        name = key.strip().lower().replace("_", "-").removeprefix("--")
        valid = [*(name for name in BY_NAME if name != "settings"), "mirrors", "fingerprints"]
        if name not in valid:
            raise UsageError(f"{path} has an unknown key `{key}`.", nearest(name, valid))
        if name in values:
            raise UsageError(f"{path} sets `{name}` twice.", "Remove one of them.")
        values[name] = value
    mirrors = _text_table(values.pop("mirrors", {}), "mirrors", path)
    fingerprints = _text_table(values.pop("fingerprints", {}), "fingerprints", path)
    result = checked(values, path.parent, f"`{{}}` in {str(path).replace('{', '{{').replace('}', '}}')}")
    if mirrors:
        result["mirrors"] = {
            prefix: to if is_url(to) else absolute(to, path.parent) + ("/" if prefix.endswith("/") else "")
            for prefix, [to, *_] in mirrors.items()
        }
    if fingerprints:
        result["fingerprints"] = {
            key: tuple(text.replace(" ", "").upper() for text in texts) for key, texts in fingerprints.items()
        }
    return result


def as_settings(given: Table) -> Table:
    """The reverse of `settings_from`."""
    table = {
        name.rstrip("_").replace("_", "-"): list(value) if isinstance(value, tuple) else value
        for name, value in given.items()
    }
    if table.get("pti") is False:
        table["no-pti"] = not table.pop("pti")
    return table


def as_flags(given: Table) -> list[str]:
    """The same as words of a command line, less the tables."""
    words = []
    for name, value in as_settings(given).items():
        if name in BY_NAME:
            for item in filter(None, value if isinstance(value, list) else [value]):
                words += [f"--{name}"] if item is True else [f"--{name}", str(item)]
    return words


def _text_table(table: object, name: str, path: Path) -> dict[str, list[str]]:
    if not isinstance(table, dict):
        raise UsageError(f"`{name}` in {path} must be a table.", f"Put its entries under a line [{name}].")
    lists = {key: value if isinstance(value, list) else [value] for key, value in table.items()}
    for key, values in lists.items():
        if key.lower().replace("_", "-") in BY_NAME:
            raise UsageError(f"`{key}` stands under [{name}] in {path}.", "Move it above the first table.")
        if not values or not all(isinstance(value, str) and value for value in values):
            raise UsageError(f"`{key}` under [{name}] in {path} must be text.", "Quote both key and value.")
    return lists


def checked(values: Table, base: Path, origin: str) -> Table:
    """Values by flag name, as typed values by attribute. `origin` is a pattern that names a value's place."""
    result: Table = {}
    for name, value in values.items():
        flag = BY_NAME[name]
        label = origin.format(name.upper().replace("-", "_") if origin.startswith("XPUBUILD") else name)
        if flag.kind == "switch":
            result[flag.attribute] = _switch(value, label)
        elif flag.kind == "list":
            result[flag.attribute] = tuple(_text(flag, item, base, label) for item in _items(flag, value))
        else:
            text = _text(flag, value, base, label)
            result[flag.attribute] = int(text) if name == "jobs" else text
    if "no_pti" in result:
        off = result.pop("no_pti")
        if off and result.get("pti"):
            raise UsageError("PTI is asked for and turned off at once.", "Drop either --pti or --no-pti.")
        if off:
            result["pti"] = False
    return result


def _switch(value: object, label: str) -> bool:
    word = str(value).strip().lower()
    if word not in TRUE + FALSE:
        raise UsageError(f"{label} is `{value}`.", "Write true or false.")
    return word in TRUE


def _items(flag: Flag, value: object) -> list[object]:
    if isinstance(value, dict) and flag.name == "set":
        return [f"{name}={int(item) if isinstance(item, bool) else item}" for name, item in value.items()]
    items = list(value) if isinstance(value, list | tuple) else [value]
    if flag.choices:
        words = (word for item in items for word in re.findall(r"[^,\s]+", str(item).lower()))
        return [*sorted({word.removeprefix("torch") for word in words} - {"none"})]
    return items


def _text(flag: Flag, value: object, base: Path, label: str) -> str:
    if isinstance(value, list) and flag.name in ("arch", "distcc"):
        value = " ".join(map(str, value))
    if isinstance(value, float):
        # TOML reads 3.10 as 3.1, and 2.10 as 2.1.
        raise UsageError(f"{label} is a number, which may have lost a final zero.", "Put it in quotes.")
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise UsageError(f"{label} must be one piece of text.", f'Write it as {flag.name} = "...".')
    text = str(value) if flag.name in (*_PATHS, "set", "test") else str(value).strip()
    if not text.strip():
        raise UsageError(f"{label} is empty.", "Give it a value, or leave it out.")
    if flag.name != "test" and re.search(r"[\x00-\x1f]", text):
        raise UsageError(
            f"{label} holds a control character: {text!r}.", "In TOML, put a Windows path in single quotes."
        )
    if flag.choices:
        if text.lower() not in flag.choices:
            raise UsageError(f"{label} cannot be `{text}`.", nearest(text, flag.choices))
        return text.lower()
    if (form := _FORMS.get(flag.name)) and not re.fullmatch(form[0], text):
        raise UsageError(f"{label} cannot be `{text}`.", f"Give {form[1]}.")
    if text.lower() in _KEYWORDS.get(flag.name, ()):
        return text.lower()
    return absolute(text, base) if _is_path(flag.name, text) else text


def _is_path(name: str, text: str) -> bool:
    if name in ("distro", "torch"):
        return is_recipe_file(text)
    if name == "python":
        return "/" in text or "\\" in text
    if name in ("source", "xpu-ops", "sandbox-root"):
        return not is_url(text)
    return name in _PATHS or name in _KEYWORDS
