"""Asks ocloc what it knows."""

import re
from collections.abc import Mapping
from pathlib import Path

from xpubuild.system.machine import Machine


def known_targets(machine: Machine, ocloc: Path, env: Mapping[str, str]) -> set[str]:
    """The words of ocloc's help, among which are all the device names that it takes."""
    return set(re.findall(r"[a-z][a-z0-9-]*", machine.capture([str(ocloc), "compile", "--help"], env).everything))


def ip_versions(machine: Machine, ocloc: Path, target: str, env: Mapping[str, str]) -> list[str]:
    """The hardware versions that a device name stands for, such as 12.60.7. Empty if ocloc cannot say."""
    answer = machine.capture([str(ocloc), "ids", target], env)
    if answer.code:
        return []
    return [word for word in answer.text.split() if re.fullmatch(r"\d+\.\d+\.\d+", word)]
