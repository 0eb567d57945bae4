"""What a task was called with, and the options that follow from it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from invoke import Config

from xpubuild.cli import output
from xpubuild.cli.configuration import options_in
from xpubuild.config.flags import Flag
from xpubuild.config.settings import Layers, read_layers, take_turned_off
from xpubuild.config.tables import as_list
from xpubuild.config.user_options import UserOptions
from xpubuild.errors import UsageError, nearest
from xpubuild.pipeline.prepare import workdir_of
from xpubuild.workdir.choices import Recalled, recall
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

    def own_options(self) -> UserOptions:
        """With those from variables, the settings file and invoke.yaml."""
        return self._layers(self._values).merged

    def options(self) -> UserOptions:
        """For a task that works on one workdir, which the current directory may name."""
        return self._layers_with_workdir().merged

    def recall(self, but: Sequence[str] = ()) -> Recalled:
        """With the choices that the workdir remembers, `but` for these. It says which it adds or drops."""
        layers = self._layers_with_workdir()
        workdir = workdir_of(layers.merged)
        saved = load_saved(workdir)
        if layers.merged.options.amend and not saved.version:
            raise UsageError(f"There is no build in {workdir} to amend.", "Give its --workdir, or drop --amend.")
        saved.choices = {attribute: value for attribute, value in saved.choices.items() if attribute not in but}
        recalled = recall(layers, take_turned_off(self._values)[1], saved)
        if recalled.note:
            output.note(recalled.note)
        return recalled

    def build_options(self) -> UserOptions:
        return self.recall().given

    def _layers(self, values: dict[str, Any], also_in: Path | None = None) -> Layers:
        layers = read_layers(values, os.environ, Path.cwd(), also_in)
        layers = replace(layers, files=layers.files.over(options_in(self._config)))
        output.choose_json(layers.merged.options.json)
        return layers

    def _layers_with_workdir(self) -> Layers:
        values, _ = take_turned_off(self._values)
        layers = self._layers(values)
        options = layers.merged.options
        workdir = None if options.workdir else workdir_around(Path.cwd())
        # Another source is another build, which gets its own ./work.
        if workdir is None or options.source not in ("", load_saved(workdir).choices.get("source")):
            return layers
        layers = self._layers(values, also_in=workdir.parent)
        return replace(layers, own=layers.own.changed(workdir=str(workdir)))
