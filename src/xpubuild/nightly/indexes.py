"""The package indexes."""

import shutil
from pathlib import Path

from packaging.utils import parse_wheel_filename

from xpubuild.files import remove_partials, replacing, sha256_of, update_file, write_atomically
from xpubuild.nightly.history import History
from xpubuild.render.templates import render
from xpubuild.wheels.publishing import recorded_sha256

# Another shard may be copying a wheel, so only a partial file this old is known to be dead.
DEAD_AFTER_SECONDS = 24 * 3600


def copy_atomically(source: Path, target: Path) -> None:
    with replacing(target) as partial:
        shutil.copyfile(source, partial)


def add_wheel(history: History, index: str, wheel: Path) -> str:
    """Gives the wheel's path within the published folder. pip sees it only once the index pages are written."""
    project, *_ = parse_wheel_filename(wheel.name)
    target = history.folder / "index" / index / project / wheel.name
    if Path(f"{wheel}.spdx.json").is_file():
        copy_atomically(Path(f"{wheel}.spdx.json"), Path(f"{target}.spdx.json"))
    write_atomically(Path(f"{target}.sha256"), f"{sha256_of(wheel)}  {wheel.name}\n")
    copy_atomically(wheel, target)
    return history.relative(target)


def write_indexes(history: History, without: frozenset[Path] = frozenset()) -> None:
    """Writes the pages that pip reads. The wheels in `without` are left off them."""
    for index in history.folder.glob("index/*/"):
        projects = sorted(path for path in index.glob("*") if path.is_dir() and history.is_inside(path))
        for project in projects:
            remove_partials(project, older_than=DEAD_AFTER_SECONDS)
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
