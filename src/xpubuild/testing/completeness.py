"""Finds what a suite's report leaves out. A runner that stops early still writes a whole file, and exits with 1."""

import mmap
import re
from pathlib import Path

from xpubuild.testing.junit import Report
from xpubuild.wording import counted, some_of

# Our own shell says so of a program that the command started, as in a loop over files.
_KILLED = re.compile(rb"(?m)^bash: line \d+: +\d+ (Segmentation fault|Killed|Aborted|Bus error|Illegal instruction)")
_CTEST_COUNT = re.compile(rb"(?m)^ *\d+/(\d+) Test +#")
_PYTEST_STOP = re.compile(rb"(?m)^!+ .*(stopping after \d+ failures|Interrupted: ).* !+\r?$")
_GTEST_FIXTURE = re.compile(rb"\[  FAILED  \] (?:\x1b\[m)?(\S+): SetUpTestSuite or TearDownTestSuite")


def gap_in(report: Report, pytest_runs: Path, log: Path, start: int) -> str:
    """Goes on from "The suite NAME". Failures that only the log shows, from `start` on, join the report."""
    with log.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as printed:
        if report.is_gtests:
            for name in _GTEST_FIXTURE.findall(printed, start):
                report.failed[f"{name.decode(errors='replace')}::SetUpTestSuite"] = "It or TearDownTestSuite failed."
        # A runner that reports a crash as a test's failure has no shell of ours in between.
        killed = _KILLED.search(printed, start)
        if killed:
            return f"did not run to its end: a program that it started ended with `{killed[1].decode()}`"
        announced = max(map(int, _CTEST_COUNT.findall(printed, start)), default=0)
        if announced > report.total:
            return f"stopped early: CTest has {counted(announced, 'test')}, and the report {report.total}"
        if any(pytest_runs.iterdir()):
            return _gap_by_plugin(report, pytest_runs)
        # A pytest from outside the venv has no plugin of ours.
        return "stopped early, as pytest says" if _PYTEST_STOP.search(printed, start) else ""


def _gap_by_plugin(report: Report, runs: Path) -> str:
    collected: set[str] = set()
    for file in runs.glob("*.tests"):
        collected.update(file.read_text(encoding="utf-8").split("\0")[:-1])
    # By number, since a runner may rename its tests in the report.
    if len(collected) > report.total:
        missing = collected - report.passed - report.skipped - report.failed.keys()
        return f"has no result for {counted(len(missing), 'test')} that pytest collected: {some_of(missing)}"
    for began in runs.glob("*.began"):
        if not (began.with_suffix(".ended").exists() or began.with_suffix(".tests").exists()):
            return "did not run to its end: a pytest crashed while it collected its tests"
    return ""
