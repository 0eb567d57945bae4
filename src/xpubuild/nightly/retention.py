"""Deletes old wheels, compiler caches, logs, test reports and packed sources. The results and the pages stay."""

import os
import time
from collections import Counter

from xpubuild.files import remove
from xpubuild.nightly.history import History, page_of_log
from xpubuild.nightly.indexes import DEAD_AFTER_SECONDS, good_builds, withheld_wheels, write_indexes
from xpubuild.nightly.results import Summary
from xpubuild.nightly.shared_builds import write_catalogue
from xpubuild.prebuilt import packs
from xpubuild.wheels.publishing import SIDE_FILES


def apply_retention(history: History, summaries: list[Summary], keep: int, keep_bytes: float) -> None:
    """Keeps each cell's last `keep` wheels, or fewer if they exceed `keep_bytes`, but always its last good one.

    `summaries` are oldest first, and wheels are deleted in that order.
    """
    withheld = withheld_wheels(summaries)
    passed = [summary for summary in summaries if summary.build_state == "passed"]
    rejected = [summary for summary in summaries if summary.download]
    recent = _last_nights(summaries, keep)
    # The newest good wheel may yet fail on another machine, and then pip needs the one before it.
    good = _last_of_each_cell(good_builds(summaries, withheld), min(keep, 2))
    spared = _last_of_each_cell(passed, 1) + _last_of_each_cell(good, 1)
    spared += _of_nights(rejected, _last_nights(summaries, 1))

    wanted = {summary.key for summary in _last_of_each_cell(passed, keep) + good + _of_nights(rejected, recent)}
    sizes = _wheel_sizes(history, passed + rejected)
    kept = _within_size([summary for summary in summaries if summary.key in wanted], sizes, keep_bytes, spared)

    unwanted = sizes.keys() - _users_of_wheels(kept).keys()
    # They leave the index first, so that pip is never sent to a file that is gone.
    write_indexes(history, summaries, unwanted | withheld)
    write_catalogue(history, kept)
    _remove_wheels(history, summaries, unwanted)
    _remove_logs(history, [summary for summary in summaries if summary.night not in recent], kept)
    _remove_sources(history, {summary.sources for summary in kept})


def _last_nights(summaries: list[Summary], count: int) -> set[str]:
    return set(list(dict.fromkeys(summary.night for summary in summaries))[-count:])


def _of_nights(summaries: list[Summary], nights: set[str]) -> list[Summary]:
    return [summary for summary in summaries if summary.night in nights]


def _files_of(summary: Summary) -> list[str]:
    """A build's compiler cache stays as long as its wheels, and counts like them."""
    return [*(summary.wheels or [summary.download]), *summary.packs]


def _wheel_sizes(history: History, summaries: list[Summary]) -> dict[str, int]:
    """The size of each of the summaries' wheels that is still there, by its path within the published directory."""
    sizes = {}
    for name in _users_of_wheels(summaries):
        if name.endswith((".whl", packs.ENDING)) and history.holds(name):
            sizes[name] = (history.directory / name).stat().st_size
    return sizes


def _users_of_wheels(summaries: list[Summary]) -> Counter[str]:
    """How many of the summaries name each wheel. Cells that share an index can share a companion's wheel."""
    users: Counter[str] = Counter()
    for summary in summaries:
        users.update(_files_of(summary))
    return users


def _last_of_each_cell(summaries: list[Summary], count: int) -> list[Summary]:
    """In the order of `summaries`."""
    taken: Counter[str] = Counter()
    last = []
    for summary in reversed(summaries):
        if taken[summary.cell] < count:
            taken[summary.cell] += 1
            last.append(summary)
    return last[::-1]


def _within_size(summaries: list[Summary], sizes: dict[str, int], limit: float, spared: list[Summary]) -> list[Summary]:
    """Drops the oldest summaries until the wheels of the others fit."""
    never_dropped = {summary.key for summary in spared}
    users = _users_of_wheels(summaries)
    total = sum(sizes.get(name, 0) for name in users)
    kept = []
    for summary in summaries:
        if total <= limit or summary.key in never_dropped:
            kept.append(summary)
            continue
        for name in _files_of(summary):
            users[name] -= 1
            if users[name] == 0:
                total -= sizes.get(name, 0)
    return kept


def _remove_wheels(history: History, summaries: list[Summary], wheels: set[str]) -> None:
    for night in {summary.night for summary in summaries if not wheels.isdisjoint(_files_of(summary))}:
        history.outdate_pages(night)
    for name in wheels:
        for ending in ("", *SIDE_FILES):
            remove(history.directory / f"{name}{ending}")


def _remove_logs(history: History, old: list[Summary], kept: list[Summary]) -> None:
    """A build's logs stay as long as its wheel."""
    with_wheel = {summary.key for summary in kept}
    for summary in old:
        if summary.key in with_wheel:
            continue
        paths = [history.tests_directory(summary.night, summary.cell)]
        if summary.log.endswith(".log"):
            paths += [history.directory / page_of_log(summary.log), history.directory / summary.log]
        for path in paths:
            # Most are gone already, and that is far cheaper to see than where a path leads.
            if os.path.lexists(path) and history.is_inside(path.parent):
                history.outdate_pages(summary.night)
                remove(path)


def _remove_sources(history: History, wanted: set[str]) -> None:
    if not history.is_inside(history.sources_directory):
        return
    for archive in history.sources_directory.glob("*.tar.gz*"):
        # Another shard may have packed it for a record that it has yet to store.
        is_fresh = time.time() - archive.lstat().st_mtime < DEAD_AFTER_SECONDS
        if history.relative(archive) not in wanted and not is_fresh:
            remove(archive)
