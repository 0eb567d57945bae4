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
from xpubuild.nightly.matrix import Cell, Matrix, shard_of, slug
from xpubuild.nightly.publish import apply_retention
from xpubuild.nightly.reports import write_reports
from xpubuild.pipeline.prepare import workdir_of
from xpubuild.sources.kinds.base import source_kind
from xpubuild.spec import recipes
from xpubuild.spec.build_spec import BuildSpec, make_spec
from xpubuild.spec.facts import CheckoutFacts
from xpubuild.spec.source import Origin, ops_origin, source_origin
from xpubuild.spec.user_options import UserOptions
from xpubuild.stored import read_stored, write_stored
from xpubuild.workdir import in_use, ownership
from xpubuild.workdir.cache_folder import use_cache

# After this long, the next timer has a new night to build, and should not finish an old one.
RESUME_SECONDS = 20 * 3600
# Publishing reads the whole history, so between cells it is done only so many times in a night.
MOST_PUBLICATIONS = 20


class _Unfinished(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    night: str
    began: float


class Nightly:
    def __init__(self, matrix: Matrix, shard: str, date: str, say: Callable[[str], None]) -> None:
        self.matrix, self.date, self.say = matrix, date, say
        self.cells = shard_of(matrix.cells, shard)
        self.history = History(matrix.publish)
        self.top = workdir_of(matrix.options)
        self.own = self.top / "nightly" / slug(shard.replace("/", "-of-") or "all")

    def check(self) -> list[str]:
        """A mistake in the matrix should show at once, and not at three in the morning.

        Gives the distros of this shard's cells that this host cannot build.
        """
        specs = {cell.name: _spec_of(cell) for cell in self.matrix.cells}
        self.history.refuse_foreign()
        own_specs = [specs[cell.name] for cell in self.cells]
        return sorted({spec.distro.title for spec in own_specs if not spec.can_run_here})

    def run(self, only: str = "") -> list[Record]:
        """The night's records for this shard's cells. `only` is "refs" or "reports"."""
        ownership.refuse_foreign(self.top)
        self.history.claim()
        ownership.claim(self.top)
        in_use.use(self.top)
        self.own.mkdir(parents=True, exist_ok=True)
        with cancel.deferred_signals(), ownership.lock_workdir(self.own):
            night = self._last_night() if only == "reports" else self._open_night()
            if not only:
                self._build_cells(night)
            self._publish(night)
            remove(self.own / "unfinished.json")
        return self._own_records(night)

    def _own_records(self, night: str) -> list[Record]:
        names = {cell.name for cell in self.cells}
        return [record for record in self.history.records_on(night) if record.cell in names]

    def _last_night(self) -> str:
        return "".join(self.history.nights()[-1:])

    def _open_night(self) -> str:
        """Goes on with a night that a kill cut short, or that another shard began; else begins one."""
        with locks.lock_entry(self.history.folder / ".publish"):
            night = self._unfinished_night()
            if not night:
                night = self._name_for_tonight()
                write_stored(self.own / "unfinished.json", _Unfinished(night=night, began=time.time()))
            self._fix_refs(night)
        return night

    def _unfinished_night(self) -> str:
        state = read_stored(self.own / "unfinished.json", _Unfinished, FORMAT)
        if state is None:
            return ""
        if self.date and state.night.startswith(self.date):
            return state.night
        if not self.date and abs(time.time() - state.began) < RESUME_SECONDS:
            return state.night
        return ""

    def _name_for_tonight(self) -> str:
        today = self.date or time.strftime("%Y%m%d", time.gmtime())
        so_far = [name for name in self.history.nights() if name.startswith(today)]
        if not so_far:
            return today
        if self._own_records(so_far[-1]):
            return f"{today}.{len(so_far) + 1}"
        return so_far[-1]  # Another shard began it.

    def _fix_refs(self, night: str) -> None:
        """For every shard's cells, so that all of them build the same commits."""
        refs = self.history.night(night).refs
        for cell in self.matrix.cells:
            for origin in _moving(cell).values():
                if origin.key not in refs:
                    refs[origin.key] = self._resolve(cell, origin)
        self.history.store_night(night, Night(refs={key: commit for key, commit in refs.items() if commit}))

    def _resolve(self, cell: Cell, origin: Origin) -> str:
        options = cell.options.options
        cache = Path(options.cache_dir or host_facts().cache)
        use_cache(cache)
        try:
            return Mirrors(cache / "git", options.mirrors, options.offline).resolve(origin.location, origin.ref)
        except XpubuildError as error:
            # Its cells will try again, and fail with the reason.
            self.say(error.message)
            return ""

    def _build_cells(self, night: str) -> None:
        cells_between_publications = 1 + len(self.cells) // MOST_PUBLICATIONS
        for number, cell in enumerate(self.cells, 1):
            self._build(cell, night)
            if number < len(self.cells) and number % cells_between_publications == 0:
                self._publish(night)

    def _build(self, cell: Cell, night: str) -> None:
        earlier = self.history.records_of(cell.name)
        if any(record.night == night for record in earlier):
            return
        last_pass = next((record for record in reversed(earlier) if record.state == "passed"), None)
        workdir = self._workdir_of(cell)
        self.say(f"{cell.name}: starts in {workdir}")
        record = CellRun(cell, self._at_tonights_commits(cell, night), workdir, self.history, night, last_pass).run()
        self.history.add(record)
        self.say(". ".join(filter(None, [f"{cell.name}: {record.state}", record.error])))

    def _workdir_of(self, cell: Cell) -> Path:
        if os.name == "nt":
            # Windows leaves no room for a long name in the source path.
            return self.top / "cells" / short_digest(cell.name)[:6]
        return self.top / "cells" / cell.name

    def _at_tonights_commits(self, cell: Cell, night: str) -> UserOptions:
        options, refs = cell.options, self.history.night(night).refs
        for attribute, origin in _moving(cell).items():
            commit = refs.get(origin.key)
            if commit and attribute == "ref":
                options = options.changed(ref=commit)
            elif commit:
                options = options.changed(xpu_ops=f"{origin.location}@{commit}")
        return options

    def _publish(self, night: str) -> None:
        with locks.lock_entry(self.history.folder / ".publish"):
            records = self.history.records()
            apply_retention(self.history, records, self.matrix.keep, self.matrix.keep_bytes)
            write_reports(self.history, self.matrix.cells, records, night)


def _spec_of(cell: Cell) -> BuildSpec:
    options = cell.options.options
    # A ref may be of any release, so what depends on that cannot be judged yet.
    release_is_unknown = bool(options.ref) and not options.torch
    try:
        return make_spec(options, host_facts(), CheckoutFacts(), provisional=release_is_unknown)
    except UsageError as error:
        raise UsageError(f"The cell {cell.name}: {error.message}", error.fix) from error


def _moving(cell: Cell) -> dict[str, Origin]:
    """The refs that may move, by the option that will carry the commit."""
    options = cell.options.options
    origins = {"xpu_ops": ops_origin(options.xpu_ops)}
    is_at_release = not options.ref and (options.torch or options.source in ("", "upstream"))
    if not is_at_release:
        origins["ref"] = source_origin(options, recipes.release(recipes.DEFAULT_RELEASE).url)
    return {attribute: origin for attribute, origin in origins.items() if origin and source_kind(origin).is_a_ref}
