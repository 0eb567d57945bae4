"""Publishing one cell on a server that has a year of nights. Run as a module, this is that one publication."""

import datetime
import sys
from pathlib import Path

import msgspec
from harness import ROOT, Tool

from benchmarks.figure import Figure
from benchmarks.streams import watched
from xpubuild.config.user_options import UserOptions
from xpubuild.files import MEGABYTE
from xpubuild.nightly.history import History, Night
from xpubuild.nightly.matrix import read_matrix
from xpubuild.nightly.night import Nightly
from xpubuild.nightly.recording import Recording
from xpubuild.nightly.results import BUILDER, Range, Record, Result
from xpubuild.templates import render_to
from xpubuild.testing.judging import SuiteResult, judge
from xpubuild.testing.junit import read_report
from xpubuild.vcs.commits import Commit

TESTS, CELLS, NIGHTS = 200_000, 60, 365
KNOWN_FAILURES, NEW_FAILURES = 3000, 500
TRACEBACK = "    self.assertEqual(actual, expected)\nAssertionError: Tensor-likes are not close!\n" * 20
GROUP = "third_party.torch-xpu-ops.test.xpu.test_ops_xpu.TestCommonXPU"


def name_of(number):
    return f"test_compare_cpu_nn_functional_{number}_xpu_float32"


def all_nights():
    first = datetime.date(2025, 1, 1)
    return [f"{first + datetime.timedelta(days):%Y%m%d}" for days in range(NIGHTS)]


def write_inputs(directory):
    known = [f"{GROUP}::{name_of(number)}" for number in range(KNOWN_FAILURES)]
    patterns = [f"*TestOther{number}*" for number in range(20)]
    (directory / "known.txt").write_text("\n".join(known + patterns))
    refs = [f"branch{number}" for number in range(CELLS)]
    suite = '[[suite]]\nname = "ops"\ncommand = "pytest"\nknown-failures = "known.txt"'
    (directory / "matrix.toml").write_text(f"ref = {refs}\n{suite}")
    with (directory / "written.xml").open("w") as report:
        report.write("<testsuites><testsuite>")
        for number in range(TESTS):
            failure = f"<failure>{TRACEBACK}</failure>" if number < KNOWN_FAILURES + NEW_FAILURES else ""
            report.write(f'<testcase classname="{GROUP}" name="{name_of(number)}" time="0.01">{failure}</testcase>')
        report.write("</testsuite></testsuites>")
    return refs


def store(path, value):
    """Without waiting for the disk, as the product does."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(msgspec.json.encode(value))


def failed_result(cell):
    """With failures of its own, so that the page cannot fold the cells into one."""
    tests = [f"{GROUP}::{name_of(f'{cell}_{number}')}" for number in range(NEW_FAILURES)]
    commit = Commit(repo="pytorch", commit="a" * 40, author="An author", subject="A subject of usual length " * 3)
    suite = SuiteResult(name="ops", host=BUILDER, passed=TESTS, new_failures=tests, new_failure_count=len(tests))
    suite.messages = dict.fromkeys(tests[:50], TRACEBACK)
    ranges = [Range(repo=repo, good="a" * 40, bad="b" * 40, count=50, commits=[commit] * 50) for repo in "ab"]
    return Result(host=BUILDER, suites=[suite], ranges=ranges)


def fill_history(history, cells):
    """Every fifth record has failed, and so has every cell in the last night. The last cell is yet to come."""
    *past, tonight = all_nights()
    for place, night in enumerate(past):
        store(history.night_directory(night) / "night.json", Night())
        # Each night wrote its own pages.
        history.page_of(night).touch()
        for number, cell in enumerate(cells):
            record = Record(night=night, cell=cell, axes={"ref": cell}, commit=night * 5)
            record.seconds, record.hit_rate, record.wheel_bytes = 3000 + number, 0.9, 300 * MEGABYTE
            record.wheels = [f"index/{cell}/torch/torch-2.9.0.dev{night}+xpu-cp312-cp312-linux_x86_64.whl"]
            record.result.log = f"nights/{night}/{cell}/build.log"
            if (place + number) % 5 == 0:
                record.wheels, record.result = [], failed_result(cell)
            store(history.cell_directory(night, cell) / "record.json", record)
    store(history.night_directory(tonight) / "night.json", Night())
    for cell in cells[:-1]:
        directory = history.cell_directory(tonight, cell)
        store(directory / "record.json", Record(night=tonight, cell=cell, result=failed_result(cell)))


def publish_the_last_cell(directory):
    """All that happens between the end of its suite's command and the new pages."""
    matrix = read_matrix(directory / "matrix.toml", UserOptions(workdir=str(directory / "work")))
    history, cell, tonight = History(matrix.publish), matrix.cells[-1], all_nights()[-1]
    report = read_report(directory / "written.xml")
    result = judge(cell.options.options.suite["ops"], BUILDER, report, 1)
    result.report = str(directory / "junit.xml")
    render_to(Path(result.report), "suite.xml", result=result, report=report, new=set(result.new_failures))
    recording = Recording(history, cell, tonight, BUILDER)
    recording.add_suite(result)
    record = Record(night=tonight, cell=cell.name, axes=cell.axes)
    recording.finish(record, bisects=False)
    outcomes = Nightly(matrix, "", "", print).run("reports")
    assert [suite.new_failure_count for outcome in outcomes for suite in outcome.suites] == [NEW_FAILURES] * CELLS


def measure(directory):
    history = History(directory / "public")
    history.claim()
    fill_history(history, write_inputs(directory))
    program = (sys.executable, "-m", "benchmarks.nightly")
    publisher = Tool(directory, directory / "cache", env={"PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}"}, program=program)
    seconds, _, peak = watched(publisher, directory)
    case = f"Publishing a cell of {TESTS} tests, among {CELLS} cells and {NIGHTS} nights"
    yield Figure(f"{case}: seconds", seconds, at_most=30)
    yield Figure(f"{case}: peak memory, MB", peak, at_most=500)
    yield Figure(f"{case}: the first page, MB", (history.directory / "index.html").stat().st_size / MEGABYTE, at_most=1)


if __name__ == "__main__":
    publish_the_last_cell(Path(sys.argv[1]))
