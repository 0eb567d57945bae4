"""The history in the published folder: one small file for each night and cell, so that shards merge by copying."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec

from xpubuild.errors import UsageError
from xpubuild.explain.finding import Finding
from xpubuild.spec.recipes import numbers
from xpubuild.stored import read_stored, write_stored

FORMAT = 1
# The marker is not a hidden file, because CI systems leave those out of artifacts.
MARKER = "xpubuild-nightly.txt"
State = Literal["passed", "unchanged", "failed", "timeout"]


class Record(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    night: str  # YYYYMMDD, then .2 and so on for further runs that day
    cell: str
    axes: dict[str, str]
    state: State
    commit: str = ""
    inputs: str = ""  # a digest of all that decides the wheel
    seconds: float = 0.0
    hit_rate: float | None = None
    wheel_bytes: int | None = None
    # Paths within the published folder.
    wheels: list[str] = []
    lock: str = ""
    log: str = ""
    stage: str = ""
    error: str = ""
    findings: list[Finding] = []
    commits: list[tuple[str, str]] = []  # since the cell last passed
    bisect: str = ""

    @property
    def good(self) -> bool:
        return self.state in ("passed", "unchanged")


class Night(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    refs: dict[str, str] = {}


class History:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def refuse_foreign(self) -> None:
        if self._is_occupied() and not (self.folder / MARKER).is_file():
            raise UsageError(
                f"{self.folder} is not empty, and xpubuild did not make it.", "Give `publish` a new or empty folder."
            )

    def _is_occupied(self) -> bool:
        if not self.folder.is_dir():
            return self.folder.exists()
        # A new file system has lost+found at its top.
        return any(path.name != "lost+found" for path in self.folder.iterdir())

    def claim(self) -> None:
        self.refuse_foreign()
        self.folder.mkdir(parents=True, exist_ok=True)
        (self.folder / MARKER).write_text(
            "`xpubuild nightly` writes this folder, and deletes old wheels and logs from it.\n"
        )

    def nights(self) -> list[str]:
        return sorted((path.parent.name for path in self.folder.glob("nights/*/night.json")), key=numbers)

    def cell_folder(self, night: str, cell: str) -> Path:
        return self.folder / "nights" / night / cell

    def records(self) -> list[Record]:
        """Oldest first."""
        return _read_records(self.folder.glob("nights/*/*/record.json"))

    def records_of(self, cell: str) -> list[Record]:
        """One cell's records, oldest first. It reads no other cell's files."""
        return _read_records(night / cell / "record.json" for night in self.folder.glob("nights/*"))

    def records_on(self, night: str) -> list[Record]:
        """One night's records, sorted by cell. It reads no other night's files."""
        return _read_records((self.folder / "nights" / night).glob("*/record.json"))

    def add(self, record: Record) -> None:
        write_stored(self.cell_folder(record.night, record.cell) / "record.json", record)

    def night(self, name: str) -> Night:
        return read_stored(self.folder / "nights" / name / "night.json", Night, FORMAT) or Night()

    def store_night(self, name: str, night: Night) -> None:
        write_stored(self.folder / "nights" / name / "night.json", night)


def _read_records(files: Iterable[Path]) -> list[Record]:
    """Oldest first. A file that is absent or damaged is left out."""
    records = []
    for file in files:
        record = read_stored(file, Record, FORMAT)
        if record is not None:
            records.append(record)
    return sorted(records, key=lambda record: (numbers(record.night), record.cell))
