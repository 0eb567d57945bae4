"""Deletes old wheels, logs, test reports and packed sources. The records and the pages stay."""

import os
import time
from collections import Counter
from collections.abc import Iterable

from xpubuild.files import remove
from xpubuild.nightly.history import History, Record
from xpubuild.nightly.indexes import DEAD_AFTER_SECONDS, write_indexes
from xpubuild.spec.recipes import numbers
from xpubuild.wheels.publishing import SIDE_FILES


def apply_retention(history: History, records: list[Record], keep: int, keep_bytes: float) -> None:
    """Keeps each cell's last `keep` wheels, or fewer if they exceed `keep_bytes`, but always its last good one.

    `records` are oldest first, and wheels are deleted in that order.
    """
    failed_elsewhere = history.failed_on_test_hosts()
    withheld = {record.wheel for record in records if record.key in failed_elsewhere}
    passed = [record for record in records if record.state == "passed"]
    spared = _last_of_each_cell(passed, 1) + _last_of_each_cell([r for r in passed if r.wheel not in withheld], 1)
    recent = set(sorted({record.night for record in records}, key=numbers)[-keep:])
    rejected = [record for record in records if record.download]

    wanted = {record.key for record in _last_of_each_cell(passed, keep) + spared}
    wanted.update(record.key for record in rejected if record.night in recent)
    spared += [record for record in rejected if record.night == records[-1].night]
    sizes = _wheel_sizes(history, passed + rejected)
    kept = _within_size([record for record in records if record.key in wanted], sizes, keep_bytes, spared)

    unwanted = sizes.keys() - _users_of_wheels(kept).keys()
    # They leave the index first, so that pip is never sent to a file that is gone.
    write_indexes(history, frozenset(history.folder / name for name in unwanted | withheld))
    _remove_wheels(history, records, unwanted)
    with_wheel = {record.key for record in kept}
    _remove_logs(history, (record for record in records if record.night not in recent and record.key not in with_wheel))
    _remove_sources(history, {record.sources for record in kept})


def _files_of(record: Record) -> list[str]:
    return record.wheels or [record.download]


def _wheel_sizes(history: History, records: list[Record]) -> dict[str, int]:
    """The size of each of the records' wheels that is still there, by its path within the published folder."""
    sizes = {}
    for name in _users_of_wheels(records):
        if name.endswith(".whl") and history.holds(name):
            sizes[name] = (history.folder / name).stat().st_size
    return sizes


def _users_of_wheels(records: list[Record]) -> Counter[str]:
    """How many of the records name each wheel. Cells that share an index can share a companion's wheel."""
    users: Counter[str] = Counter()
    for record in records:
        users.update(_files_of(record))
    return users


def _last_of_each_cell(records: list[Record], count: int) -> list[Record]:
    """In the order of `records`."""
    taken: Counter[str] = Counter()
    last = []
    for record in reversed(records):
        if taken[record.cell] < count:
            taken[record.cell] += 1
            last.append(record)
    return last[::-1]


def _within_size(records: list[Record], sizes: dict[str, int], limit: float, spared: list[Record]) -> list[Record]:
    """Drops the oldest records until the wheels of the others fit."""
    never_dropped = {record.key for record in spared}
    users = _users_of_wheels(records)
    total = sum(sizes.get(name, 0) for name in users)
    kept = []
    for record in records:
        if total <= limit or record.key in never_dropped:
            kept.append(record)
            continue
        for name in _files_of(record):
            users[name] -= 1
            if users[name] == 0:
                total -= sizes.get(name, 0)
    return kept


def _remove_wheels(history: History, records: list[Record], wheels: set[str]) -> None:
    for night in {record.night for record in records if not wheels.isdisjoint(_files_of(record))}:
        history.outdate_pages(night)
    for name in wheels:
        for ending in ("", *SIDE_FILES):
            remove(history.folder / f"{name}{ending}")


def _remove_logs(history: History, records: Iterable[Record]) -> None:
    for record in records:
        paths = [history.tests_folder(record.night, record.cell)]
        if record.log.endswith(".log"):
            paths.append(history.folder / record.log)
        for path in paths:
            # Most are gone already, and that is far cheaper to see than where a path leads.
            if os.path.lexists(path) and history.is_inside(path.parent):
                history.outdate_pages(record.night)
                remove(path)


def _remove_sources(history: History, wanted: set[str]) -> None:
    if not history.is_inside(history.sources_folder):
        return
    for archive in history.sources_folder.glob("*.tar.gz*"):
        # Another shard may have packed it for a record that it has yet to store.
        is_fresh = time.time() - archive.lstat().st_mtime < DEAD_AFTER_SECONDS
        if history.relative(archive) not in wanted and not is_fresh:
            remove(archive)
