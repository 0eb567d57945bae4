"""What a workdir remembers of the build that it holds."""

from pathlib import Path
from typing import Any

import msgspec

from xpubuild.files import update_file
from xpubuild.formats.pins import Pin
from xpubuild.spec.facts import CheckoutFacts
from xpubuild.stored import encode_stored, read_stored

FORMAT = 1


class Memory(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    choices: dict[str, Any] = {}  # as the user gave them
    effective: dict[str, Any] = {}  # after a lock file had its say
    cache_dir: str = ""
    version: str = ""
    checkout: CheckoutFacts = CheckoutFacts()
    pins: dict[str, Pin] = {}
    trusted_lock: str = ""


def _file(workdir: Path) -> Path:
    return workdir / "state" / "build.json"


def recall(workdir: Path) -> Memory:
    return read_stored(_file(workdir), Memory, FORMAT) or Memory()


def remember(workdir: Path, memory: Memory) -> None:
    update_file(_file(workdir), encode_stored(memory).decode())
