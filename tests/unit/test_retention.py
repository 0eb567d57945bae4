"""Which of the nights' wheels are deleted."""

import os

from harness import script

from xpubuild.nightly.history import History
from xpubuild.nightly.indexes import add_wheel
from xpubuild.nightly.results import Record, Summary
from xpubuild.nightly.retention import apply_retention


def test_retention_by_size_spares_the_last_and_follows_no_link(tmp_path):
    history, records = History(tmp_path / "public"), []
    for day in range(1, 5):
        wheel = tmp_path / f"x-{day}-py3-none-any.whl"
        wheel.write_bytes(b"0" * 100)
        record = Record(night=f"2026010{day}", cell="a", wheels=[add_wheel(history, "i", wheel)])
        records.append(Summary.of(record, [record.result]))
    (history.directory / "out").symlink_to(tmp_path)
    dead, live = (script(history.directory / f"index/i/x/.x.whl.{number}-1.partial", "half") for number in (1, 2))
    os.utime(dead, (0, 0))
    records[0].wheels.append("out/x-1-py3-none-any.whl")
    for limit, left in ((250, ["3", "4"]), (1, ["4"])):
        apply_retention(history, records, 10, limit)
        assert sorted(wheel.name[2] for wheel in history.directory.glob("index/i/x/*.whl")) == left
    assert (tmp_path / "x-1-py3-none-any.whl").exists() and live.exists() and not dead.exists()
    assert (history.directory / "index/i/x/index.html").read_text().count("<a ") == 1


def test_a_wheel_whose_cell_stored_no_record_is_in_no_index(tmp_path):
    history = History(tmp_path / "public")
    recorded, killed, dependency = (
        add_wheel(history, "i", script(tmp_path / f"{name}-py3-none-any.whl", "")) for name in ("x-1", "x-2", "y-1")
    )
    record = Record(night="20260101", cell="a", wheels=[recorded])
    apply_retention(history, [Summary.of(record, [record.result])], 10, 1000)
    pages = "".join(page.read_text() for page in history.directory.glob("index/i/*/index.html"))
    assert [os.path.basename(wheel) in pages for wheel in (recorded, killed, dependency)] == [True, False, True]
