"""A compiler's error: which repository owns the file, and what the message suggests."""

from functools import cache

from xpubuild.config.recipes import read_shipped
from xpubuild.diagnose.explain.advice import TABLES, Facts
from xpubuild.diagnose.explain.lookups.base import Lead, Row, Table, fits
from xpubuild.diagnose.explain.search import Place


class Directory(Row, frozen=True, kw_only=True):
    owner: str
    path: str
    # If given, the row fits only such a message.
    message: str = ""


@cache
def table() -> Table[Directory]:
    return read_shipped(TABLES / "sources.toml", Table[Directory])


def look_up(place: Place, facts: Facts) -> Lead | None:
    path, _, message = place.line.replace("\\", "/").partition("error")
    for row in table().row:
        if fits(row.path, path) and fits(row.message, message):
            return table().lead(row, owner=row.owner)
    return None
