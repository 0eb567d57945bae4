"""The package indexes, and retention."""

import re
import shutil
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
    """pip sees it only once the index pages are written. Gives its path within the published folder."""
    project = re.sub(r"[-_.]+", "-", wheel.name.partition("-")[0]).lower()
    target = history.folder / "index" / index / project / wheel.name
    if Path(f"{wheel}.spdx.json").is_file():
        copy_atomically(Path(f"{wheel}.spdx.json"), Path(f"{target}.spdx.json"))
    write_atomically(Path(f"{target}.sha256"), f"{sha256_of(wheel)}  {wheel.name}\n")
    copy_atomically(wheel, target)
    return target.relative_to(history.folder).as_posix()


def write_indexes(history: History, without: frozenset[Path] = frozenset()) -> None:
    for index in history.folder.glob("index/*/"):
        projects = sorted(path for path in index.glob("*") if path.is_dir() and _is_inside(history, path))
        for project in projects:
            remove_partials(project, older_than=_DEAD_AFTER_SECONDS)
            wheels = sorted(
                wheel for wheel in project.glob("*.whl") if wheel not in without and Path(f"{wheel}.sha256").is_file()
            )
            links = [(wheel.name, f"#sha256={recorded_sha256(wheel)}") for wheel in wheels]
            update_file(project / "index.html", render("simple-index.html", title=project.name, links=links))
        if projects:
            update_file(
                index / "index.html",
                render("simple-index.html", title=index.name, links=[(path.name, "/") for path in projects]),
            )


def apply_retention(history: History, records: list[Record], keep: int, keep_bytes: float) -> None:
    """Oldest first, and never a cell's last good wheel."""
    passed = [record for record in records if record.state == "passed"]
    by_cell = {
        cell: [record for record in passed if record.cell == cell] for cell in {record.cell for record in passed}
    }
    last = [found[-1] for found in by_cell.values()]
    kept = [record for record in passed if record in by_cell[record.cell][-keep:]]

    def wheels_of(some: list[Record]) -> set[Path]:
        paths = {history.folder / name for record in some for name in record.wheels}
        return {path for path in paths if path.suffix == ".whl" and path.is_file() and _is_inside(history, path.parent)}

    for record in [record for record in kept if record not in last]:
        if sum(path.stat().st_size for path in wheels_of(kept)) > keep_bytes:
            kept.remove(record)
    doomed = wheels_of(passed) - wheels_of(kept)
    # Off the index first, so that pip is never sent to a file that is gone.
    write_indexes(history, frozenset(doomed))
    for wheel in doomed:
        for end in ("", *SIDE_FILES):
            remove(Path(f"{wheel}{end}"))
    recent = sorted({record.night for record in records}, key=numbers)[-keep:]
    for record in records:
        log = history.folder / record.log
        expired = record.night not in recent and record not in kept
        if expired and log.suffix == ".log" and _is_inside(history, log.parent):
            remove(log)


def _is_inside(history: History, folder: Path) -> bool:
    return folder.resolve().is_relative_to(history.folder.resolve())
