"""A failure of pip's or uv's resolver: the two pins in conflict, or the index that has the package."""

import re
from collections import defaultdict
from fnmatch import fnmatchcase
from functools import cache

from xpubuild.config.recipes import read_shipped
from xpubuild.diagnose.explain.advice import TABLES, Facts
from xpubuild.diagnose.explain.lookups.base import Lead, Row, Table
from xpubuild.diagnose.explain.package_lists import normalised
from xpubuild.diagnose.explain.search import Place

_NAME = r"[A-Za-z][\w.-]*"
# "torch 2.6.0 depends on a==1" is pip's wording, and "torch==2.6.0 depends on a==1" is uv's.
_PIN = rf"({_NAME}[ =]=?\d[\w.+]*|The user|you|your project) (?:depends on|requested|requires?) ({_NAME})([=<>~!]\S*\w)"


class Project(Row, frozen=True, kw_only=True):
    names: tuple[str, ...]
    index: str = ""


@cache
def table() -> Table[Project]:
    return read_shipped(TABLES / "requirements.toml", Table[Project])


def look_up(place: Place, facts: Facts) -> Lead | None:
    pins = _pins_in_conflict(" ".join(" ".join(place.around).split()))
    if pins:
        return Lead(table().advice["conflict"], Facts(values={"pins": pins}))
    if "package" not in place.names:
        return None
    package = normalised(place.names["package"])
    for project in table().row:
        if any(fnmatchcase(package, pattern) for pattern in project.names):
            return table().lead(project, package=package, index=project.index)
    return None


def _pins_in_conflict(text: str) -> str:
    """Two different demands on one package, as a phrase. Empty if the text has none."""
    demands: dict[str, dict[str, str]] = defaultdict(dict)
    for wanter, package, versions in re.findall(_PIN, text):
        who = wanter if wanter[-1].isdigit() or "+" in wanter else "the install command"
        demands[normalised(package)].setdefault(versions, f"{who} needs {package}{versions}")
    for by_versions in demands.values():
        if len(by_versions) > 1:
            first, second, *_ = by_versions.values()
            return f"{first}, but {second}"
    return ""
