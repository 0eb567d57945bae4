"""The pages of each night, of its cells and of their logs."""

import shlex
from pathlib import Path
from urllib.parse import quote

from xpubuild.files import printable, update_file, write_atomically
from xpubuild.nightly.good_wheels import good_wheel
from xpubuild.nightly.history import page_of_log
from xpubuild.nightly.night_result import NightResult
from xpubuild.nightly.outcome import Outcome, Outcomes
from xpubuild.nightly.problems import date_of
from xpubuild.nightly.results import GOOD_STATES
from xpubuild.templates import render
from xpubuild.wording import duration
from xpubuild.workdir.lock import NAME as LOCK_NAME

# If the matrix has no `url`, a page's script puts the address from which it was loaded in the place of this.
_UNKNOWN_ADDRESS = "ADDRESS/"


class Pages:
    def __init__(self, outcomes: Outcomes, url: str) -> None:
        self._outcomes, self._history = outcomes, outcomes.history
        self._address = url or _UNKNOWN_ADDRESS

    def outdated(self, tonight: str) -> list[str]:
        """Whoever changes a night deletes its page. The night before has links to it."""
        self._history.outdate_pages_of_other_releases()
        nights = self._outcomes.nights
        changed = {night for night in nights if night == tonight or not self._history.page_of(night).is_file()}
        return [night for place, night in enumerate(nights) if changed.intersection(nights[place : place + 2])]

    def write_night(self, result: NightResult) -> None:
        for outcome in result.cells:
            for run in outcome.hosts:
                self._write_log(outcome, run.log)
            page = self._history.cell_directory(*outcome.key) / "index.html"
            commands = {"install": self._install(outcome), "rebuild": self._rebuild(outcome)}
            self.write(
                page, "cell.html", result, outcome=outcome, neighbours=self._neighbours(*outcome.key), **commands
            )
        # Last, since it marks the night's pages as whole.
        self.write(self._history.page_of(result.night), "night.html", result)

    def write(self, file: Path, template: str, result: NightResult, **values: object) -> None:
        values = {"result": result, "neighbours": self._neighbours(result.night), **values}
        update_file(file, self._render(file, template, values))

    def _render(self, file: Path, template: str, values: dict[str, object]) -> str:
        shared = {
            "top": "../" * self._history.relative(file).count("/") or "./",
            "address": self._address,
            "unknown_address": _UNKNOWN_ADDRESS,
            "exists": self._history.holds,
            "page_of_log": page_of_log,
            "date": date_of,
            "duration": duration,
        }
        return printable(render(f"nightly/{template}", **shared, **values))

    def _neighbours(self, night: str, cell: str = "") -> dict[str, tuple[str, str]]:
        """The night before and the night after, each with the cell if it has a page there."""
        nights = self._outcomes.nights
        place = nights.index(night) if night in nights else 0
        beside = {"prev": place - 1, "next": place + 1}
        return {
            side: (nights[at], self._if_built(nights[at], cell)) for side, at in beside.items() if 0 <= at < len(nights)
        }

    def _if_built(self, night: str, cell: str) -> str:
        return cell if cell in self._outcomes.expected(night) and self._history.record(night, cell) else ""

    def _write_log(self, outcome: Outcome, name: str) -> None:
        if not self._history.holds(name):
            return
        log, page = self._history.directory / name, self._history.directory / page_of_log(name)
        if not page.is_file() or page.stat().st_mtime_ns <= log.stat().st_mtime_ns:
            values = {"outcome": outcome, "file_name": log.name, "text": log.read_text("utf-8", errors="replace")}
            write_atomically(page, self._render(page, "log.html", values))

    def _install(self, outcome: Outcome) -> str:
        if outcome.shown_state not in GOOD_STATES or not self._history.holds(outcome.wheel):
            return ""
        return good_wheel(outcome).command(self._address)

    def _rebuild(self, outcome: Outcome) -> str:
        if not self._history.holds(outcome.lock):
            return ""
        lock = shlex.quote(self._address + quote(outcome.lock))
        command = f"curl -fO {lock} && xpubuild build --fresh --lock {LOCK_NAME}"
        if any(map(self._history.holds, outcome.packs)):
            command += f" --from-nightly {shlex.quote(self._address)}"
        return command
