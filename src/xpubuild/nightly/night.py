"""One night: fix the refs, build or test this shard's cells, bisect what broke, publish, and notify."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from xpubuild.engine.events import Listener
from xpubuild.errors import UsageError, XpubuildError
from xpubuild.files import remove, short_digest, slug
from xpubuild.nightly.auto_bisect import AutoBisect
from xpubuild.nightly.cell import CellRun
from xpubuild.nightly.good_wheels import GoodWheel
from xpubuild.nightly.gpu_host import HostTest, awaits_test
from xpubuild.nightly.history import History
from xpubuild.nightly.matrix import Cell, Matrix, hosts_by_cell, shard_of
from xpubuild.nightly.night_result import NightResult, result_of
from xpubuild.nightly.notify import VARIABLE, Notifier
from xpubuild.nightly.outcome import Outcome, Outcomes
from xpubuild.nightly.refs import at_commits, commits_among, moving
from xpubuild.nightly.reports import write_reports
from xpubuild.nightly.results import BUILDER, Record
from xpubuild.nightly.retention import apply_retention
from xpubuild.pipeline.prepare import workdir_of
from xpubuild.resolve.build_spec import BuildSpec
from xpubuild.resolve.facts import CheckoutFacts
from xpubuild.resolve.make_spec import make_spec
from xpubuild.resolve.source import Origin
from xpubuild.store import Stored, read_stored, write_stored
from xpubuild.system import cancel, locks
from xpubuild.system.facts import host_facts
from xpubuild.vcs.mirrors import Mirrors
from xpubuild.workdir import in_use, ownership
from xpubuild.workdir.cache_directory import use_cache

# After this long, the next timer has a new night to build, and should not finish an old one.
RESUME_SECONDS = 20 * 3600
# Publishing reads the whole history, so between cells it is done only so many times in a night.
MOST_PUBLICATIONS = 20


class _Unfinished(Stored, kw_only=True):
    KIND = "unfinished night"
    night: str
    began: float


class Nightly:
    def __init__(self, matrix: Matrix, shard: str, date: str, say: Callable[[str], None]) -> None:
        self.matrix, self.date, self.say = matrix, date, say
        self.cells = shard_of(matrix.cells, shard)
        self.history = History(matrix.publish)
        self.top = workdir_of(matrix.options)
        self.own = self.top / "nightly" / slug(shard.replace("/", "-of-") or "all")
        self._last_good: list[GoodWheel] = []  # as last published
        self.addresses = [*matrix.notify, *os.environ.get(VARIABLE, "").split()]

    def check(self) -> list[str]:
        """A mistake in the matrix should show at once, and not at three in the morning.

        Gives the distros of this shard's cells that this host cannot build.
        """
        specs = {cell.name: _spec_of(cell) for cell in self.matrix.cells}
        self.history.refuse_foreign()
        own_specs = [specs[cell.name] for cell in self.cells]
        return sorted({spec.distro.title for spec in own_specs if not spec.can_run_here})

    def run(self, only: str = "") -> list[Outcome]:
        """The night's outcome for this shard's cells. `only` is "refs", "reports" or "notify"."""
        with self._holding(self.own):
            night = self._last_night() if only in ("reports", "notify") else self._open_night(to_build=not only)
            if not only:
                self._notify_of_the_night_before(night)
                self._build_cells(night)
                self._bisect(BUILDER, self._own_records(night))
            self._publish(night)
            if only != "refs":
                self._notify(night, only_if_whole=only != "notify")
            if not only:
                remove(self.own / "unfinished.json")
        return list(map(self._outcomes().of, self._own_records(night)))

    def awaiting_test(self, host: str) -> list[tuple[Cell, Record]]:
        """Each cell's newest wheel, or that of the given date, unless this host has tested it."""
        return [(cell, record) for cell, record in self._newest() if awaits_test(self.history, cell, record, host)]

    def test(self, host: str, listener: Listener) -> list[Outcome]:
        if not self.history.nights():
            raise UsageError(f"No night is published in {self.history.directory}.", "Check `publish` in the matrix.")
        directory = self.own.with_name(f"test-{slug(host)}-{self.own.name}")
        with self._holding(directory):
            for cell, record in self.awaiting_test(host):
                self.say(f"{cell.name}: tests the wheel of {record.night}")
                test = HostTest(cell, record, self.history, host, directory / "work", listener)
                result = test.run(bisects=host in self.matrix.bisecting_hosts)
                self.say(f"{cell.name}: {' '.join(result.complaints) or 'passed'}")
                self._publish(self._last_night())
            records = [record for _, record in self._newest()]
            self._bisect(host, records)
            self._publish(self._last_night())
            self._notify(self._last_night(), only_if_whole=True)
        return list(map(self._outcomes().of, records))

    def result(self, cells: list[Outcome]) -> NightResult:
        """This shard's part of the night, from what `run` or `test` gave."""
        night = cells[0].night if cells else self._last_night()
        expected = hosts_by_cell(self.cells)
        result = result_of(self._outcomes(), night, cells, expected)
        result.last_good = [wheel for wheel in self._last_good if wheel.cell in expected]
        return result

    def _outcomes(self) -> Outcomes:
        return Outcomes(self.history, self.matrix.cells)

    @contextmanager
    def _holding(self, directory: Path) -> Iterator[None]:
        ownership.refuse_foreign(self.top)
        self.history.claim()
        ownership.claim(self.top)
        in_use.use(self.top)
        directory.mkdir(parents=True, exist_ok=True)
        with cancel.deferred_signals(), ownership.lock_workdir(directory):
            yield

    def _newest(self) -> list[tuple[Cell, Record]]:
        nights = [night for night in reversed(self.history.nights()) if night.startswith(self.date)]
        newest = []
        for cell in self.cells:
            record = next(filter(None, (self.history.record(night, cell.name) for night in nights)), None)
            if record:
                newest.append((cell, record))
        return newest

    def _own_records(self, night: str) -> list[Record]:
        names = {cell.name for cell in self.cells}
        return [record for record in self.history.records_on(night) if record.cell in names]

    def _last_night(self) -> str:
        return "".join(self.history.nights()[-1:])

    def _open_night(self, to_build: bool) -> str:
        """Goes on with a night that a kill cut short, or that another shard began; else begins one."""
        with locks.lock_entry(self.history.directory / ".publish"):
            night = self._unfinished_night()
            if not night:
                night = self._name_for_tonight()
                if to_build:
                    write_stored(self.own / "unfinished.json", _Unfinished(night=night, began=time.time()))
            self._fix_refs(night)
        return night

    def _unfinished_night(self) -> str:
        state = read_stored(self.own / "unfinished.json", _Unfinished)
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
            for origin in moving(cell).values():
                if origin.key not in refs:
                    refs[origin.key] = self._resolve(cell, origin)
        known = {key: commit for key, commit in refs.items() if commit}
        self.history.store_night(night, known, hosts_by_cell(self.matrix.cells))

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
        if self.history.record(night, cell.name):
            return
        workdir = self._workdir_of(cell)
        self.say(f"{cell.name}: starts in {workdir}")
        options = at_commits(cell, commits_among(cell, self.history.night(night).refs))
        run = CellRun(cell, options, workdir, self.history, night, lambda stage: self.say(f"{cell.name}: {stage}"))
        record = run.run(BUILDER in self.matrix.bisecting_hosts, self.matrix.publishes_cache)
        self.say(". ".join(filter(None, [f"{cell.name}: {record.state}", " ".join(record.result.complaints)])))

    def _bisect(self, host: str, records: list[Record]) -> None:
        """After all cells, so that no wheel waits for it."""
        results = (self.history.result(record, host) for record in records)
        if host not in self.matrix.bisecting_hosts or all(result.good for result in results if result):
            return
        self._publish(max((record.night for record in records), key=self.history.nights().index))
        cells = {cell.name: cell for cell in self.cells}
        auto_bisect = AutoBisect(self.history, host, self.matrix.bisect_seconds, self.say)
        for record in records:
            auto_bisect.search(cells[record.cell], record, self._workdir_of(cells[record.cell]))

    def _workdir_of(self, cell: Cell) -> Path:
        if os.name == "nt":
            # Windows leaves no room for a long name in the source path.
            return self.top / "cells" / short_digest(cell.name)[:6]
        return self.top / "cells" / cell.name

    def _publish(self, night: str) -> None:
        with locks.lock_entry(self.history.directory / ".publish"):
            summaries = self.history.summaries()
            apply_retention(self.history, summaries, self.matrix.keep, self.matrix.keep_bytes)
            result = write_reports(self.history, self.matrix.cells, summaries, night, self.matrix.url)
            self._last_good = result.last_good

    def _notify(self, night: str, only_if_whole: bool) -> None:
        with locks.lock_entry(self.history.directory / ".publish"):
            Notifier(self.matrix, self.addresses, self.say).notify(night, only_if_whole)

    def _notify_of_the_night_before(self, night: str) -> None:
        """Its message may still be waiting for a machine that died."""
        nights = self.history.nights()
        for earlier in nights[: nights.index(night)][-1:]:
            self._notify(earlier, only_if_whole=False)


def _spec_of(cell: Cell) -> BuildSpec:
    # A Linux test host that emulates never runs the matrix's Windows cells.
    options = cell.options.options.changed(emulate=None)
    # A ref may be of any release, so what depends on that cannot be judged yet.
    release_is_unknown = bool(options.ref) and not options.torch
    try:
        return make_spec(options, host_facts(), CheckoutFacts(), provisional=release_is_unknown)
    except UsageError as error:
        raise UsageError(f"The cell {cell.name}: {error.message}", error.fix) from error
