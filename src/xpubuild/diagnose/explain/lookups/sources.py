"""A compiler's error: which repository owns the file, and what the message suggests."""

from functools import cache

from xpubuild.diagnose.explain.advice import TABLES, Facts, read_knowledge
from xpubuild.diagnose.explain.lookups.base import Lead, Row, Table, fits
from xpubuild.diagnose.explain.search import Place


class Folder(Row, frozen=True, kw_only=True):
    owner: str
    path: str
    # If given, the row fits only such a message.
    message: str = ""


@cache
def table() -> Table[Folder]:
    return read_knowledge(TABLES / "sources.toml", Table[Folder])


def look_up(place: Place, facts: Facts) -> Lead | None:
    path, _, message = place.line.replace("\\", "/").partition("error")
    for row in table().row:
        if fits(row.path, path) and fits(row.message, message):
            return table().lead(row, owner=row.owner)
    return None
