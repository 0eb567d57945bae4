"""invoke's configuration, and the table of our options in it."""

import os
from collections import defaultdict
from pathlib import Path
from typing import Any

from invoke import Config
from invoke.util import yaml

from xpubuild.config.settings import settings_from
from xpubuild.config.tables import Table
from xpubuild.config.user_options import UserOptions
from xpubuild.errors import UsageError
from xpubuild.files import read_user_text

_TABLE = "xpubuild"
# invoke's files, each of which overrides those before it.
_LEVELS = ("system", "user", "project", "runtime")


def options_in(config: Config) -> UserOptions:
    by_file: defaultdict[Path, Table] = defaultdict(dict)
    for key, value in _table_of(config, "invoke.yaml").items():
        by_file[_file_that_sets(key, config)][key] = value
    options = UserOptions()
    for file, table in by_file.items():
        options = settings_from(table, file).over(options)
    return options


def _table_of(configuration: Any, origin: object) -> dict[Any, Any]:
    # `get`, because it gives a Config's tables as plain dicts.
    table = next((configuration.get(key) for key in configuration if str(key).lower() == _TABLE), None) or {}
    if not isinstance(table, dict):
        raise UsageError(f"`{_TABLE}` in {origin} must be a table.", "Indent its options on the lines below it.")
    return table


def _file_that_sets(key: str, config: Config) -> Path:
    """Relative paths start there. invoke merges its files, and has no public way to ask where a value is from."""
    for level in reversed(_LEVELS):
        file = getattr(config, f"_{level}_path")
        if file and key in _table_of(getattr(config, f"_{level}") or {}, file):
            return Path(file).absolute()
    return Path.cwd() / "tasks.py"


def project_directory(clone: Path | None) -> Path | None:
    """Where our own program looks for invoke.yaml: in the current directory, and then where `invoke` would."""
    here = Path.cwd()
    with_tasks = clone or next((directory for directory in here.parents if (directory / "tasks.py").is_file()), here)
    for directory in (here, with_tasks):
        # Not invoke.py, which is a program: the directory may be a stranger's.
        if any((directory / f"invoke.{ending}").is_file() for ending in ("yaml", "yml", "json")):
            return directory
    return clone


class Configuration(Config):
    """Reads YAML as editors save it, and names the file that is wrong."""

    def _load_yaml(self, path: Any) -> Table:
        os.stat(path)  # invoke tries each name, and expects FileNotFoundError.
        text = read_user_text(Path(path), "configuration file")
        try:
            document = yaml.safe_load(text) or {}  # type: ignore[no-untyped-call]
        except yaml.YAMLError as error:
            line = text.count("\n", 0, error.problem_mark.index) + 1 if hasattr(error, "problem_mark") else 1
            raise UsageError(f"{path} is not valid YAML in line {line}.", "Check its brackets and indents.") from error
        if not isinstance(document, dict):
            raise UsageError(f"{path} must be a table.", f"Start it with a line `{_TABLE}:`.")
        options = _table_of(document, path)
        # YAML reads the key `yes` as a truth value.
        if True in options:
            options["yes"] = options.pop(True)
        return document

    _load_yml = _load_yaml
