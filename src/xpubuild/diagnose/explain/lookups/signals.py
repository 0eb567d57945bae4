"""The signal or exit status that ended a process: memory, a crash, or a missing instruction."""

from functools import cache

from xpubuild.config.recipes import read_shipped
from xpubuild.diagnose.explain.advice import TABLES, Facts
from xpubuild.diagnose.explain.lookups.base import Lead, Row, Table
from xpubuild.diagnose.explain.search import Place

_SHELLS_OFFSET = 128
_WINDOWS_RANGE = 1 << 32


class Ending(Row, frozen=True, kw_only=True):
    names: tuple[str, ...]
    signal: int = 0
    windows_statuses: tuple[int, ...] = ()

    def spellings(self) -> set[str]:
        spellings = {name.lower() for name in self.names}
        if self.signal:
            # Python reports a signal as its negative, and a shell adds 128 to it.
            spellings |= {str(self.signal), str(-self.signal), str(_SHELLS_OFFSET + self.signal)}
        for status in self.windows_statuses:
            spellings |= {hex(status), str(status), str(status - _WINDOWS_RANGE)}
        return spellings


@cache
def table() -> Table[Ending]:
    return read_shipped(TABLES / "signals.toml", Table[Ending])


def look_up(place: Place, facts: Facts) -> Lead | None:
    for row in table().row:
        if place.names.get("signal", "").lower() in row.spellings():
            return table().lead(row)
    return None
