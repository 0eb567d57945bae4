"""What a workdir remembers of the build that it holds."""

from pathlib import Path
from typing import Any

import msgspec

from xpubuild.config.user_options import UserOptions
from xpubuild.errors import UsageError
from xpubuild.files import update_file
from xpubuild.resolve.facts import CheckoutFacts
from xpubuild.store import Stored, encode_stored, read_stored
from xpubuild.workdir.pins import Pin


class SavedBuild(Stored, kw_only=True):
    KIND = "saved build"
    choices: dict[str, Any] = {}  # as the user gave them
    effective: dict[str, Any] = {}  # after a lock file had its say
    cache_dir: str = ""
    version: str = ""
    checkout: CheckoutFacts = CheckoutFacts()
    pins: dict[str, Pin] = {}
    trusted_lock: str = ""

    def given_choices(self) -> UserOptions:
        return _as_options(self.choices)

    def effective_choices(self) -> UserOptions:
        return _as_options(self.effective)

    def has_choices(self, choices: UserOptions) -> bool:
        # As JSON, so that damaged ones are simply not equal.
        return _as_json(self.choices) == _as_json(dict(choices.values))


def _as_options(stored: dict[str, Any]) -> UserOptions:
    try:
        return UserOptions.from_stored(stored)
    except msgspec.ValidationError as error:
        raise UsageError(f"The options that the workdir remembers are damaged: {error}.", "Give them again.") from error


def _as_json(values: dict[str, Any]) -> bytes:
    return msgspec.json.encode(values, order="sorted")


def _file(workdir: Path) -> Path:
    return workdir / "state" / "build.json"


def load_saved(workdir: Path) -> SavedBuild:
    return read_stored(_file(workdir), SavedBuild) or SavedBuild()


def save_build(workdir: Path, saved: SavedBuild) -> None:
    update_file(_file(workdir), encode_stored(saved).decode(), saved.effective_choices().options.file_mode)
