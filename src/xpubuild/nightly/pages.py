"""The page of each night, and of each cell in it."""

import shlex
from pathlib import Path
from urllib.parse import quote

from xpubuild.files import printable, update_file
from xpubuild.formats.lock import NAME as LOCK_NAME
from xpubuild.nightly.history import History
from xpubuild.nightly.news import news_in
from xpubuild.nightly.outcome import Outcome, Outcomes
from xpubuild.render.templates import render


class Pages:
    def __init__(self, history: History, url: str) -> None:
        """`url` is where the published directory is served, if that is known."""
        self._history, self._url = history, url

    def write_all_that_changed(self, outcomes: Outcomes, tonight: str) -> None:
        """Whoever changes an earlier night deletes its page."""
        for night in outcomes.nights:
            if night == tonight or not self._history.page_of(night).is_file():
                self._write_night(night, outcomes.on(night))

    def _write_night(self, night: str, outcomes: list[Outcome]) -> None:
        history = self._history
        for outcome in outcomes:
            page = history.cell_directory(night, outcome.cell) / "index.html"
            self._write(page, "cell", outcome=outcome, news=news_in([outcome]), rebuild=self._rebuild(outcome))
        # Last, since it marks the night's pages as whole.
        tonight = {outcome.cell: outcome for outcome in outcomes}
        self._write(history.page_of(night), "night", night=night, tonight=tonight, news=news_in(outcomes))

    def _write(self, page: Path, template: str, **values: object) -> None:
        update_file(page, printable(render(f"nightly/{template}.html", exists=self._history.holds, **values)))

    def _rebuild(self, outcome: Outcome) -> str:
        if not self._history.holds(outcome.lock):
            return ""
        if not self._url:
            return shlex.join(["xpubuild", "build", "--lock", str(self._history.directory / outcome.lock)])
        return f"curl -fO {shlex.quote(self._url + quote(outcome.lock))} && xpubuild build --lock {LOCK_NAME}"
