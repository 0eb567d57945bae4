"""Spots versions that do not belong together, in a log's package lists and paths."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from xpubuild.config import recipes
from xpubuild.config.recipes import read_shipped, series_of
from xpubuild.config.schema import Data
from xpubuild.diagnose.explain.advice import TABLES, Advice
from xpubuild.diagnose.explain.logtext import Line
from xpubuild.diagnose.explain.package_lists import listed_packages

_COLLECT_ENVS_TORCH = r"PyTorch version\s*: (\d\S+)"
_ONEAPI_DIRECTORY = r"(?i)oneapi[\\/]+(?:compiler[\\/]+|mkl[\\/]+)?(20\d\d\.\d)"
# A nightly or a build from source can need other versions than the release of its number.
_RELEASE = r"[\d.]+\+xpu"


class _Table(Data, frozen=True):
    advice: Advice
    same_series: tuple[str, ...]
    oneapi_packages: tuple[str, ...]
    tritons: tuple[str, ...]
    # For each package, the series that goes with each series of torch.
    series: dict[str, dict[str, str]]


class Listed(NamedTuple):
    version: str
    line: Line


class Mismatch(NamedTuple):
    sign: str
    line: Line
    sentence: str


@cache
def table() -> _Table:
    return read_shipped(TABLES / "versions.toml", _Table)


@cache
def _oneapi_by_series() -> dict[str, str]:
    found = {}
    for version in recipes.versions():
        toolchain = recipes.toolchain(recipes.release(version).toolchain)
        # The bundle of 2.4 and 2.5 has a number of its own, below any year. Its counterpart in conda tells the release.
        found[series_of(version)] = series_of(max(toolchain.version, toolchain.conda, key=recipes.numbers))
    return found


def releases_built_with(year: str) -> list[str]:
    return [series for series, oneapi in _oneapi_by_series().items() if year and oneapi.startswith(year)]


def oneapi_of(torch: str) -> str:
    """The oneAPI release that an official wheel was built with. Empty for any other torch."""
    if not re.fullmatch(_RELEASE, torch):
        return ""
    return _oneapi_by_series().get(series_of(torch), "")


def installed(lines: list[Line]) -> dict[str, Listed]:
    packages = {}
    for line in lines:
        if torch := re.search(_COLLECT_ENVS_TORCH, line.text):
            packages["torch"] = Listed(torch[1], line)
        for name, version in listed_packages([line.text]):
            packages[name] = Listed(version, line)
    return packages


def mismatches(packages: dict[str, Listed], lines: list[Line]) -> Iterator[Mismatch]:
    yield from _two_tritons(packages)
    if "torch" not in packages:
        return
    torch = packages["torch"]
    if re.search(r"\+(?:cu\d|rocm)", torch.version):
        yield Mismatch("other-torch", torch.line, f"torch {torch.version} is built for another vendor's GPUs.")
    yield from _companions(torch.version, packages)
    yield from _oneapi(torch.version, packages, lines)


def _two_tritons(packages: dict[str, Listed]) -> Iterator[Mismatch]:
    intels = [name for name in table().tritons if name in packages]
    if intels and "triton" in packages:
        sentence = f"triton and {intels[0]} are both installed, and overwrite each other's files."
        yield Mismatch("two-tritons", packages["triton"].line, sentence)


def _companions(torch: str, packages: dict[str, Listed]) -> Iterator[Mismatch]:
    series = series_of(torch)
    wanted = dict.fromkeys(table().same_series, series)
    if re.fullmatch(_RELEASE, torch):
        wanted |= {name: by_torch[series] for name, by_torch in table().series.items() if series in by_torch}
    for name, fitting in wanted.items():
        if name in packages and series_of(packages[name].version) != fitting:
            sentence = f"torch {torch} goes with {name} {fitting}, not {packages[name].version}."
            yield Mismatch("odd-companion", packages[name].line, sentence)


def _oneapi(torch: str, packages: dict[str, Listed], lines: list[Line]) -> Iterator[Mismatch]:
    fitting = oneapi_of(torch)
    if not fitting:
        return
    found = {name: packages[name] for name in table().oneapi_packages if name in packages}
    for line in lines:
        if directory := re.search(_ONEAPI_DIRECTORY, line.text):
            found.setdefault("the oneAPI in use", Listed(directory[1], line))
    for name, listed in found.items():
        if series_of(listed.version) != fitting:
            sentence = f"torch {torch} was built with oneAPI {fitting}, but {name} is {listed.version}."
            yield Mismatch("odd-oneapi", listed.line, sentence)
            return
