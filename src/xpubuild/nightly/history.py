"""The published history: small files for each night, cell and machine, so that shards merge by copying."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import msgspec

from xpubuild.errors import UsageError
from xpubuild.explain.finding import Finding
from xpubuild.files import remove, slug
from xpubuild.nightly.results import BUILDER, Pair, Run, Trouble
from xpubuild.redact import redactor
from xpubuild.spec.recipes import numbers
from xpubuild.store import Stored, read_stored, write_stored

# The marker is not a hidden file, because CI systems leave those out of artifacts.
MARKER = "xpubuild-nightly.txt"
State = Literal["passed", "unchanged", "failed", "timeout"]


class Record(Stored, kw_only=True):
    """What the build server did with a cell."""

    KIND = "nightly record"
    night: str  # YYYYMMDD, then .2 and so on for further runs that day
    cell: str
    axes: dict[str, str]
    state: State
    commit: str = ""
    xpu_ops_commit: str = ""
    package: str = "torch"
    inputs: str = ""  # a digest of all that decides the wheel
    seconds: float = 0.0
    hit_rate: float | None = None
    wheel_bytes: int | None = None
    # Paths within the published folder.
    wheels: list[str] = []
    download: str = ""  # a wheel that failed its tests, and is in no index
    sources: str = ""  # packed for the test hosts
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

    @property
    def key(self) -> tuple[str, str]:
        return self.night, self.cell

    @property
    def pair(self) -> Pair:
        return Pair(self.commit, self.xpu_ops_commit)

    @property
    def wheel(self) -> str:
        """PyTorch's own, whether it passed its tests or not."""
        return self.wheels[0] if self.wheels else self.download


class Night(Stored, kw_only=True):
    KIND = "night"
    refs: dict[str, str] = {}


class History:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.sources_folder = folder / "sources"
        self._failing_since: dict[tuple[str, str], str] = {}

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

    def night_folder(self, night: str) -> Path:
        return self.folder / "nights" / night

    def cell_folder(self, night: str, cell: str) -> Path:
        return self.folder.joinpath("nights", night, cell)

    def tests_folder(self, night: str, cell: str) -> Path:
        """For the JUnit files and the test hosts' logs."""
        return self.folder.joinpath("nights", night, cell, "tests")

    def page_of(self, night: str) -> Path:
        return self.night_folder(night) / "index.html"

    def outdate_pages(self, night: str) -> None:
        """The next publication writes them anew."""
        if self.is_inside(self.night_folder(night)):
            remove(self.page_of(night))

    def relative(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def holds(self, name: str) -> bool:
        """Whether a path that a record names is still a file."""
        return os.path.isfile(os.path.join(self.folder, name)) and self.is_inside((self.folder / name).parent)

    def is_inside(self, folder: Path) -> bool:
        """A link, or a path in a record, must not lead us to write or delete outside the published folder."""
        return folder.resolve().is_relative_to(self.folder.resolve())

    def records(self, in_brief: bool = False) -> list[Record]:
        """Oldest first. In brief they lack the long parts, with which a year of failures would fill the memory."""
        return _read_records(self.folder.glob("nights/*/*/record.json"), in_brief)

    def records_of(self, cell: str) -> list[Record]:
        """One cell's records, oldest first. It reads no other cell's files."""
        return _read_records(night / cell / "record.json" for night in self.folder.glob("nights/*"))

    def records_on(self, night: str) -> list[Record]:
        """One night's records, sorted by cell. It reads no other night's files."""
        return _read_records(self.night_folder(night).glob("*/record.json"))

    def add(self, record: Record) -> None:
        _publish(self.cell_folder(record.night, record.cell) / "record.json", record)

    def run(self, record: Record, host: str) -> Run | None:
        run = read_stored(self._file_of_run(record, host), Run)
        if run is None and host == BUILDER:
            return self._run_told_by(record)
        return run

    def runs(self, record: Record) -> list[Run]:
        """The build server's first."""
        own = self._file_of_run(record, BUILDER)
        others = [read_stored(file, Run) for file in sorted(own.parent.glob("*.json")) if file != own]
        return [run for run in (self.run(record, BUILDER), *others) if run]

    def add_run(self, record: Record, run: Run) -> None:
        # An empty file tells of a test host's failure, so that a year of them is known without reading the runs.
        mark = self.night_folder(record.night) / f"{record.cell}@{slug(run.host)}.failed"
        if run.good or run.host == BUILDER:
            remove(mark)
        else:
            mark.touch()
        _publish(self._file_of_run(record, run.host), run)
        self.outdate_pages(record.night)

    def failed_on_test_hosts(self) -> set[tuple[str, str]]:
        """The keys of those records."""
        return {(mark.parent.name, mark.name.partition("@")[0]) for mark in self.folder.glob("nights/*/*.failed")}

    def _file_of_run(self, record: Record, host: str) -> Path:
        return self.cell_folder(record.night, record.cell) / "hosts" / f"{slug(host)}.json"

    def _run_told_by(self, record: Record) -> Run:
        """For a night from before runs were stored."""
        run = Run(host=BUILDER, log=record.log)
        if record.good:
            return run
        run.stage, run.error = record.stage, record.error or record.state
        since = self._failing_since[record.key] = self._first_night_of_failure(record)
        run.troubles.append(Trouble(stage=run.stage, error=run.error, since=since, bisect=record.bisect))
        return run

    def _first_night_of_failure(self, record: Record) -> str:
        since = record.night
        nights = [night for night in os.listdir(self.folder / "nights") if numbers(night) < numbers(since)]
        for night in sorted(nights, key=numbers, reverse=True):
            earlier = read_stored(self.cell_folder(night, record.cell) / "record.json", Record)
            if earlier is None:
                continue
            if earlier.good or earlier.stage != record.stage:
                break
            if earlier.key in self._failing_since:
                return self._failing_since[earlier.key]
            since = night
        return since

    def night(self, name: str) -> Night:
        return read_stored(self.night_folder(name) / "night.json", Night) or Night()

    def store_night(self, name: str, night: Night) -> None:
        write_stored(self.night_folder(name) / "night.json", night)


def _publish(path: Path, result: Record | Run) -> None:
    """Every page, report and message is made from these files."""
    write_stored(path, redactor.document(msgspec.to_builtins(result)))


def _read_records(files: Iterable[Path], in_brief: bool = False) -> list[Record]:
    """Oldest first. A file that is absent or damaged is left out."""
    records = []
    for file in files:
        record = read_stored(file, Record)
        if record is None:
            continue
        if in_brief:
            record.findings, record.commits, record.error, record.bisect = [], [], "", ""
        records.append(record)
    return sorted(records, key=lambda record: (numbers(record.night), record.cell))
