"""The GPU driver that a report names, this host's, and how they differ."""

import re
from collections.abc import Iterable, Iterator

import msgspec

from xpubuild.config.recipes import numbers
from xpubuild.provision import driver_versions
from xpubuild.repro.mentions import Mentions, facts_of_package, vocabulary
from xpubuild.repro.paste import Line
from xpubuild.resolve.facts import HostFacts

RUNTIME = "compute runtime"
LOADER = "Level Zero loader"
WINDOWS = "Windows driver"
# The number that Intel gives to a whole set of Linux packages, such as 803.61. No host knows it of itself.
_RELEASE = "driver release"

_SUFFIX = r"(?:[.+~-][\w.+~-]{0,40})?"
_WINDOWS_VERSION = r"(?<![\d.])\d\d\.\d{1,2}\.10\d\.\d{4}(?!\d)"
# Level Zero calls 1.6.33578 what OpenCL and the packages call 25.18.33578. The last number is the build in both.
_RUNTIME_VERSION = rf"(?<![\d.])\d{{1,2}}\.\d{{1,2}}\.0?\d{{5}}(?!\d){_SUFFIX}"
_LOADER_VERSION = rf"^1\.\d{{1,2}}\.\d{{1,2}}(?!\d){_SUFFIX}"
_RELEASE_VERSION = r"(?i)(?:^|\(|(?:agama|lts2?|rolling)[a-z -]{0,12})(\d{3,4}(?:\.\d{1,3})?)(?![\d.])"
# What torch and sycl-ls print of the driver that they have loaded.
_IN_USE = rf"(?:driver_version=['\"‘’]|^\[\w*level_zero:gpu.*\[)({_RUNTIME_VERSION})"
# A hostile report could name any number of them.
_MOST_PARTS = 12


class DriverPart(msgspec.Struct, frozen=True):
    """`name` says where the version comes from, such as a package."""

    kind: str
    name: str
    version: str

    def __str__(self) -> str:
        if not self.name:
            return f"{self.kind} {self.version}"
        return f"{self.kind} {self.version} ({self.name})"


class Comparison(msgspec.Struct):
    reporter: list[DriverPart]
    host: list[DriverPart]
    differences: list[str]


def reporters_driver(lines: list[Line], mentions: Mentions) -> list[DriverPart]:
    """Of several parts of one kind, the first is the likeliest to have run."""
    parts = list(_printed_parts(lines))
    for fact in ("driver", "loader"):
        for mention in mentions[fact]:
            parts += _parts(fact, mention.name, mention.value.text)
    return _without_repeats(parts)[:_MOST_PARTS]


def hosts_driver(host: HostFacts) -> list[DriverPart]:
    parts = []
    on_windows = host.identity.startswith("windows")
    if on_windows or host.wsl:
        parts += [DriverPart(WINDOWS, "", version) for version in driver_versions.of_windows()]
    if on_windows:
        return _without_repeats(parts)
    names = vocabulary().packages["driver"] | vocabulary().packages["loader"]
    for name, version in driver_versions.of_packages(names).items():
        parts += _parts(facts_of_package(name)[0], name, version)
    # A driver that was built from source is in no package.
    for name, version in driver_versions.of_libraries().items():
        parts += [part for part in _parts("loader", name, version) if not _first(parts, part.kind)]
    return _without_repeats(parts)


def compare(reporter: list[DriverPart], host: list[DriverPart]) -> Comparison:
    return Comparison(reporter, host, list(_differences(reporter, host)))


def described(parts: list[DriverPart]) -> str:
    return ", ".join(map(str, parts))


def _printed_parts(lines: list[Line]) -> Iterator[DriverPart]:
    for line in lines:
        if found := re.search(_WINDOWS_VERSION, line.text):
            yield DriverPart(WINDOWS, "", found[0])
        if found := re.search(_IN_USE, line.text):
            yield DriverPart(RUNTIME, "in use", found[1])


def _parts(fact: str, name: str, text: str) -> list[DriverPart]:
    """The form of a version tells what it is the version of."""
    if not re.fullmatch(r"[a-z\d]+(?:[_.-][a-z\d]+)+|libze1", name):
        name = ""  # A label such as "Driver version" says no more than the kind does.
    if found := re.search(_RUNTIME_VERSION, text):
        return [DriverPart(RUNTIME, name, found[0].rstrip("."))]
    if fact == "loader" and (found := re.search(_LOADER_VERSION, text)):
        return [DriverPart(LOADER, name, found[0].rstrip("."))]
    if fact == "driver" and (found := re.search(_RELEASE_VERSION, text)):
        return [DriverPart(_RELEASE, "", found[1])]
    return []


def _without_repeats(parts: Iterable[DriverPart]) -> list[DriverPart]:
    first_of_each: dict[tuple[str, str], DriverPart] = {}
    for part in parts:
        first_of_each.setdefault((part.kind, part.version), part)
    return list(first_of_each.values())


def _first(parts: list[DriverPart], kind: str) -> DriverPart | None:
    return next((part for part in parts if part.kind == kind), None)


def _differences(reporter: list[DriverPart], host: list[DriverPart]) -> Iterator[str]:
    if not reporter:
        yield "The report names no driver to compare with this host's."
        return
    if not host:
        yield "This host has no Intel GPU driver, so it can build the wheel but not run it on a GPU."
        return
    pairs = [(_first(reporter, kind), _first(host, kind)) for kind in (WINDOWS, RUNTIME, LOADER)]
    sentences = [_difference(theirs, ours) for theirs, ours in pairs if theirs and ours]
    yield from sentences or ["The report and this host name different parts of the driver, which cannot be compared."]


def _difference(theirs: DriverPart, ours: DriverPart) -> str:
    if _age(ours) == _age(theirs):
        return f"This host's {ours.kind} is the same build as the reporter's."
    relation = "newer" if _age(ours) > _age(theirs) else "older"
    return f"This host's {ours.kind}, {_number(ours)}, is {relation} than the reporter's, {_number(theirs)}."


def _number(part: DriverPart) -> str:
    if part.kind == RUNTIME:
        return f"build {_age(part)[0]}"
    return part.version


def _age(part: DriverPart) -> tuple[int, ...]:
    """The numbers that every way of writing the version has, and that grow with time."""
    version = numbers(part.version)
    return {RUNTIME: version[2:3], WINDOWS: version[2:4], LOADER: version[:3]}[part.kind]
