"""Picks the published wheels that this machine can install."""

import os
import platform
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from xpubuild.errors import UsageError
from xpubuild.prebuilt.catalogue import Published
from xpubuild.prebuilt.server import name_of
from xpubuild.wording import some_of


class Candidate(NamedTuple):
    build: Published
    version: Version
    pythons: set[str]  # such as 3.11 or 3.14t; empty for any

    def is_for(self, python: str) -> bool:
        return not self.pythons or python in self.pythons


def candidates(builds: Iterable[Published], device: str = "") -> Iterator[Candidate]:
    """Those for this system, and for `device` if it is given."""
    system = "win" if os.name == "nt" else "linux"
    for build in builds:
        try:
            _, version, _, tags = parse_wheel_filename(name_of(build.wheel))
        except ValueError:
            continue
        tags = frozenset(
            tag for tag in tags if system in tag.platform and tag.platform.endswith(platform.machine().lower())
        )
        # Both PyTorch's wheels and ours name their device first in the local version.
        if tags and (version.local or device).startswith((device, "git")):
            pythons = {f"3.{tag.interpreter[3:]}" + "t" * tag.abi.endswith("t") for tag in tags if tag.abi != "none"}
            yield Candidate(build, version, pythons)


def of_version(found: list[Candidate], version: str, python: str, where: str) -> Published:
    """The newest with that version, or with any if it is empty; for `python` if there is one."""
    try:
        wanted = SpecifierSet(version and f"=={version}", prereleases=True)
    except InvalidSpecifier:
        fix = "Give --wheel a file, or a version such as 2.6.0.dev20241101."
        raise UsageError(f"`{version}` is neither a wheel nor a version.", fix) from None
    matching = [each for each in reversed(found) if each.version in wanted]
    if not matching:
        newest = sorted({each.version for each in found}, reverse=True)
        fix = f"It has {some_of(map(str, newest[:3]))}." if newest else "Check --from-nightly and --device."
        raise UsageError(f"{where} has no wheel {version and f'of {version} '}for this machine.", fix)
    return max(matching, key=lambda each: (each.is_for(python), Version(each.version.public))).build
