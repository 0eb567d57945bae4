"""Tests a published wheel on a machine that did not build it."""

import os
import time
from dataclasses import dataclass
from pathlib import Path

from xpubuild.config.layout import Layout
from xpubuild.config.recipes import is_recipe_file
from xpubuild.config.suites import Suite, by_name
from xpubuild.config.user_options import UserOptions
from xpubuild.engine.checkpoints import Checkpoints
from xpubuild.engine.events import Listener
from xpubuild.errors import HostNotReady
from xpubuild.files import remove
from xpubuild.nightly.history import History
from xpubuild.nightly.matrix import Cell
from xpubuild.nightly.recording import Recording
from xpubuild.nightly.results import Record, Result
from xpubuild.pipeline.stages.verify import Verify
from xpubuild.pipeline.verify_wheel import ForeignWheel
from xpubuild.system.archive import unpack

_NO_RUNTIME = (
    "Set portable or pip-runtime in the matrix; or let this host install a toolchain that needs no root, "
    'with yes = true and toolchain = "installer" or "conda".'
)


def awaits_test(history: History, cell: Cell, record: Record, host: str) -> bool:
    """A cell without suites is still tried by `verify`'s own checks."""
    is_for_this_host = cell.suites_on(host) or not cell.options.options.suite
    is_for_this_system = ("-win_" in Path(record.wheel).name) == (os.name == "nt")
    if not (is_for_this_host and is_for_this_system and history.holds(record.wheel)):
        return False
    result = history.result(record, host)
    return result is None or not result.is_complete


@dataclass
class HostTest:
    """It claims nothing in the published directory, so a host that dies blocks no one."""

    cell: Cell
    record: Record
    history: History
    host: str
    workdir: Path
    listener: Listener

    def __post_init__(self) -> None:
        self.recording = Recording(self.history, self.cell, self.record.night, self.host)
        self.recording.result.is_complete = False
        self.deadline = time.monotonic() + self.cell.timeout
        self.logs: list[Path] = []

    def run(self, bisects: bool) -> Result:
        recording = self.recording
        self._resume()
        self._unpack_sources()
        waiting = [suite for name, suite in recording.suites().items() if recording.result.suite(name) is None]
        # One suite at a time, so that a kill loses only the one that was running. The commands go with the last.
        for suite in waiting[:-1]:
            if not self._verify([suite], commands=()):
                break
            self.history.add(self.record, recording.result)
        else:
            self._verify(waiting[-1:], self.cell.options.options.test)
        recording.finish(self.record, bisects)
        remove(self.workdir)
        return recording.result

    def _resume(self) -> None:
        begun = self.history.result(self.record, self.host)
        if begun is None:
            return
        self.recording.result = begun
        self.logs.append(self.history.directory / begun.log)

    def _unpack_sources(self) -> None:
        remove(self.workdir)
        self.workdir.mkdir()
        if self.history.holds(self.record.sources):
            unpack(self.history.directory / self.record.sources, Layout(self.workdir, Path()).source)

    def _verify(self, suites: list[Suite], commands: tuple[str, ...]) -> bool:
        """Whether all but the suites passed."""
        result = self.recording.result
        options = self._options().changed(suite=by_name(suites), test=commands)
        wheel = ForeignWheel(self.history.directory / self.record.wheel, options, self.listener)
        try:
            wheel.install_runtime()
        except HostNotReady as error:
            raise HostNotReady(error.message, _NO_RUNTIME) from error
        verdict = wheel.verify(host=self.host, deadline=self.deadline)
        result.gpu, result.ran_on = verdict.gpu or result.gpu, verdict.ran_on
        for suite in verdict.suites:
            self.recording.add_suite(suite)
        if verdict.error and verdict.rejected_by != "suite":
            result.stage, result.error = Verify.name, verdict.error
            result.rejected_by_test = verdict.rejected_by == "test"
        self._keep_log()
        return not result.error

    def _options(self) -> UserOptions:
        """The wheel names its Python. The build server has looked for its AOT images, for which one needs ocloc."""
        options = self.cell.options.without("python", "arch").changed(workdir=str(self.workdir))
        if is_recipe_file(options.options.distro):
            return options
        return options.without("distro")

    def _keep_log(self) -> None:
        published = self.recording.tests_directory / "test.log"
        checkpoint = Checkpoints(self.workdir).read(Verify.name)
        if checkpoint:
            self.logs.append(self.workdir / checkpoint.log)
        self.recording.keep_log(self.logs, published)
        self.logs = [published]
