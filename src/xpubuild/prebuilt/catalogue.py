"""The list of a nightly server's builds, and how near one of them is to the build in hand."""

from collections.abc import Iterable
from typing import Annotated

import msgspec

from xpubuild.cache.identity import Program
from xpubuild.environment.build import Build
from xpubuild.environment.host_programs import ccache_version
from xpubuild.files import short_digest
from xpubuild.redact import shown_value
from xpubuild.store import Stored
from xpubuild.system.pythons import line_of

NAME = "builds.json"
GCC, CCACHE = "gcc", "ccache"


class File(msgspec.Struct, frozen=True):
    path: str  # within the published directory
    # It names a directory on the reader's machine.
    sha256: Annotated[str, msgspec.Meta(pattern=r"^([0-9a-f]{64})?\Z")]


class Traits(Stored, kw_only=True):
    """What decides whether two builds compile the same. The tables go by the words that users are shown."""

    KIND = "build traits"
    tools: dict[str, str] = {}  # the most important first; one that is not known is absent
    variables: dict[str, str] = {}
    sources: dict[str, str] = {}
    epoch: int = 0  # the time of PyTorch's commit


class Published(msgspec.Struct, kw_only=True):
    wheel: File
    night: str = ""
    cell: str = ""
    commit: str = ""
    xpu_ops_commit: str = ""
    packs: list[File] = []  # of the compiler cache, the newest first
    traits: Traits = msgspec.field(default_factory=Traits)


class Catalogue(Stored, kw_only=True):
    KIND = "catalogue"
    builds: list[Published]  # oldest first


def traits_of(build: Build) -> Traits:
    """The compilers are known only once the env stage is done."""
    variables = build.spec.variables.environment
    return Traits(
        tools={name: value for name, value in _tools(build).items() if value},
        variables={name: shown_value(name, value) for name, value in variables.items()},
        sources=_sources(build),
        epoch=build.results.source().epoch,
    )


def _tools(build: Build) -> dict[str, str]:
    programs = build.results.env().programs

    def compiler(name: str) -> str:
        program = programs.get(name, Program())
        return program.identity and f"{program.version} ({program.identity[:8]})".strip()

    return {
        GCC: compiler("host"),
        CCACHE: ccache_version(build),
        "--device": build.options.device,
        "--profile": build.options.profile,
        "the SYCL compiler": compiler("sycl"),
        "ocloc": compiler("ocloc"),
        "--arch": build.spec.arch_list,
        "--pti": "on" if build.spec.pti else "off",
        "Python": line_of(build.python.version),
    }


def _sources(build: Build) -> dict[str, str]:
    resolved = build.resolved
    changes: list[object] = [patch.content for patch in resolved.patches]
    changes += [pin.edits_digest for pin in (resolved.source, resolved.ops) if pin and pin.edits]
    return {
        "the commit": resolved.source.identity[:12],
        "torch-xpu-ops": build.results.source().ops_commit[:12],
        "the digest of patches and edits": short_digest(changes)[:8] if changes else "",
    }


def differences(theirs: Traits, ours: Traits) -> dict[str, str]:
    """Each in words, by its name, with what matters most first."""
    pairs = {name: (theirs.tools[name], value) for name, value in ours.tools.items() if name in theirs.tools}
    for there, here in ((theirs.variables, ours.variables), (theirs.sources, ours.sources)):
        pairs |= {name: (there.get(name, ""), here.get(name, "")) for name in here | there}
    return {
        name: f"{name} is {there or 'absent'} there, and {here or 'absent'} here"
        for name, (there, here) in pairs.items()
        if there != here
    }


def nearest_to(ours: Traits, builds: Iterable[Published]) -> Published | None:
    """Of equals, the last."""

    def distance(build: Published) -> tuple[object, ...]:
        differing = differences(build.traits, ours).keys()
        return (
            [name in differing for name in ours.tools],
            len(differing - ours.tools.keys() - ours.sources.keys()),
            [name in differing for name in ours.sources],
            abs(build.traits.epoch - ours.epoch),
        )

    return min(reversed(list(builds)), key=distance, default=None)
