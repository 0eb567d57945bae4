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


class Memory(Stored, kw_only=True):
    """The user's choices, to which the next command's are added."""

    choices: dict[str, Any] = {}
    # Those that the settings file had at the time, so that a change to it shows.
    settings: dict[str, Any] = {}
    settings_file: str = ""
    turned_off: list[str] = []  # flags and build variables, which stay off even if that file has them

    def given_choices(self) -> UserOptions:
        return as_options(self.choices)

    def fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in Memory.__struct_fields__}

    def has_choices_of(self, other: "Memory") -> bool:
        # As JSON, so that damaged ones are simply not equal.
        return _as_json(self.choices) == _as_json(other.choices)


class SavedBuild(Memory, kw_only=True):
    KIND = "saved build"
    effective: dict[str, Any] = {}  # what was built: after a lock file had its say, or `bisect`
    cache_dir: str = ""
    version: str = ""
    checkout: CheckoutFacts = CheckoutFacts()
    pins: dict[str, Pin] = {}
    trusted_lock: str = ""

    def effective_choices(self) -> UserOptions:
        return as_options(self.effective)

    def has_all_choices_of(self, other: "SavedBuild") -> bool:
        return _as_json([self.fields(), self.effective]) == _as_json([other.fields(), other.effective])


def as_options(stored: dict[str, Any]) -> UserOptions:
    try:
        return UserOptions.from_stored(stored)
    except msgspec.ValidationError as error:
        message = f"The options that the workdir remembers are damaged: {error}."
        raise UsageError(message, "Give them again, with --fresh.") from error


def _as_json(values: object) -> bytes:
    return msgspec.json.encode(values, order="sorted")


def _file(workdir: Path) -> Path:
    return workdir / "state" / "build.json"


def load_saved(workdir: Path) -> SavedBuild:
    return read_stored(_file(workdir), SavedBuild) or SavedBuild()


def save_build(workdir: Path, saved: SavedBuild) -> None:
    modes = [as_options(stored).options.file_mode for stored in (saved.choices, saved.settings, saved.effective)]
    update_file(_file(workdir), encode_stored(saved).decode(), min(modes))
