"""Checks a task's command line, since invoke lets mistakes through: it ignores a last flag without a value,
runs a stray word as a task, and obeys its own --version and --debug anywhere."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from xpubuild.cli import output
from xpubuild.errors import UsageError, nearest
from xpubuild.pipeline.prepare import with_remembered_choices
from xpubuild.spec.flags import Flag
from xpubuild.spec.settings import read_user_options
from xpubuild.spec.user_options import UserOptions

DRY = Flag("dry", "Show what would be done, and change nothing.", "switch")


class Arguments:
    """What a task was called with, by flag name."""

    def __init__(self, values: dict[str, Any], dry: bool) -> None:
        self._values = values
        self.dry = dry or self.switch("dry")

    def text(self, name: str, default: str = "") -> str:
        return str(self._values.get(name, default))

    def texts(self, name: str) -> list[str]:
        return list(self._values.get(name, []))

    def switch(self, name: str) -> bool:
        return bool(self._values.get(name))

    def required(self, name: str, example: str) -> str:
        if not self.text(name):
            raise UsageError(f"--{name} is missing.", f"Give --{name} {example}.")
        return self.text(name)

    def required_file(self, name: str) -> Path:
        return Path(self.required(name, "FILE")).expanduser().absolute()

    def one_of(self, name: str, choices: Sequence[str]) -> str:
        """Empty if it was not given."""
        value = self.text(name).lower()
        if value and value not in choices:
            raise UsageError(f"--{name} cannot be `{value}`.", nearest(value, choices))
        return value

    def options(self) -> UserOptions:
        """With those from variables and the settings file, which may also ask for JSON."""
        given = read_user_options(self._values, os.environ, Path.cwd())
        output.start(given.options.json)
        return given

    def build_options(self) -> UserOptions:
        """Says so if the workdir chooses: after a rehearsal, a plain `build` would pass for the real one."""
        given = self.options()
        completed = with_remembered_choices(given)
        if completed != given:
            # A variable may hold a secret, and this may be a CI log.
            names = tuple(f"{name}=..." for name in completed.options.variables)
            flags = completed.choices().without_secrets().changed(set_=names).as_flags()
            output.note(f"As this workdir last had it: {' '.join(flags)}")
        return completed


def parse(task: str, words: Sequence[str], flags: Sequence[Flag]) -> dict[str, Any]:
    known = {f"--{flag.name}": flag for flag in (*flags, DRY)}
    known["-R"] = DRY  # as invoke has it
    values: dict[str, Any] = {}
    remaining = list(words)
    while remaining:
        word = remaining.pop(0)
        name, equals, value = word.partition("=")
        if name not in known:
            raise _unknown(task, word, list(known))
        flag = known[name]
        if flag.kind == "switch":
            if equals:
                raise UsageError(f"{name} takes no value.", "Give it alone, or leave it out.")
            values[flag.name] = True
            continue
        if not equals:
            if not remaining or remaining[0].partition("=")[0] in known:
                raise UsageError(f"{name} needs a value.", flag.help)
            value = remaining.pop(0)
        if flag.kind == "list":
            values.setdefault(flag.name, []).append(value)
        else:
            values[flag.name] = value
    return values


def _unknown(task: str, word: str, known: list[str]) -> UsageError:
    see_help = f"`xpubuild {task} --help`"
    if not word.startswith("-"):
        return UsageError(
            f"`{task}` takes only flags, and `{word}` is none.", f"Quote a value that has spaces; see {see_help}."
        )
    name = word.partition("=")[0]
    return UsageError(f"`{task}` has no flag {name}.", nearest(name, known, otherwise=f"See {see_help}."))
