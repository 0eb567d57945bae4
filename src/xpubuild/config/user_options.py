"""The options that a user gave, and the one rule by which layers of them merge."""

import os
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import msgspec

from xpubuild.config.flags import flag_name
from xpubuild.config.options import BY_NAME, TABLES, Options
from xpubuild.config.tables import Table
from xpubuild.redact import redactor, secrets_among, shown_assignment, without_secrets


class UserOptions:
    """Unlike `Options`, it knows which options were given. It never changes; its methods give new ones."""

    def __init__(self, **values: Any) -> None:
        self.values: Mapping[str, Any] = values

    @classmethod
    def from_stored(cls, stored: Table) -> "UserOptions":
        """From JSON, which has lists for tuples. Raises msgspec.ValidationError if it is damaged."""
        options = msgspec.convert(stored, Options)
        return cls(**{name: getattr(options, name) for name in stored if hasattr(options, name)})

    def __bool__(self) -> bool:
        return bool(self.values)

    def __contains__(self, attribute: str) -> bool:
        return attribute in self.values

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UserOptions) and self.values == other.values

    def __repr__(self) -> str:
        return f"UserOptions({self.values})"

    @cached_property
    def options(self) -> Options:
        """With the default for each that was not given."""
        options = Options(**self.values)
        # All options pass here before they are used, whether from a flag, a lock file, a matrix or the workdir.
        passed = {name: os.environ.get(name, "") for name in options.pass_env}
        redactor.learn(options.secrets | secrets_among(passed))
        return options

    def changed(self, **values: Any) -> "UserOptions":
        return UserOptions(**{**self.values, **values})

    def without(self, *attributes: str) -> "UserOptions":
        return UserOptions(**{name: value for name, value in self.values.items() if name not in attributes})

    def choices(self) -> "UserOptions":
        """Those that choose what is built."""
        return UserOptions(**{name: value for name, value in self.values.items() if _chooses(name)})

    def without_choices(self) -> "UserOptions":
        return self.without(*self.choices().values)

    def without_secrets(self) -> "UserOptions":
        """As they may be shown or published. The tables are left out."""
        return UserOptions(**{name: _shown(name, value) for name, value in self.without(*TABLES).values.items()})

    def over(self, lower: "UserOptions") -> "UserOptions":
        """Ours win. Build variables and tables add up name by name, and any other value is replaced."""
        merged = dict(lower.values)
        for name, value in self.values.items():
            if name in TABLES:
                merged[name] = {**merged.get(name, {}), **value}
            elif BY_NAME[flag_name(name)].by_name:
                merged[name] = _last_of_each_name([*merged.get(name, ()), *value])
            else:
                merged[name] = value
        return UserOptions(**merged)

    def as_settings(self) -> Table:
        """As the table of a settings file."""
        table: Table = {}
        for attribute, value in self.values.items():
            name = flag_name(attribute)
            if value is False and f"no-{name}" in BY_NAME:
                table[f"no-{name}"] = True
            elif name == "suite":
                table[name] = [suite.as_table() for suite in value.values()]
            elif isinstance(value, tuple):
                table[name] = list(value)
            else:
                table[name] = value
        return table

    def as_flags(self) -> list[str]:
        """As the words of a command line, which cannot hold the tables."""
        words = []
        for name, value in self.without(*TABLES).as_settings().items():
            if value is True:
                words.append(f"--{name}")
            elif isinstance(value, list):
                for item in value:
                    words += [f"--{name}", item]
            elif value:
                words += [f"--{name}", str(value)]
        return words


def _chooses(attribute: str) -> bool:
    return attribute not in TABLES and BY_NAME[flag_name(attribute)].chooses


def _shown(attribute: str, value: object) -> object:
    if isinstance(value, str):
        return without_secrets(value)
    if not isinstance(value, tuple):
        return value
    if BY_NAME[flag_name(attribute)].by_name:
        return tuple(map(shown_assignment, value))
    return tuple(map(without_secrets, value))


def _last_of_each_name(assignments: Iterable[str]) -> tuple[str, ...]:
    by_name = {assignment.partition("=")[0]: assignment for assignment in assignments}
    return tuple(by_name.values())
