"""What differs between the lock files of two builds."""

import re
from collections.abc import Iterator, Mapping

import msgspec

from xpubuild.files import short_digest
from xpubuild.workdir.lock import Lock, LockedSource, LockedToolchain

# What only shows once it is installed.
INSTALLED = (
    "the compiler",
    "the Python package",
    "the source package",
    "the tag of",
    "the toolchain package",
    "PTI's package",
)


class Difference(msgspec.Struct, frozen=True):
    """None stands for what one of the builds did not have."""

    kind: str
    name: str
    old: str | None
    new: str | None

    def __str__(self) -> str:
        return f"{f'{self.kind} {self.name}'.strip()} was {self.old or 'absent'}, and is {self.new or 'absent'}"


def compare(old: Lock, new: Lock) -> Iterator[Difference]:
    """With what most often matters first."""
    was, now = _inputs(old), _inputs(new)
    for kind in was:
        for name in sorted(was[kind].keys() | now[kind].keys()):
            before, after = (brief(each[kind].get(name, "")) or None for each in (was, now))
            if before != after:
                yield Difference(kind, name, before, after)


def brief(value: object) -> str:
    """In words, with commits and checksums cut to 12 digits."""
    if isinstance(value, msgspec.Struct):
        value = list(msgspec.structs.astuple(value))
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return " ".join(filter(None, map(brief, value)))
    if isinstance(value, bool):
        return "on" if value else ""
    return re.sub(r"^([0-9a-f]{12})[0-9a-f]{20,}$", r"\1", str(value))


def _inputs(lock: Lock) -> dict[str, Mapping[str, object]]:
    sources = {"PyTorch": lock.source, "torch-xpu-ops": lock.ops, "oneDNN": lock.onednn}
    given = {name: source for name, source in sources.items() if source}
    toolchain = lock.toolchain or LockedToolchain(name="", version="", method="")
    return {
        "the source of": {name: source.pin.identity for name, source in given.items()},
        "the commit of": {each.path: each.commit for each in lock.repositories if each.path},
        "the edit of": {f"{name}'s {path}": edit for name, source in given.items() for path, edit in _edits(source)},
        "the patch": {patch.name: short_digest(patch.content) for patch in lock.patches},
        "the option": {f"--{name}": value for name, value in lock.options.items()},
        "the variable": lock.variables,
        "the": {
            "toolchain": [toolchain.name, toolchain.version, toolchain.method],
            "host": lock.host,
            "driver stream": lock.driver,
            "user's own recipe": lock.own_recipe,
            "version of Python": lock.python,
            "version of xpubuild": lock.xpubuild,
        },
        "the compiler": lock.compilers,
        "the toolchain package": toolchain.packages,
        "PTI's package": toolchain.pti_packages,
        "the installer": toolchain.checksums,
        "ocloc's package": lock.ocloc_packages,
        "the system package": lock.system_packages,
        "the Python package": lock.python_packages,
        "the source package": lock.source_packages,
        "the tag of": lock.clones,
        "the companion": lock.companions,
        "the suite": {suite.name: short_digest(msgspec.json.encode(suite)) for suite in lock.suites},
    }


def _edits(source: LockedSource) -> Iterator[tuple[str, str]]:
    for path, edit in source.pin.edits.items():
        yield path, short_digest(edit.mode, edit.content) if edit.mode else "a deletion"
