"""Nightly histories that earlier releases published. What they stored is what is now derived."""

import json
import shutil
from pathlib import Path

import msgspec
import pytest
from nightly_support import Page, follow_links, webhook
from stored_support import assert_holds, assert_is_whole

from xpubuild.config.user_options import UserOptions
from xpubuild.nightly.history import History
from xpubuild.nightly.matrix import Cell, read_matrix
from xpubuild.nightly.night import Nightly
from xpubuild.nightly.night_result import whole_night
from xpubuild.nightly.notify import Notifier
from xpubuild.nightly.outcome import Outcomes
from xpubuild.nightly.reports import write_reports
from xpubuild.workdir import ownership

STORED = Path(__file__).parents[1] / "stored"
WITH_HOSTS = ["format-1-suites", "format-1-4185d9b"]
ALL = ["format-1", *WITH_HOSTS]


def copy_of(name, directory):
    return History(shutil.copytree(STORED / name, directory / name) / "public")


def matrix_of(history):
    return read_matrix(
        history.directory.parent / "matrix.toml", UserOptions(workdir=str(history.directory.parent / "server"))
    )


def outcomes_in(history):
    outcomes = Outcomes(history)
    return [outcome for night in outcomes.nights for outcome in outcomes.on(night)]


def as_json(value):
    return json.loads(msgspec.json.encode(value))


@pytest.mark.parametrize("name", ALL)
def test_every_stored_value_is_in_the_json(name):
    history = History(STORED / name / "public")
    outcomes = outcomes_in(history)
    assert len(outcomes) == len(list(history.directory.glob("nights/*/*/record.json"))) >= 6
    for outcome in outcomes:
        directory, cell = history.cell_directory(*outcome.key), as_json(outcome)
        record = json.loads((directory / "record.json").read_text())
        if outcome.error.startswith("On lab-1"):
            record |= {"state": "failed", "stage": "verify", "wheels": [], "download": record["wheels"][0]}
            del record["error"]
        if len(outcome.hosts) > 1:
            del record["bisect"]  # A test host's newer failure goes first.
        assert_holds(cell, record)
        hosts = {host["host"]: host for host in cell["hosts"]}
        for file in directory.glob("hosts/*.json"):
            whole = {"suites": as_json(outcome.suites_on(file.stem)), "ranges": cell["ranges"] * (file.stem == "build")}
            assert_is_whole(hosts[file.stem] | whole, file)


@pytest.mark.parametrize("name", ["format-1-4185d9b", "format-2"])
def test_the_json_of_a_night_is_as_the_release_printed_it(name):
    result = whole_night(Outcomes(History(STORED / name / "public")), "20260105")
    assert_is_whole(result, STORED / name / "nightly-20260105.json")


@pytest.mark.parametrize(
    ("name", "night", "heading", "text"),
    [
        ("format-1", "20260103", "New in this night", "Harmless"),
        ("format-1-suites", "20260106", "New in this night", "fails on lab-1"),
        ("format-1-4185d9b", "20260105", "Still failing", "Break a test"),
        ("format-2", "20260105", "Still failing", "Break a test"),
    ],
)
def test_the_pages(name, night, heading, text, tmp_path):
    history = copy_of(name, tmp_path)
    cells = [Cell(record.cell, record.axes, UserOptions(), 1) for record in history.records_on(night)]
    write_reports(history, cells, history.summaries(), night)
    assert text in Page(history.directory / "index.html").sections[heading]
    assert {f"nights/{night}/index.html" for night in history.nights()} <= follow_links(history.directory)


def test_a_night_that_did_not_record_its_hosts_misses_those_of_the_matrix(tmp_path):
    history = copy_of("format-1-4185d9b", tmp_path)
    write_reports(history, matrix_of(history).cells, history.summaries(), "20260107")
    assert "The host lab-1 has not reported" in Page(history.page_of("20260104")).text
    assert "has not reported" not in Page(history.page_of("20260105")).text


@pytest.mark.parametrize("name", ALL)
@pytest.mark.parametrize("every", [2, 3])
def test_files_of_both_formats_share_a_history(name, every, tmp_path):
    history = copy_of(name, tmp_path)
    before = outcomes_in(history)
    records = [record for night in history.nights() for record in history.records_on(night)]
    files = [(record, result) for record in records for result in history.results(record)]
    for record, result in files[::every]:
        history.add(record, result)
    assert {json.loads(file.read_text())["format"] for file in history.directory.glob("nights/*/*/record.json")} == {
        1,
        2,
    }
    assert outcomes_in(history) == before


@pytest.mark.parametrize("name", [*WITH_HOSTS, "format-2"])
def test_news_that_was_sent_is_not_sent_again(name, tmp_path):
    history = copy_of(name, tmp_path)
    with webhook() as (address, messages):
        Notifier(matrix_of(history), [address], print).notify("20260106", only_if_whole=False)
        history.store_night("20260107", {})
        Notifier(matrix_of(history), [address], print).notify("20260107", only_if_whole=False)
        assert messages == []
        history.notified_file("20260106").unlink()
        Notifier(matrix_of(history), [address], print).notify("20260106", only_if_whole=False)
        assert len(messages) == 1


@pytest.mark.parametrize("name", ["format-1-4185d9b", "format-2"])
def test_an_unfinished_night_goes_on(name, tmp_path):
    history = copy_of(name, tmp_path)
    # Without the note of the unfinished night, a night that has a result would count as over.
    record = msgspec.structs.replace(history.record("20260106", "main"), night="20260107")
    history.add(record, record.result)
    nightly = Nightly(matrix_of(history), "", "20260107", print)
    nightly.addresses = []
    ownership.claim(tmp_path / "claimed")
    shutil.copytree(tmp_path / "claimed", nightly.top, dirs_exist_ok=True)
    assert [outcome.night for outcome in nightly.run()] == ["20260107"]
