"""What a workdir remembers of the build that it holds."""

from pathlib import Path
from typing import Any

import msgspec

from xpubuild.engine.checkpoints import refuse_newer
from xpubuild.files import update_file
from xpubuild.formats.pins import Pin
from xpubuild.spec.facts import CheckoutFacts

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
    try:
        content = _file(workdir).read_bytes()
        refuse_newer(content, _file(workdir), FORMAT)
        return msgspec.json.decode(content, type=Memory)
    except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError, UnicodeDecodeError):
        return Memory()


def remember(workdir: Path, memory: Memory) -> None:
    update_file(_file(workdir), msgspec.json.format(msgspec.json.encode(memory)).decode())
