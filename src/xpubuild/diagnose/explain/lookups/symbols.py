"""An undefined symbol or symbol version: whose it is, who wanted it, and so which two parts do not match."""

import re
from functools import cache

from xpubuild.config.recipes import read_shipped
from xpubuild.diagnose.explain.advice import TABLES, Facts
from xpubuild.diagnose.explain.lookups.base import Lead, Row, Table, fits
from xpubuild.diagnose.explain.search import Place

_LIBRARY = r"[\w.+-]+\.(?:so|dll|pyd|o|obj|a|lib)\b[.\d]*"


class Namespace(Row, frozen=True, kw_only=True):
    owner: str
    symbol: str
    # If given, the row fits only a file of such a name that wants the symbol.
    wanted_by: str = ""


@cache
def table() -> Table[Namespace]:
    return read_shipped(TABLES / "symbols.toml", Table[Namespace])


def look_up(place: Place, facts: Facts) -> Lead | None:
    symbol, wanter = place.names["symbol"], _wanter(place)
    for row in table().row:
        if fits(row.symbol, symbol) and fits(row.wanted_by, wanter):
            return table().lead(row, owner=row.owner, wanter=wanter or "the program")
    return None


def _wanter(place: Place) -> str:
    """The file that needs the symbol. Empty if the line does not name it."""
    where, _, after = place.line.partition(place.names["symbol"])
    # Before a missing version, the loader names the library that lacks it.
    if re.search(r"version .?$", where):
        where = after.partition("required by")[2]
    files = re.findall(_LIBRARY, where)
    return files[-1] if files else ""
