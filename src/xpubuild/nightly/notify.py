"""One message a night, if there is news. An address is a secret, so only its number is ever shown."""

from collections.abc import Callable, Sequence

from xpubuild.files import printable
from xpubuild.nightly.history import History
from xpubuild.nightly.matrix import Matrix
from xpubuild.nightly.news import Item, News, news_in
from xpubuild.nightly.outcome import Outcome, Outcomes
from xpubuild.store import Stored, read_stored, write_stored
from xpubuild.templates import render

VARIABLE = "XPUBUILD_NOTIFY"


class _Notified(Stored, kw_only=True):
    KIND = "notified"
    items: list[str] = []


def is_whole(matrix: Matrix, outcomes: Sequence[Outcome]) -> bool:
    """Whether every cell is built and bisected, and every host that a suite names has tested it."""
    by_cell = {outcome.cell: outcome for outcome in outcomes}
    for cell in matrix.cells:
        outcome = by_cell.get(cell.name)
        if outcome is None or any(
            regression.awaits_bisect for host in outcome.hosts for regression in host.regressions
        ):
            return False
        if outcome.wheel and cell.named_hosts - {host.host for host in outcome.hosts if host.is_complete}:
            return False
    return True


class Notifier:
    def __init__(self, matrix: Matrix, addresses: list[str], say: Callable[[str], None]) -> None:
        self._matrix, self._addresses, self._say = matrix, addresses, say
        self._history = History(matrix.publish)
        self._outcomes = Outcomes(self._history)

    def notify(self, night: str, only_if_whole: bool) -> None:
        """For the holder of the published directory's lock."""
        if not (self._addresses and night) or self._notified(night):
            return
        late, outcomes = self._late_news(night), self._outcomes.on(night)
        if only_if_whole and not is_whole(self._matrix, outcomes):
            return
        news = news_in(outcomes)
        keys = [item.key for item in news.new + news.fixed]
        news.new += late.new
        news.fixed += late.fixed
        if (news.new or news.fixed) and not self._send(night, news):
            return
        write_stored(self._history.notified_file(night), _Notified(items=keys))

    def _late_news(self, night: str) -> News:
        """What a test host found after last night's message had gone."""
        nights = self._outcomes.nights
        if night not in nights[1:]:
            return News()
        last_night = nights[nights.index(night) - 1]
        notified = self._notified(last_night)
        if notified is None:
            return News()
        news = news_in(self._outcomes.on(last_night))

        def unsent(items: list[Item]) -> list[Item]:
            return [item for item in items if item.key not in notified.items]

        return News(new=unsent(news.new), fixed=unsent(news.fixed))

    def _notified(self, night: str) -> _Notified | None:
        return read_stored(self._history.notified_file(night), _Notified)

    def _send(self, night: str, news: News) -> bool:
        """Whether any address took it."""
        title, _, body = printable(render("nightly/news.txt", night=night, news=news, url=self._matrix.url)).partition(
            "\n"
        )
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
