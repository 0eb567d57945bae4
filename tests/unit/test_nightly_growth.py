"""Publishing runs after every cell, so its work must grow only in step with cells and nights."""

import os
import sys
from unittest import mock

import pytest

from xpubuild.config.user_options import UserOptions
from xpubuild.nightly.history import History
from xpubuild.nightly.indexes import add_wheel
from xpubuild.nightly.matrix import Cell
from xpubuild.nightly.reports import write_reports
from xpubuild.nightly.results import Record, Result
from xpubuild.nightly.retention import apply_retention

FILE_SYSTEM_CALLS = {os.stat, os.lstat, os.scandir, os.listdir, os.readlink, os.unlink, os.replace, open}
WHEEL_BYTES = 10


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


def night_name(number):
    return f"202601{number + 1:02}"


def filled_history(directory, cells, nights, error=""):
    """Every cell left a wheel and a log in every night."""
    history = History(directory / "public")
    history.claim()
    for night in map(night_name, range(nights)):
        history.store_night(night, {})
        wheel = directory / f"x-{night}-py3-none-any.whl"
        wheel.write_bytes(b"0" * WHEEL_BYTES)
        for number in range(cells):
            cell = f"cell{number}"
            log = f"nights/{night}/{cell}/build.log"
            wheels = [add_wheel(history, cell, wheel)]
            record = Record(night=night, cell=cell, axes={"ref": cell}, wheels=wheels)
            history.add(record, Result(host="build", log=log, error=error))
            (history.directory / log).touch()
    return history


def file_system_calls(function, *arguments):
    """Counts with the profiler, which also sees the calls of modules that took their own reference to `os.stat`."""
    calls = []

    def note(frame, event, called):
        if event == "c_call" and called in FILE_SYSTEM_CALLS:
            calls.append(called)

    previous = sys.getprofile()
    sys.setprofile(note)
    try:
        function(*arguments)
    finally:
        sys.setprofile(previous)
    assert calls
    return len(calls)


def calls_to_publish(directory, cells, nights, keep_bytes):
    history = filled_history(directory, cells, nights)
    records = history.summaries()
    matrix = [Cell(f"cell{number}", {}, UserOptions(), 1) for number in range(cells)]
    retention = file_system_calls(apply_retention, history, records, 14, keep_bytes)
    reports = file_system_calls(write_reports, history, matrix, records, history.nights()[-1])
    return retention, reports


@pytest.mark.parametrize("keep_bytes", [float("inf"), 1])
@pytest.mark.parametrize(("cells", "nights"), [(12, 4), (3, 16)], ids=["cells", "nights"])
def test_four_times_the_records_take_about_four_times_the_calls(tmp_path, cells, nights, keep_bytes):
    small = calls_to_publish(tmp_path / "small", 3, 4, keep_bytes)
    large = calls_to_publish(tmp_path / "large", cells, nights, keep_bytes)
    for few, many in zip(small, large, strict=True):
        assert many < 5 * few


def test_a_failure_that_lasts_is_not_traced_back_anew_for_each_page(tmp_path):
    calls = []
    for nights in (6, 24):
        history = filled_history(tmp_path / str(nights), 1, nights, error="It failed.")
        summaries = history.summaries()
        with mock.patch.object(history, "record", wraps=history.record) as read:
            write_reports(history, [Cell("cell0", {}, UserOptions(), 1)], summaries, summaries[-1].night)
        calls.append(read.call_count)
    assert calls[1] < 5 * calls[0]


def test_a_wheel_that_two_records_share_counts_once_and_stays_while_one_needs_it(tmp_path):
    history = filled_history(tmp_path, cells=1, nights=4)
    records = history.summaries()
    records[2].wheels += records[0].wheels
    apply_retention(history, records, 14, 3 * WHEEL_BYTES)
    left = sorted(wheel.name.split("-")[1] for wheel in history.directory.glob("index/*/*/*.whl"))
    assert left == [night_name(0), night_name(2), night_name(3)]


def test_the_summaries_of_one_cell_or_night(tmp_path):
    history = filled_history(tmp_path, cells=3, nights=3)
    (history.cell_directory(night_name(0), "cell1") / "record.json").write_text("{")
    records = history.summaries()
    assert history.summaries_of("cell1") == [record for record in records if record.cell == "cell1"]
    assert [record.night for record in history.summaries_of("cell1")] == [night_name(1), night_name(2)]
    assert [record.key for record in history.records_on(night_name(2))] == [record.key for record in records[-3:]]
    assert history.summaries_of("absent") == history.records_on("20250101") == []


def test_reading_one_cell_or_night_costs_nothing_for_the_others(tmp_path):
    small = filled_history(tmp_path / "small", cells=2, nights=2)
    more_cells = filled_history(tmp_path / "cells", cells=8, nights=2)
    more_nights = filled_history(tmp_path / "nights", cells=2, nights=8)
    assert file_system_calls(more_cells.summaries_of, "cell0") == file_system_calls(small.summaries_of, "cell0")
    night = night_name(0)
    assert file_system_calls(more_nights.records_on, night) == file_system_calls(small.records_on, night)
