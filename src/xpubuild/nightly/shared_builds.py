"""Publishes what `--from-nightly` reads: each cell's compiler cache, and the list of builds."""

import posixpath
from pathlib import Path

import msgspec

from xpubuild.environment.build import Build
from xpubuild.files import remove
from xpubuild.nightly.history import History
from xpubuild.nightly.results import Artifacts, Summary
from xpubuild.pipeline.clean import Cleaning
from xpubuild.prebuilt.catalogue import NAME, Catalogue, File, Published, Traits, traits_of
from xpubuild.prebuilt.packs import pack
from xpubuild.redact import redactor
from xpubuild.store import read_stored, write_stored
from xpubuild.wheels.publishing import recorded_sha256
from xpubuild.workdir.ownership import claim

_TRAITS = "traits.json"


def begin_export(build: Build) -> None:
    """ccache hears only of what ninja compiles, so the build tree goes, and is made again from the cache."""
    layout = build.layout
    Cleaning(layout.workdir, layout.cache, stage="", everything=False, caches=False).run(dry=False)
    remove(layout.cache_export)
    claim(layout.workdir)
    layout.cache_export.mkdir(parents=True)


def publish_cache(history: History, build: Build, cell: str, earlier: list[Summary]) -> list[str]:
    """Gives the packs' paths within the published directory. `earlier` are the cell's nights, the newest first."""
    directory = history.directory / "cache" / cell
    if not history.is_inside(directory):
        return []
    known = {name for summary in earlier for name in summary.packs}
    for file in directory.glob("*"):
        # What a killed night left.
        if history.relative(file) not in known:
            remove(file)
    last = next((summary.packs for summary in earlier if summary.packs), [])
    packs = pack(build.layout.cache_export, [directory / posixpath.basename(name) for name in last], directory)
    return list(map(history.relative, packs))


def publish_traits(history: History, build: Build, record: Artifacts) -> None:
    """In a file of their own, since every night's record is read for each publication."""
    traits = redactor.document(msgspec.to_builtins(traits_of(build)))
    write_stored(history.cell_directory(*record.key) / _TRAITS, traits)


def write_catalogue(history: History, summaries: list[Summary]) -> None:
    """`summaries` are those whose files are kept, oldest first. `bisect` needs the wheels that failed too."""
    builds = []
    for summary in summaries:
        wheel = history.directory / summary.wheel
        if not (history.holds(summary.wheel) and history.holds(f"{summary.wheel}.sha256")):
            continue
        published = Published(
            wheel=File(summary.wheel, recorded_sha256(wheel)),
            night=summary.night,
            cell=summary.cell,
            commit=summary.commit,
            xpu_ops_commit=summary.xpu_ops_commit,
            packs=[File(name, Path(name).stem) for name in summary.packs if history.holds(name)],
            traits=read_stored(history.cell_directory(*summary.key) / _TRAITS, Traits) or Traits(),
        )
        builds.append(published)
    write_stored(history.directory / NAME, Catalogue(builds=builds))
