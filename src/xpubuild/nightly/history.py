"""The published history: small files for each night, cell and machine, so that shards merge by copying."""

import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from xpubuild import __version__
from xpubuild.config.recipes import numbers
from xpubuild.errors import UsageError
from xpubuild.files import remove, slug, update_file
from xpubuild.nightly.results import BUILDER, Record, Result, Summary
from xpubuild.redact import redactor
from xpubuild.store import Stored, read_stored, write_stored

# The marker is not a hidden file, because CI systems leave those out of artifacts.
MARKER = "xpubuild-nightly.txt"
_MARKER_TEXT = f"`xpubuild nightly` {__version__} writes here, and deletes old wheels and logs.\n"


class Night(Stored, kw_only=True):
    KIND = "night"
    refs: dict[str, str] = {}
    cells: dict[str, list[str]] = {}  # those that it was to build, each with the test hosts that its suites name
    sorts_as: str = ""  # in place of its name, if it began after a night with a later date


class History:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.sources_directory = directory / "sources"

    def refuse_foreign(self) -> None:
        if self._is_occupied() and not (self.directory / MARKER).is_file():
            raise UsageError(
                f"{self.directory} is not empty, and xpubuild did not make it.",
                "Give `publish` a new or empty directory.",
            )

    def _is_occupied(self) -> bool:
        if not self.directory.is_dir():
            return self.directory.exists()
        # A new file system has lost+found at its top.
        return any(path.name != "lost+found" for path in self.directory.iterdir())

    def claim(self) -> None:
        self.refuse_foreign()
        self.directory.mkdir(parents=True, exist_ok=True)
        # Not by a second file, which after a kill would make the directory look like someone else's.
        (self.directory / MARKER).touch()
        if not (self.directory / MARKER).stat().st_size:
            update_file(self.directory / MARKER, _MARKER_TEXT)

    def outdate_pages_of_other_releases(self) -> None:
        marker = self.directory / MARKER
        if marker.is_file() and marker.read_text(errors="replace") != _MARKER_TEXT:
            for night in self.nights():
                self.outdate_pages(night)
            update_file(marker, _MARKER_TEXT)

    def nights(self) -> list[str]:
        """In the order in which they began, whatever the clock or --date said."""
        return sorted((path.parent.name for path in self.directory.glob("nights/*/night.json")), key=self._place_of)

    def _place_of(self, night: str) -> tuple[int, ...]:
        return numbers(self.night(night).sorts_as or night)

    def night(self, name: str) -> Night:
        return read_stored(self.night_directory(name) / "night.json", Night) or Night()

    def store_night(self, name: str, refs: dict[str, str], cells: dict[str, list[str]] | None = None) -> None:
        night, nights = self.night(name), self.nights()
        if nights and name not in nights and numbers(name) <= (last := self._place_of(nights[-1])):
            date, run = (*last, 1)[:2]
            night.sorts_as = f"{date}.{run + 1}"
        night.refs, night.cells = refs, cells or night.cells
        write_stored(self.night_directory(name) / "night.json", night)

    def night_directory(self, night: str) -> Path:
        return self.directory / "nights" / night

    def cell_directory(self, night: str, cell: str) -> Path:
        return self.directory.joinpath("nights", night, cell)

    def tests_directory(self, night: str, cell: str) -> Path:
        """For the JUnit files and the test hosts' logs."""
        return self.directory.joinpath("nights", night, cell, "tests")

    def notified_file(self, night: str) -> Path:
        return self.night_directory(night) / "told.json"

    def page_of(self, night: str) -> Path:
        return self.night_directory(night) / "index.html"

    def outdate_pages(self, night: str) -> None:
        """The next publication writes them anew."""
        if self.is_inside(self.night_directory(night)):
            remove(self.page_of(night))

    def relative(self, path: Path) -> str:
        return path.relative_to(self.directory).as_posix()

    def holds(self, name: str) -> bool:
        """Whether a path that a record names is still a file."""
        return os.path.isfile(os.path.join(self.directory, name)) and self.is_inside((self.directory / name).parent)

    def is_inside(self, directory: Path) -> bool:
        """A link, or a path in a record, must not lead us to write or delete outside the published directory."""
        return directory.resolve().is_relative_to(self.directory.resolve())

    def record(self, night: str, cell: str) -> Record | None:
        """None if it is absent or damaged."""
        return read_stored(self.directory.joinpath("nights", night, cell, "record.json"), Record)

    def cells_on(self, night: str) -> list[str]:
        """Those that have a record, sorted."""
        directory = self.night_directory(night)
        return sorted(cell for cell in _names_in(directory) if os.path.isfile(f"{directory}/{cell}/record.json"))

    def records_on(self, night: str) -> list[Record]:
        """Sorted by cell. It reads no other night's files."""
        return [record for cell in self.cells_on(night) if (record := self.record(night, cell))]

    def result(self, record: Record, host: str) -> Result | None:
        if host == BUILDER:
            return record.result
        return read_stored(self._file_of(record, host), Result)

    def results(self, record: Record) -> list[Result]:
        """The build server's first. No test host can have its name."""
        hosts = self.directory.joinpath("nights", record.night, record.cell, "hosts")
        names = sorted(name for name in _names_in(hosts) if name.endswith(".json") and name != f"{BUILDER}.json")
        return [record.result, *(result for name in names if (result := read_stored(hosts / name, Result)))]

    def summaries(self) -> list[Summary]:
        """Oldest first."""
        return self._summaries(record for night in self.nights() for record in self.records_on(night))

    def summaries_of(self, cell: str) -> list[Summary]:
        """Oldest first. It reads no other cell's files."""
        return self._summaries(self.record(night, cell) for night in self.nights())

    def _summaries(self, records: Iterable[Record | None]) -> list[Summary]:
        return [Summary.of(record, self.results(record)) for record in records if record]

    def add(self, record: Record, result: Result) -> None:
        """The build server's result goes with its record, and so marks the cell as done."""
        stored = msgspec.structs.replace(record, result=result) if result.host == BUILDER else result
        # Every page, report and message is made from these files.
        write_stored(self._file_of(record, result.host), redactor.document(msgspec.to_builtins(stored)))
        nights = self.nights()
        # A later night's regressions are derived from this result too.
        for night in nights[nights.index(record.night) :] if record.night in nights else ():
            self.outdate_pages(night)

    def _file_of(self, record: Record, host: str) -> Path:
        name = "record.json" if host == BUILDER else f"hosts/{slug(host)}.json"
        return self.cell_directory(record.night, record.cell) / name


def page_of_log(log: str) -> str:
    """Web servers offer a .log file for download, so each one has a page that shows it."""
    return f"{log}.html"


def _names_in(directory: Path) -> list[str]:
    try:
        return os.listdir(directory)
    except (FileNotFoundError, NotADirectoryError):
        return []
