"""Runs one suite: installs what it requires, starts its command, and reads its report."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from xpubuild.config.layout import Layout, site_packages
from xpubuild.config.suites import Suite
from xpubuild.engine.stage import Attempt, run_step
from xpubuild.errors import XpubuildError
from xpubuild.files import PRIVATE, remove, replacing, slug, update_file, write_atomically
from xpubuild.redact import redactor
from xpubuild.system.process import TimedOut
from xpubuild.templates import TEMPLATES, render_to
from xpubuild.testing import ids
from xpubuild.testing.completeness import gap_in
from xpubuild.testing.judging import SuiteResult, ending, judge, unfinished
from xpubuild.testing.junit import Report, read_report
from xpubuild.testing.shell import Shell
from xpubuild.wording import duration, some_of

_PLUGIN = "xpubuild_pytest"


class NotStarted(XpubuildError):
    """That is the machine's or the network's doing, and says nothing of the wheel."""


@dataclass
class SuiteRun:
    suite: Suite
    shell: Shell
    host: str
    only: Sequence[str] = ()  # the ids of the tests to run, if not all

    def __post_init__(self) -> None:
        self.build = self.shell.runner.build
        self.directory = self.build.layout.verify / "suites" / slug(self.suite.name)
        self.report = Report()
        self.has_report = False
        self.exit_code, self.gap = 0, ""
        self.not_started: NotStarted | None = None

    def run(self, attempt: Attempt) -> SuiteResult:
        """Whatever goes wrong with the suite is in the result, so that the next one still runs."""
        remove(self.directory)
        self.directory.mkdir(parents=True)
        started = time.monotonic()
        try:
            self._install_requirements(attempt)
            start = attempt.log_position()
            self._run_command(attempt)
            self.gap = gap_in(self.report, self.directory / "pytest", attempt.log_path, start)
            result = judge(self.suite, self.host, self.report, self.exit_code, self.gap)
            result.report = str(self._write_clean_report(result))
        except XpubuildError as error:
            self.not_started = error if isinstance(error, NotStarted) else None
            result = unfinished(self.suite, self.host, error.message)
        result.seconds = round(time.monotonic() - started, 1)
        _tell(result, attempt)
        return result

    def _install_requirements(self, attempt: Attempt) -> None:
        if not self.suite.requirements:
            return
        requirements, constraints = self.directory / "requirements.txt", self.directory / "constraints.txt"
        write_atomically(requirements, "\n".join(requirement_lines(self.suite, self.build.layout)), PRIVATE)
        # Without it, a package that wants another torch would have pip replace the one under test.
        write_atomically(constraints, f"{self.build.release.package}=={self.build.version}\n")
        pip = self.shell.runner.pip(self.shell.venv, "install", "--no-compile", "-r", requirements, "-c", constraints)
        try:
            run_step(pip, attempt)
        except XpubuildError as error:
            raise NotStarted("did not start, because pip could not install its requirements") from error

    def _run_command(self, attempt: Attempt) -> None:
        written = self.directory / "written.xml"
        variables = {"XPUBUILD_JUNIT": str(written), **self._plugin(), **self._selection()}
        attempt.write(f"$ {self.suite.command}")
        started = time.monotonic()
        try:
            self.exit_code = self.shell.run(
                self.suite.command, attempt.log, variables=variables, seconds=self.suite.timeout
            )
        except TimedOut:
            raise XpubuildError(
                f"was stopped at its time limit, after {duration(time.monotonic() - started)}"
            ) from None
        try:
            self.report = read_report(written)
        except XpubuildError as error:
            raise XpubuildError(f"{ending(self.exit_code)}, and {error.message}") from error
        self.has_report = True

    def _selection(self) -> dict[str, str]:
        """Any runner can read the list, and pytest is made to."""
        if not self.only:
            return {}
        listing = self.directory / "tests.txt"
        write_atomically(listing, "".join(f"{test}\n" for test in self.only))
        return {"XPUBUILD_TESTS": str(listing)}

    def _plugin(self) -> dict[str, str]:
        """As an installed package: a variable would break a pytest from elsewhere, and the command may set it anew."""
        for packages in site_packages(self.shell.venv):
            files = {
                f"{_PLUGIN}.py": (TEMPLATES / "checks" / f"{_PLUGIN}.py").read_text(encoding="utf-8"),
                "xpubuild_ids.py": Path(ids.__file__).read_text(encoding="utf-8"),
                f"{_PLUGIN}-1.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {_PLUGIN}\nVersion: 1\n",
                f"{_PLUGIN}-1.dist-info/entry_points.txt": f"[pytest11]\n{_PLUGIN} = {_PLUGIN}\n",
            }
            for name, text in files.items():
                update_file(packages / name, text)
        (self.directory / "pytest").mkdir()
        return {"_XPUBUILD_PYTEST_RUNS": str(self.directory / "pytest")}

    def _write_clean_report(self, result: SuiteResult) -> Path:
        """One file with each test once, in which known failures are not red, and which is fit to be published."""
        path = self.directory / "junit.xml"
        # The messages lost their secrets when they were read, but a test's parameters may hold one too.
        hidden = redactor.name
        report = Report(
            set(map(hidden, self.report.passed)),
            set(map(hidden, self.report.skipped)),
            {hidden(test): message for test, message in self.report.failed.items()},
        )
        with replacing(path) as partial:
            render_to(partial, "suite.xml", result=result, report=report, new=set(map(hidden, result.new_failures)))
        return path


def requirement_lines(suite: Suite, layout: Layout) -> list[str]:
    return [line.replace("$XPUBUILD_SOURCE_DIR", layout.source.as_posix()) for line in suite.requirements]


def _tell(result: SuiteResult, attempt: Attempt) -> None:
    for test, message in result.messages.items():
        attempt.write(f"\nNew failure: {test}\n{message}\n")
    if result.report:
        attempt.note(f"Suite {result.name}: {result.counts}.")
    if result.newly_passing:
        attempt.note(f"These known failures pass again: {some_of(result.newly_passing)}.")
