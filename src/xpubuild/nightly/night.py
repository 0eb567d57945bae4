"""One night: fix the refs, build this shard's cells, publish."""

import os
import time
from collections.abc import Callable
from pathlib import Path

import msgspec

from xpubuild.errors import UsageError, XpubuildError
from xpubuild.files import remove, short_digest
from xpubuild.host import cancel, locks
from xpubuild.host.facts import host_facts
from xpubuild.host.git import Mirrors
from xpubuild.nightly.cell import CellRun
from xpubuild.nightly.history import FORMAT, History, Night, Record
from xpubuild.nightly.matrix import Cell, Matrix, slug
from xpubuild.nightly.publish import apply_retention
from xpubuild.nightly.reports import write_reports
from xpubuild.pipeline.prepare import workdir_of
from xpubuild.spec import recipes
from xpubuild.spec.build_spec import make_spec
from xpubuild.spec.facts import CheckoutFacts
from xpubuild.spec.options import Options
from xpubuild.spec.source import Origin, ops_origin, source_origin
from xpubuild.stored import read_stored, write_stored
from xpubuild.workdir import ownership as workdir
from xpubuild.workdir.cache_folder import claim_cache

# After this long, the next timer has a new night to build, and should not finish an old one.
RESUME_SECONDS = 20 * 3600


class _Unfinished(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    night: str
    began: float


def check_cells(cells: list[Cell]) -> dict[str, str]:
    """A mistake in the matrix should show at once, and not at three in the morning.

    Gives the cells that this host cannot build, with their distros: another shard's machine may.
    """
    misfits = {}
    for cell in cells:
        # A ref may be of any release, so what depends on that cannot be judged yet.
        release_unknown = "ref" in cell.options and not cell.options.get("torch")
        try:
            spec = make_spec(Options(**cell.options), host_facts(), CheckoutFacts(), provisional=release_unknown)
        except UsageError as error:
            raise UsageError(f"The cell {cell.name}: {error.message}", error.fix) from error
        if not (spec.host_fits or spec.sandboxed):
            misfits[cell.name] = spec.distro.title
    return misfits


class Nightly:
    def __init__(self, matrix: Matrix, cells: list[Cell], shard: str, date: str, say: Callable[[str], None]) -> None:
        self.matrix, self.cells, self.date, self.say = matrix, cells, date, say
        self.history, self.top = History(matrix.publish), workdir_of(matrix.options)
        self.own = self.top / "nightly" / slug(shard.replace("/", "-of-") or "all")

    def run(self, only: str = "") -> list[Record]:
        """The night's records for this shard's cells. `only` is "refs" or "reports"."""
        workdir.refuse_foreign(self.top)
        self.history.claim()
        workdir.claim(self.top)
        self.own.mkdir(parents=True, exist_ok=True)
        with cancel.deferred_signals(), workdir.holding(self.own):
            night = (self.history.nights() or [""])[-1] if only == "reports" else self._open_night()
            for cell in self.cells if not only else ():
                self._build(cell, night)
            self._publish(night)
            remove(self.own / "unfinished.json")
        names = {cell.name for cell in self.cells}
        return [record for record in self.history.records() if record.night == night and record.cell in names]

    def _open_night(self) -> str:
        """Goes on with a night that a kill cut short, or that another shard began; else begins one."""
        history, names = self.history, {cell.name for cell in self.cells}
        today = self.date or time.strftime("%Y%m%d", time.gmtime())
        with locks.holding(history.folder / ".publish"):
            night = self._unfinished()
            if not night:
                so_far = [name for name in history.nights() if name.startswith(today)]
                taken = so_far and any(
                    record.night == so_far[-1] and record.cell in names for record in history.records()
                )
                night = f"{today}.{len(so_far) + 1}" if taken else (so_far or [today])[-1]
                write_stored(self.own / "unfinished.json", _Unfinished(night=night, began=time.time()))
            refs = history.night(night).refs
            # For every shard's cells, so that all of them build the same commits.
            for cell in self.matrix.cells:
                for origin in _moving(cell).values():
                    if origin.key not in refs:
                        refs[origin.key] = self._resolve(cell, origin)
            history.store_night(night, Night(refs={key: commit for key, commit in refs.items() if commit}))
        return night

    def _unfinished(self) -> str:
        state = read_stored(self.own / "unfinished.json", _Unfinished, FORMAT)
        if state is None:
            return ""
        fresh = state.night.startswith(self.date) if self.date else abs(time.time() - state.began) < RESUME_SECONDS
        return state.night if fresh else ""

    def _resolve(self, cell: Cell, origin: Origin) -> str:
        options = Options(**cell.options)
        cache = Path(options.cache_dir) if options.cache_dir else host_facts().cache
        claim_cache(cache)
        try:
            return Mirrors(cache / "git", options.mirrors, options.offline).resolve(origin.location, origin.ref)
        except XpubuildError as error:
            # Its cells will try again, and fail with the reason.
            self.say(error.message)
            return ""

    def _build(self, cell: Cell, night: str) -> None:
        earlier = [record for record in self.history.records() if record.cell == cell.name]
        if any(record.night == night for record in earlier):
            return
        options, refs = dict(cell.options), self.history.night(night).refs
        for name, origin in _moving(cell).items():
            if commit := refs.get(origin.key):
                options[name] = commit if name == "ref" else f"{origin.location}@{commit}"
        # Windows leaves no room for a long name in the source path.
        folder = self.top / "cells" / (short_digest(cell.name)[:6] if os.name == "nt" else cell.name)
        self.say(f"{cell.name}: starts in {folder}")
        record = CellRun(cell, options, folder, self.history, night, earlier).run()
        self.history.add(record)
        self.say(f"{cell.name}: {record.state}" + (f". {record.error}" if record.error else ""))
        self._publish(night)

    def _publish(self, night: str) -> None:
        with locks.holding(self.history.folder / ".publish"):
            records = self.history.records()
            apply_retention(self.history, records, self.matrix.keep, self.matrix.keep_bytes)
            write_reports(self.history, self.matrix.cells, records, night)


def _moving(cell: Cell) -> dict[str, Origin]:
    """By the option that will carry the commit."""
    options = Options(**cell.options)
    source = source_origin(options, recipes.release(recipes.DEFAULT_RELEASE).url)
    at_release = not options.ref and (options.torch or options.source in ("", "upstream"))
    origins = {"ref": None if at_release else source, "xpu_ops": ops_origin(options.xpu_ops)}
    return {name: origin for name, origin in origins.items() if origin and origin.kind == "git"}
