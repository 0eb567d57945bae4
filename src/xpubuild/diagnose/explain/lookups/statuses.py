"""A status of Level Zero, Unified Runtime, PI, OpenCL or oneDNN, by name or number: what it means."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from xpubuild.config.recipes import read_shipped
from xpubuild.diagnose.explain.advice import TABLES, Facts
from xpubuild.diagnose.explain.lookups.base import Lead, Row, Table
from xpubuild.diagnose.explain.search import Place


class Interface(NamedTuple):
    title: str
    prefix: str


# By the key of a row, which is also the name of the group in which a rule finds a number.
INTERFACES = {
    "ze": Interface("Level Zero", "ZE_RESULT_ERROR_"),
    "ur": Interface("Unified Runtime, under SYCL,", "UR_RESULT_ERROR_"),
    "cl": Interface("OpenCL", "CL_"),
    "pi": Interface("PI, the layer under SYCL up to oneAPI 2024,", "PI_ERROR_"),
    "dnnl": Interface("oneDNN", "dnnl_"),
}


class Status(Row, frozen=True, kw_only=True):
    means: str
    ze: dict[str, int] = {}
    ur: dict[str, int] = {}
    cl: dict[str, int] = {}
    pi: dict[str, int] = {}
    dnnl: dict[str, int] = {}

    def codes(self) -> Iterator[tuple[str, str, int]]:
        """The interface, the whole name and the number of each."""
        for key, interface in INTERFACES.items():
            for name, number in getattr(self, key).items():
                yield key, interface.prefix + name, number


@cache
def table() -> Table[Status]:
    return read_shipped(TABLES / "statuses.toml", Table[Status])


def look_up(place: Place, facts: Facts) -> Lead | None:
    for status in table().row:
        for key, name, number in status.codes():
            if place.names.get("status", "").lower() == name.lower() or _number(place.names.get(key, "")) == number:
                return table().lead(status, interface=INTERFACES[key].title, status=name, means=status.means)
    return None


def _number(text: str) -> int | None:
    # Level Zero's numbers are often printed in hexadecimal without the 0x. In decimal they have ten digits.
    if re.fullmatch(r"(?i)0x[\da-f]+|7[\da-f]{7}", text):
        return int(text, 16)
    if re.fullmatch(r"-?\d+", text):
        return int(text)
    return None
