"""Reads options from their three layers: flags, XPUBUILD_* variables and the settings file."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xpubuild.config.options import BUILD_FLAGS, BY_NAME, TABLES
from xpubuild.config.places import absolute, is_url
from xpubuild.config.suites import read_suites
from xpubuild.config.tables import Table, as_list, plain_key, read_table
from xpubuild.config.user_options import UserOptions
from xpubuild.config.values import checked
from xpubuild.errors import UsageError, nearest

SETTINGS_KEYS = (*(name for name in BY_NAME if name != "settings"), *TABLES)


@dataclass(frozen=True)
class Layers:
    own: UserOptions  # from flags and variables
    files: UserOptions  # from the settings file, and below that invoke.yaml
    file: str = ""  # the settings file, if there is one
    is_file_named: bool = False

    @property
    def merged(self) -> UserOptions:
        return self.own.over(self.files)


def read_layers(flags: Mapping[str, Any], environ: Mapping[str, str], cwd: Path, also_in: Path | None = None) -> Layers:
    """Flags win over variables, and those over the settings file, which may be `also_in` another directory."""
    own = _from_flags(flags, cwd).over(_from_variables(environ, cwd))
    named = own.options.settings
    usual = (directory / "xpubuild.toml" for directory in (cwd, also_in) if directory)
    settings = Path(named) if named else next(filter(Path.is_file, usual), None)
    if settings is None:
        return Layers(own, UserOptions())
    from_file = settings_from(read_table(settings, "settings file"), settings)
    return Layers(own.without("settings"), from_file, str(settings), bool(named))


def take_turned_off(flags: Mapping[str, Any]) -> tuple[Table, set[str]]:
    """Parts the flags from the choices that they turn off: by an empty value, or by a variable's name alone."""
    rest, turned_off = dict(flags), set()
    for name, value in flags.items():
        # `--source upstream` does that, and an empty shell variable must not.
        if name not in BY_NAME or not BY_NAME[name].chooses or name == "source":
            continue
        items = as_list(value)
        bare = _names_without_values(items) if BY_NAME[name].by_name else []
        turned_off.update(bare)
        if items == [""]:
            turned_off.add(f"--{name}")
        if bare or "" in items:
            rest[name] = [item for item in items if item and item not in bare]
            if not rest[name]:
                del rest[name]
    return rest, turned_off


def _names_without_values(items: list[Any]) -> list[str]:
    return [item for item in items if isinstance(item, str) and item.isidentifier()]


def _from_flags(flags: Mapping[str, Any], cwd: Path) -> UserOptions:
    build_flags = {name: value for name, value in flags.items() if name in BY_NAME}
    return checked(build_flags, cwd, lambda flag: f"--{flag.name}")


def _from_variables(environ: Mapping[str, str], cwd: Path) -> UserOptions:
    return checked(_in_environment(environ), cwd, lambda flag: f"{flag.variable} in the environment")


def _in_environment(environ: Mapping[str, str]) -> Table:
    values: Table = {}
    for flag in BUILD_FLAGS:
        text = environ.get(flag.variable)
        if not text:
            continue
        values[flag.name] = text
        if flag.split:
            try:
                values[flag.name] = flag.split(text)
            except ValueError as error:
                raise UsageError(f"{flag.variable} is wrong: {error}.", "Write it as A=1 B='two words'.") from error
    return values


def settings_from(table: Table, path: Path) -> UserOptions:
    """The options in a table of the file at `path`."""
    values: Table = {}
    for key, value in table.items():
        name = plain_key(key)
        if name not in SETTINGS_KEYS:
            raise UsageError(f"{path} has an unknown key `{key}`.", nearest(name, SETTINGS_KEYS))
        if name in values:
            raise UsageError(f"{path} sets `{name}` twice.", "Remove one of them.")
        values[name] = value

    mirrors = _text_table(values.pop("mirrors", {}), "mirrors", path)
    fingerprints = _text_table(values.pop("fingerprints", {}), "fingerprints", path)
    suites = read_suites(values.pop("suite", []), path.parent, str(path))
    given = checked(values, path.parent, lambda flag: f"`{flag.name}` in {path}")
    if mirrors:
        given = given.changed(mirrors={prefix: _mirror(prefix, to[0], path) for prefix, to in mirrors.items()})
    if fingerprints:
        given = given.changed(fingerprints={key: _fingerprints(texts) for key, texts in fingerprints.items()})
    if suites:
        given = given.changed(suite=suites)
    return given


def _mirror(prefix: str, replacement: str, path: Path) -> str:
    if is_url(replacement):
        return replacement
    directory = absolute(replacement, path.parent)
    if prefix.endswith("/"):
        return f"{directory}/"
    return directory


def _fingerprints(texts: list[str]) -> tuple[str, ...]:
    return tuple(text.replace(" ", "").upper() for text in texts)


def _text_table(table: object, name: str, path: Path) -> dict[str, list[str]]:
    if not isinstance(table, dict):
        raise UsageError(f"`{name}` in {path} must be a table.", f"Put its entries under a line [{name}].")
    result = {}
    for key, value in table.items():
        if plain_key(key) in BY_NAME:
            raise UsageError(f"`{key}` stands under [{name}] in {path}.", "Move it above the first table.")
        texts = as_list(value)
        if not texts or not all(isinstance(text, str) and text for text in texts):
            raise UsageError(f"`{key}` under [{name}] in {path} must be text.", "Quote both key and value.")
        result[key] = texts
    return result
