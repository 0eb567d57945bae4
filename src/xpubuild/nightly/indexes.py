"""The package indexes. Those in index/ hold the wheels; those in branches/ list one ref's share of them."""

import glob
import posixpath
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import quote

from packaging.utils import parse_wheel_filename

from xpubuild.files import copy_atomically, remove_partials, sha256_of, slug, update_file
from xpubuild.nightly.history import History
from xpubuild.nightly.results import Artifacts, Summary
from xpubuild.templates import render
from xpubuild.wheels.publishing import recorded_sha256, write_checksum

# Another shard may be copying a wheel, so only a partial file this old is known to be dead.
DEAD_AFTER_SECONDS = 24 * 3600
# For each project, the checksum of each wheel, by its path within the published directory.
_Projects = dict[str, dict[str, str]]


class _Link(NamedTuple):
    name: str
    address: str
    is_yanked: bool = False


def add_wheel(history: History, index: str, wheel: Path) -> str:
    """Gives the wheel's path within the published directory. pip sees it only once the index pages are written."""
    project, *_ = parse_wheel_filename(wheel.name)
    target = history.directory / "index" / index / project / wheel.name
    if Path(f"{wheel}.spdx.json").is_file():
        copy_atomically(Path(f"{wheel}.spdx.json"), Path(f"{target}.spdx.json"))
    write_checksum(target, sha256_of(wheel))
    copy_atomically(wheel, target)
    return history.relative(target)


def index_of(cell: Artifacts) -> str:
    """The index that gives its wheels and no other ref's. Empty if it published none."""
    if not cell.wheels:
        return ""
    name = posixpath.basename(posixpath.dirname(posixpath.dirname(cell.wheel)))
    return f"branches/{slug(cell.axes['ref'])}/{name}/" if "ref" in cell.axes else f"index/{name}/"


def last_verdicts(summaries: list[Summary]) -> dict[tuple[str, str], dict[str, bool]]:
    """For each cell and wheel, whether it passed when each machine last tried it."""
    verdicts: dict[tuple[str, str], dict[str, bool]] = defaultdict(dict)
    for summary in summaries:
        # By name, since a night in which a published wheel fails keeps a copy of its own.
        verdicts[summary.cell, posixpath.basename(summary.wheel)].update(summary.verdicts)
    return verdicts


def withheld_wheels(summaries: list[Summary]) -> set[str]:
    """Those that have not passed everywhere, and the companions that only they need."""
    awaited = {(each.cell, posixpath.basename(each.wheel)): each.awaited for each in summaries if each.wheels}
    failing = {
        key
        for key, verdicts in last_verdicts(summaries).items()
        if not (all(verdicts.values()) and verdicts.keys() >= set(awaited.get(key, ())))
    }
    failed = {summary.wheel for summary in summaries if (summary.cell, posixpath.basename(summary.wheel)) in failing}
    return _wheels_of(summaries) - _wheels_of(summary for summary in summaries if summary.wheel not in failed)


def _wheels_of(summaries: Iterable[Summary]) -> set[str]:
    return {wheel for summary in summaries for wheel in summary.wheels}


def good_builds(summaries: list[Summary], withheld: set[str]) -> list[Summary]:
    """The nights that built a wheel which has passed everywhere, in the order of `summaries`."""
    return [each for each in summaries if each.build_state == "passed" and each.wheel not in withheld]


def write_indexes(history: History, summaries: list[Summary], without: set[str]) -> None:
    """Writes the pages that pip reads. `summaries` are oldest first, and the wheels in `without` are left off."""
    published = [summary for summary in summaries if summary.wheels]
    shared = _wheels_by_index(history, without | _unrecorded_wheels(history, summaries))
    listed: set[str] = set()
    for projects in shared.values():
        listed.update(*projects.values())
    yanked = _outranking(published, listed)
    for name, projects in shared.items():
        _write_index(history, f"index/{name}/", projects, yanked)

    dependencies = listed - _wheels_of(published)
    for index, own in _wheels_by_branch(published).items():
        _write_index(history, index, _only(own | dependencies, shared.get(Path(index).name, {})), yanked)


def _unrecorded_wheels(history: History, summaries: list[Summary]) -> set[str]:
    """Those of a cell that was killed before it stored its record, or has yet to. No test host has tried them."""
    recorded = _wheels_of(summaries)
    projects = {each.package for each in summaries} | {PurePosixPath(wheel).parent.name for wheel in recorded}
    present = (
        wheel for project in projects for wheel in history.directory.glob(f"index/*/{glob.escape(project)}/*.whl")
    )
    return set(map(history.relative, present)) - recorded


def _wheels_by_branch(published: list[Summary]) -> dict[str, set[str]]:
    branches: dict[str, set[str]] = defaultdict(set)
    for summary in published:
        if "ref" in summary.axes:
            branches[index_of(summary)].update(summary.wheels)
    return branches


def _only(wanted: set[str], projects: _Projects) -> _Projects:
    kept = {}
    for project, wheels in projects.items():
        kept[project] = {wheel: sha256 for wheel, sha256 in wheels.items() if wheel in wanted}
    return kept


def _wheels_by_index(history: History, without: set[str]) -> dict[str, _Projects]:
    indexes: dict[str, _Projects] = {}
    for project in sorted(history.directory.glob("index/*/*")):
        if not (project.is_dir() and history.is_inside(project)):
            continue
        remove_partials(project, older_than=DEAD_AFTER_SECONDS)
        wheels = indexes.setdefault(project.parent.name, {})[project.name] = {}
        for wheel in sorted(project.glob("*.whl")):
            if history.relative(wheel) not in without and Path(f"{wheel}.sha256").is_file():
                wheels[history.relative(wheel)] = recorded_sha256(wheel)
    return indexes


def _outranking(published: list[Summary], listed: set[str]) -> set[str]:
    """Wheels that pip would prefer to a newer one of their ref: from earlier that day, or with a wrong date."""
    newest: dict[object, str] = {}
    outranking = set()
    for summary in reversed(published):
        for wheel in filter(listed.__contains__, summary.wheels):
            project, name = posixpath.split(wheel)
            _, version, _, tags = parse_wheel_filename(name)
            rival = newest.setdefault((summary.axes.get("ref"), project, tags), wheel)
            if version > parse_wheel_filename(posixpath.basename(rival))[1]:
                outranking.add(wheel)
    return outranking - set(newest.values())


def _write_index(history: History, index: str, projects: _Projects, yanked: set[str]) -> None:
    directory = history.directory / index
    if not (projects and history.is_inside(directory)):
        return
    for project, wheels in projects.items():
        links = []
        for wheel, sha256 in wheels.items():
            address = quote(posixpath.relpath(f"/{wheel}", f"/{index}{project}"))
            links.append(_Link(posixpath.basename(wheel), f"{address}#sha256={sha256}", wheel in yanked))
        _write_page(directory / project, links)
    _write_page(directory, [_Link(project, f"{quote(project)}/") for project in projects])


def _write_page(directory: Path, links: list[_Link]) -> None:
    update_file(directory / "index.html", render("simple-index.html", title=directory.name, links=links))
