"""A missing library, header, program or Python module: which component supplies it, and how to get that."""

import re
from collections import defaultdict
from fnmatch import fnmatchcase
from functools import cache
from typing import Literal

from xpubuild.config.recipes import read_shipped
from xpubuild.diagnose.explain.advice import TABLES, Facts
from xpubuild.diagnose.explain.lookups.base import Lead, Row, Table
from xpubuild.diagnose.explain.search import Place
from xpubuild.diagnose.explain.versions import releases_built_with

Manager = Literal["pip", "conda", "apt", "dnf", "zypper"]
_ON_WINDOWS = ("pip", "conda")


class Component(Row, frozen=True, kw_only=True):
    title: str
    files: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    packages: dict[Manager, str] = {}
    # The year of the oneAPI release that a numbered file belongs to.
    oneapi: dict[str, str] = {}


@cache
def table() -> Table[Component]:
    return read_shipped(TABLES / "files.toml", Table[Component])


def look_up(place: Place, facts: Facts) -> Lead | None:
    name = _missing(place.names)
    for component in table().row:
        patterns = component.modules if "module" in place.names else component.files
        if not any(_is_named(name, pattern) for pattern in patterns):
            continue
        year = next((year for pattern, year in component.oneapi.items() if _is_named(name, pattern)), "")
        return table().lead(
            component,
            file=name,
            component=component.title,
            packages=_packages(component, facts),
            release=_release(year),
            year=year,
        )
    return None


def _missing(names: dict[str, str]) -> str:
    if "linked" in names:
        return f"lib{names['linked']}.so"
    return names.get("module") or names["file"]


def _is_named(name: str, pattern: str) -> bool:
    """A pattern fits the end of a path, from any of its directories on."""
    path = "/" + re.sub(r"[\\/]+", "/", name).lower()
    return fnmatchcase(path, f"*/{pattern.lower()}")


def _packages(component: Component, facts: Facts) -> str:
    """Such as "tbb (pip, conda) or libtbb12 (apt)"."""
    managers = defaultdict(list)
    for manager, package in component.packages.items():
        if manager in _ON_WINDOWS or not facts.meet("windows"):
            managers[package].append(manager)
    return " or ".join(f"{package} ({', '.join(names)})" for package, names in managers.items()) or component.title


def _release(year: str) -> str:
    series = releases_built_with(year)
    if not series:
        return f"oneAPI {year}"
    return f"oneAPI {year}, the release of PyTorch {series[0]} to {series[-1]}"
