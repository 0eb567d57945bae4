"""Puts one machine's results for one cell into the history. The build server and the test hosts do it alike."""

import sys
from collections.abc import Iterator
from pathlib import Path

from xpubuild.files import MEGABYTE, slug, tail_of, write_atomically
from xpubuild.host import driver_versions
from xpubuild.host.facts import host_facts
from xpubuild.nightly.blame import question_about
from xpubuild.nightly.history import History, Record
from xpubuild.nightly.indexes import copy_atomically
from xpubuild.nightly.matrix import Cell
from xpubuild.nightly.regressions import Comparison, Earlier
from xpubuild.nightly.results import Run
from xpubuild.redact import redactor
from xpubuild.spec.arch import gpu_by_id
from xpubuild.spec.recipes import numbers
from xpubuild.spec.suites import Suite
from xpubuild.suites.judging import SuiteResult, command_digest
from xpubuild.suites.junit import read_report

LOG_LIMIT = 5 * MEGABYTE
_LOG_END_BYTES = 4000


class Recording:
    def __init__(self, history: History, cell: Cell, night: str, host: str) -> None:
        self.history, self.cell, self.night = history, cell, night
        self.run = Run(host=host, gpu=_gpus(), driver=_driver(), ran_on="nothing")
        self._records = [record for record in history.records_of(cell.name) if numbers(record.night) < numbers(night)]
        self._comparison = Comparison(night, self._earlier)

    def suites(self) -> dict[str, Suite]:
        """Those that this machine runs, each held to the number of tests that it last had here."""
        suites = {}
        for name, suite in self.cell.suites_on(self.run.host).items():
            expected = suite.expected_tests or self._comparison.expected_tests(name, command_digest(suite))
            suites[name] = suite.changed(expected_tests=expected)
        return suites

    def add_suite(self, result: SuiteResult) -> None:
        result.host = self.run.host
        passed: set[str] = set()
        if result.report:
            passed = read_report(Path(result.report)).passed
            published = self.tests_folder / f"{slug(result.name)}.xml"
            copy_atomically(Path(result.report), published)
            result.report = self.history.relative(published)
        self._comparison.add_suite(self.run, result, passed)

    @property
    def tests_folder(self) -> Path:
        return self.history.tests_folder(self.night, self.cell.name) / slug(self.run.host)

    def keep_log(self, logs: list[Path], published: Path) -> None:
        text = "\n".join(tail_of(log, LOG_LIMIT) for log in logs if log.is_file())
        write_atomically(published, redactor.text(text))
        self.run.log = self.history.relative(published)
        self.run.log_end = tail_of(published, _LOG_END_BYTES)

    def finish(self, record: Record, bisects: bool) -> None:
        """Once the run has its error, if any, and all its suites."""
        run = self.run
        self._comparison.add_stage(run)
        self._comparison.keep_unseen(run, self.cell.suites_on(run.host))
        for trouble in run.troubles:
            question = None
            # An older one keeps the command of its first night, whose range is the shortest.
            if not trouble.bisect and not trouble.unseen:
                question = question_about(trouble, run, self.cell, record.pair, record.package)
            if question:
                trouble.bisect = question.command()
            trouble.awaits_bisect = bisects and trouble.since == self.night and trouble.good is not None
        run.is_complete = True
        self.history.add_run(record, run)

    def _earlier(self) -> Iterator[Earlier]:
        for record in reversed(self._records):
            run = self.history.run(record, self.run.host)
            if run and run.is_complete:
                yield Earlier(run, record.pair)


def _gpus() -> str:
    known = {device_id: gpu_by_id(device_id) for device_id in host_facts().gpu_ids()}
    return ", ".join(gpu.family if gpu else f"Intel device {device_id}" for device_id, gpu in known.items())


def _driver() -> str:
    if sys.platform == "win32":
        return ", ".join(driver_versions.of_windows())
    return driver_versions.of_libraries().get(driver_versions.DRIVER_LIBRARY, "")
