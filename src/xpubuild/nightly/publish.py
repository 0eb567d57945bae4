"""The package indexes, and retention."""

import os
import re
import shutil
from collections import Counter
from pathlib import Path

from xpubuild.files import remove, remove_partials, replacing, sha256_of, update_file, write_atomically
from xpubuild.nightly.history import History, Record
from xpubuild.render.templates import render
from xpubuild.spec.recipes import numbers
from xpubuild.wheels.publishing import SIDE_FILES, recorded_sha256

# Another shard may be copying a wheel, so only a partial file this old is known to be dead.
_DEAD_AFTER_SECONDS = 24 * 3600


def copy_atomically(source: Path, target: Path) -> None:
    with replacing(target) as partial:
        shutil.copyfile(source, partial)


def add_wheel(history: History, index: str, wheel: Path) -> str:
    """Gives the wheel's path within the published folder. pip sees it only once the index pages are written."""
    distribution = wheel.name.partition("-")[0]
    project = re.sub(r"[-_.]+", "-", distribution).lower()
    target = history.folder / "index" / index / project / wheel.name
    if Path(f"{wheel}.spdx.json").is_file():
        copy_atomically(Path(f"{wheel}.spdx.json"), Path(f"{target}.spdx.json"))
    write_atomically(Path(f"{target}.sha256"), f"{sha256_of(wheel)}  {wheel.name}\n")
    copy_atomically(wheel, target)
    return target.relative_to(history.folder).as_posix()


def write_indexes(history: History, without: frozenset[Path] = frozenset()) -> None:
    """Writes the pages that pip reads. The wheels in `without` are left off them."""
    for index in history.folder.glob("index/*/"):
        projects = sorted(path for path in index.glob("*") if path.is_dir() and _is_inside(history, path))
        for project in projects:
            remove_partials(project, older_than=_DEAD_AFTER_SECONDS)
            _write_page(project, _wheel_links(project, without))
        if projects:
            _write_page(index, [(project.name, "/") for project in projects])


def _wheel_links(project: Path, without: frozenset[Path]) -> list[tuple[str, str]]:
    links = []
    for wheel in sorted(project.glob("*.whl")):
        if wheel not in without and Path(f"{wheel}.sha256").is_file():
            links.append((wheel.name, f"#sha256={recorded_sha256(wheel)}"))
    return links


def _write_page(folder: Path, links: list[tuple[str, str]]) -> None:
    """Each link is a name, and what follows that name in its address."""
    update_file(folder / "index.html", render("simple-index.html", title=folder.name, links=links))


def apply_retention(history: History, records: list[Record], keep: int, keep_bytes: float) -> None:
    """Keeps each cell's last `keep` wheels, or fewer if they exceed `keep_bytes`, but always its last good one.

    `records` are oldest first, and wheels are deleted in that order.
    """
    passed = [record for record in records if record.state == "passed"]
    sizes = _wheel_sizes(history, passed)
    kept = _last_of_each_cell(passed, keep)
    kept = _within_size(kept, sizes, keep_bytes)
    unwanted = sizes.keys() - _users_of_wheels(kept).keys()
    _remove_wheels(history, {history.folder / name for name in unwanted})
    _remove_old_logs(history, records, kept, keep)


def _wheel_sizes(history: History, records: list[Record]) -> dict[str, int]:
    """The size of each of the records' wheels that is still there, by its path within the published folder."""
    sizes = {}
    for name in _users_of_wheels(records):
        path = history.folder / name
        if path.suffix == ".whl" and path.is_file() and _is_inside(history, path.parent):
            sizes[name] = path.stat().st_size
    return sizes


def _users_of_wheels(records: list[Record]) -> Counter[str]:
    """How many of the records name each wheel. Cells that share an index can share a companion's wheel."""
    users: Counter[str] = Counter()
    for record in records:
        users.update(record.wheels)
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


def _within_size(records: list[Record], sizes: dict[str, int], limit: float) -> list[Record]:
    """Drops the oldest records until the wheels of the others fit, but never the last record of a cell."""
    last_of_cell = {record.cell: record for record in records}
    users = _users_of_wheels(records)
    total = sum(sizes.get(name, 0) for name in users)
    kept = []
    for record in records:
        if total <= limit or record is last_of_cell[record.cell]:
            kept.append(record)
            continue
        for name in record.wheels:
            users[name] -= 1
            if users[name] == 0:
                total -= sizes.get(name, 0)
    return kept


def _remove_wheels(history: History, wheels: set[Path]) -> None:
    # They leave the index first, so that pip is never sent to a file that is gone.
    write_indexes(history, frozenset(wheels))
    for wheel in wheels:
        remove(wheel)
        for ending in SIDE_FILES:
            remove(Path(f"{wheel}{ending}"))


def _remove_old_logs(history: History, records: list[Record], kept: list[Record], keep: int) -> None:
    """A log stays for the last `keep` nights, and for as long as its wheel does."""
    nights = sorted({record.night for record in records}, key=numbers)
    recent = set(nights[-keep:])
    with_wheel = {(record.night, record.cell) for record in kept}
    for record in records:
        if record.night in recent or (record.night, record.cell) in with_wheel:
            continue
        log = history.folder / record.log
        # Most old logs are gone already, and that is far cheaper to see than where a path leads.
        if log.suffix == ".log" and os.path.lexists(log) and _is_inside(history, log.parent):
            remove(log)


def _is_inside(history: History, folder: Path) -> bool:
    """A link, or a path in a record, must not lead us to write or delete outside the published folder."""
    return folder.resolve().is_relative_to(history.folder.resolve())
