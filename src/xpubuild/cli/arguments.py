"""What a task was called with, and the options that follow from it."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from invoke import Config

from xpubuild.cli import output
from xpubuild.cli.configuration import options_in
from xpubuild.config.flags import Flag
from xpubuild.config.settings import options_without_file, read_user_options
from xpubuild.config.tables import as_list
from xpubuild.config.user_options import UserOptions
from xpubuild.errors import UsageError, nearest
from xpubuild.pipeline.prepare import dropped_choices, with_remembered_choices, workdir_of
from xpubuild.workdir.locating import workdir_around
from xpubuild.workdir.saved import load_saved

DRY = Flag("dry", "Show what would be done, and change nothing.", "switch")
# The name under which a task finds the words after `--`, which are another program's command line.
END_OF_FLAGS = "argv"


class Arguments:
    """Values go by flag name."""

    def __init__(self, values: dict[str, Any], config: Config) -> None:
        self._values, self._config = values, config
        self.dry = bool(config.run.dry) or self.switch("dry")

    def text(self, name: str, default: str = "") -> str:
        return str(self._values.get(name, default))

    def texts(self, name: str) -> list[str]:
        return [str(item) for item in as_list(self._values.get(name, []))]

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

    def own_options(self, also_in: Path | None = None) -> UserOptions:
        """With those from variables, the settings file and invoke.yaml, which may also ask for JSON."""
        given = read_user_options(self._values, os.environ, Path.cwd(), also_in).over(options_in(self._config))
        output.choose_json(given.options.json)
        return given

    def options(self) -> UserOptions:
        """For a task that works on one workdir, which the current directory may name."""
        given = self._with_workdir_around(self.own_options())
        if not given.options.amend:
            return given
        workdir = workdir_of(given)
        saved = load_saved(workdir)
        if not saved.version:
            raise UsageError(f"There is no build in {workdir} to amend.", "Give its --workdir, or drop --amend.")
        # The settings file had its say when the choices were made, and a flag may have overruled it.
        changes = options_without_file(self._values, os.environ, Path.cwd()).choices()
        return changes.over(saved.given_choices().over(given))

    def _with_workdir_around(self, given: UserOptions) -> UserOptions:
        workdir = None if given.options.workdir else workdir_around(Path.cwd())
        # Another source is another build, which gets its own ./work.
        if workdir is None or given.options.source not in ("", load_saved(workdir).choices.get("source")):
            return given
        return self.own_options(also_in=workdir.parent).changed(workdir=str(workdir))

    def build_options(self) -> UserOptions:
        """Says what the workdir adds or loses: after a trial build, a plain `build` would pass for the real one."""
        given = self.options()
        completed = with_remembered_choices(given)
        if completed != given:
            output.note(f"As this workdir last had it: {_as_flags(completed.choices())}")
        elif given.options.amend:
            output.note(f"Amended to: {_as_flags(given.choices())}")
        elif dropped := _as_flags(dropped_choices(given)):
            output.note(f"This drops what the workdir last had: {dropped}. To keep that, add --amend.")
        return completed


def _as_flags(choices: UserOptions) -> str:
    # A variable may hold a secret, and this may be a CI log.
    names = tuple(f"{name}=..." for name in choices.options.variables)
    return " ".join(choices.without_secrets().changed(set_=names).as_flags())
