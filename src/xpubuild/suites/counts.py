"""How many tests each suite last had in a workdir, so that a drop shows."""

from xpubuild.buildenv.build import Build
from xpubuild.files import short_digest
from xpubuild.spec.suites import Suite
from xpubuild.store import Stored, read_stored, write_stored
from xpubuild.suites.judging import command_digest


class _Stored(Stored, kw_only=True):
    KIND = "suite counts"
    counts: dict[str, int] = {}


class Counts:
    def __init__(self, build: Build) -> None:
        self._build = build
        self._file = build.layout.state / "suites.json"

    def expecting(self, suite: Suite) -> Suite:
        """With the number of its last run, unless it states one."""
        return suite.changed(expected_tests=suite.expected_tests or self._read().counts.get(self._key(suite), 0))

    def remember(self, suite: Suite, count: int) -> None:
        stored = self._read()
        stored.counts[self._key(suite)] = count
        write_stored(self._file, stored)

    def _key(self, suite: Suite) -> str:
        build = self._build
        return short_digest(suite.name, command_digest(suite), build.release.version, build.options.device)

    def _read(self) -> _Stored:
        return read_stored(self._file, _Stored) or _Stored()
