"""Puts one machine's result for one cell into the history. The build server and the test hosts do it alike."""

import posixpath
import sys
from pathlib import Path

from xpubuild.config.suites import Suite
from xpubuild.files import MEGABYTE, copy_atomically, slug, tail_of, write_atomically
from xpubuild.nightly.bisect_command import command_for
from xpubuild.nightly.history import History
from xpubuild.nightly.indexes import last_verdicts
from xpubuild.nightly.matrix import Cell
from xpubuild.nightly.outcome import Outcomes
from xpubuild.nightly.regressions import MOST_TESTS_LISTED
from xpubuild.nightly.results import BUILDER, BisectResult, Record, Result
from xpubuild.provision import driver_versions
from xpubuild.redact import redactor
from xpubuild.resolve.gpu_names import gpu_by_id
from xpubuild.system.facts import host_facts
from xpubuild.testing.judging import SuiteResult, command_digest
from xpubuild.testing.junit import read_report

LOG_LIMIT = 5 * MEGABYTE
_LOG_END_BYTES = 4000


class Recording:
    def __init__(self, history: History, cell: Cell, night: str, host: str) -> None:
        self.history, self.cell, self.night = history, cell, night
        self.result = Result(host=host, gpu=_gpus(), driver=_driver(), ran_on="nothing")
        self._tracker = Outcomes(history).tracker_before(night, cell.name, host)

    def suites(self) -> dict[str, Suite]:
        """Those that this machine runs, each held to the number of tests that it last had here."""
        suites = {}
        for name, suite in self.cell.suites_on(self.result.host).items():
            expected = suite.expected_tests or self._tracker.expected_tests(name, command_digest(suite))
            suites[name] = suite.changed(expected_tests=expected)
        return suites

    def add_suite(self, suite: SuiteResult) -> None:
        """Shortens its lists, and notes the failing tests that passed, for its JUnit file does not stay."""
        suite.host = self.result.host
        fixed: set[str] = set()
        if suite.report:
            fixed = self._tracker.failing_tests(suite.name) & read_report(Path(suite.report)).passed
            published = self.tests_directory / f"{slug(suite.name)}.xml"
            copy_atomically(Path(suite.report), published)
            suite.report = self.history.relative(published)
        suite.newly_passing = sorted(fixed.union(suite.newly_passing[:MOST_TESTS_LISTED]))
        del suite.new_failures[MOST_TESTS_LISTED:]
        self.result.suites.append(suite)

    @property
    def tests_directory(self) -> Path:
        return self.history.tests_directory(self.night, self.cell.name) / slug(self.result.host)

    def keep_log(self, logs: list[Path], published: Path) -> None:
        text = "\n".join(tail_of(log, LOG_LIMIT) for log in logs if log.is_file())
        write_atomically(published, redactor.text(text))
        self.result.log = self.history.relative(published)
        self.result.log_end = tail_of(published, _LOG_END_BYTES)

    def finish(self, record: Record, bisects: bool) -> None:
        """Stores the result, once it has its error, if any, and all its suites."""
        result = self.result
        result.is_complete = True
        for regression in self._tracker.compare(self.night, result).regressions:
            if regression.since == self.night and regression.good:
                command = command_for(regression, result, self.cell, record.pair, record.package)
                line = command.line() if command else ""
                result.bisections[regression.subject] = BisectResult(command=line, is_pending=bisects)
        if result.host == BUILDER and record.wheels:
            record.awaited = sorted((self.cell.named_hosts | self._hosts_that_rejected(record)) - {BUILDER})
        self.history.add(record, result)

    def _hosts_that_rejected(self, record: Record) -> set[str]:
        if not record.is_unchanged:
            return set()
        verdicts = last_verdicts(self.history.summaries_of(record.cell))[record.cell, posixpath.basename(record.wheel)]
        return {host for host, has_passed in verdicts.items() if not has_passed}


def _gpus() -> str:
    known = {device_id: gpu_by_id(device_id) for device_id in host_facts().gpu_ids()}
    return ", ".join(gpu.family if gpu else f"Intel device {device_id}" for device_id, gpu in known.items())


def _driver() -> str:
    if sys.platform == "win32":
        return ", ".join(driver_versions.of_windows())
    return driver_versions.of_libraries().get(driver_versions.DRIVER_LIBRARY, "")
