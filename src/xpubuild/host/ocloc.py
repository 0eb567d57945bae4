"""Asks ocloc what it knows."""

import re
from collections.abc import Mapping
from pathlib import Path

from xpubuild.host.machine import Machine


def known_targets(machine: Machine, ocloc: Path, env: Mapping[str, str]) -> set[str]:
    """The words of ocloc's help, among which are all the device names that it takes."""
    return set(re.findall(r"[a-z][a-z0-9-]*", machine.capture([str(ocloc), "compile", "--help"], env).everything))
