"""One message a night, if there is news. An address is a secret, so only its number is ever shown."""

from collections.abc import Callable

from xpubuild.files import printable
from xpubuild.nightly.history import History
from xpubuild.nightly.matrix import Matrix
from xpubuild.nightly.night_result import NightResult, whole_night
from xpubuild.nightly.outcome import Outcomes
from xpubuild.nightly.problems import Problem, date_of
from xpubuild.store import Stored, read_stored, write_stored
from xpubuild.templates import render

VARIABLE = "XPUBUILD_NOTIFY"


class _Notified(Stored, kw_only=True):
    KIND = "notified"
    items: list[str] = []


class Notifier:
    def __init__(self, matrix: Matrix, addresses: list[str], say: Callable[[str], None]) -> None:
        self._matrix, self._addresses, self._say = matrix, addresses, say
        self._history = History(matrix.publish)
        self._outcomes = Outcomes(self._history, matrix.cells)

    def notify(self, night: str, only_if_whole: bool) -> None:
        """For the holder of the published directory's lock."""
        if not (self._addresses and night) or self._notified(night):
            return
        late_failures, late_fixes = self._late_news(night)
        result = whole_night(self._outcomes, night)
        if only_if_whole and not result.is_final:
            return
        keys = [key for problem in result.new + result.fixed for key in problem.news_keys]
        late = {place.origin for problem in late_failures for place in problem.places}
        result.still_failing = [old for old in result.still_failing if old.places[0].origin not in late]
        result.new += late_failures
        result.fixed += late_fixes
        if (result.new or result.fixed) and not self._send(result):
            return
        write_stored(self._history.notified_file(night), _Notified(items=keys))

    def _late_news(self, night: str) -> tuple[list[Problem], list[Problem]]:
        """What a test host found broken, and fixed, after last night's message had gone."""
        nights = self._outcomes.nights
        if night not in nights[1:]:
            return [], []
        last_night = nights[nights.index(night) - 1]
        notified = self._notified(last_night)
        if notified is None:
            return [], []
        result = whole_night(self._outcomes, last_night)

        def unsent(problems: list[Problem]) -> list[Problem]:
            return [problem for problem in problems if set(problem.news_keys) - set(notified.items)]

        return unsent(result.new), unsent(result.fixed)

    def _notified(self, night: str) -> _Notified | None:
        return read_stored(self._history.notified_file(night), _Notified)

    def _send(self, result: NightResult) -> bool:
        """Whether any address took it."""
        text = render("nightly/news.txt", result=result, url=self._matrix.url, date=date_of)
        title, _, body = printable(text).partition("\n")
        delivered = [_deliver(address, title, body.strip()) for address in self._addresses]
        for number, has_taken_it in enumerate(delivered, 1):
            if not has_taken_it:
                self._say(f"The message could not be sent to address {number} of {len(delivered)}.")
        return any(delivered)


def is_address(address: str) -> bool:
    import apprise

    return bool(apprise.Apprise().add(address))


def _deliver(address: str, title: str, body: str) -> bool:
    import apprise

    service = apprise.Apprise()
    try:
        return bool(service.add(address) and service.notify(body, title, body_format=apprise.NotifyFormat.TEXT))
    except Exception:
        # Whatever one of its hundred plugins raises may quote the address, and must not fail the night.
        return False
