"""Runs the steps of a kernel's compile in the place of the SYCL driver, for the same object in less time.

The driver runs a pass for each GPU target and then the host's, one after the other. They take a third of the time each.
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from typing import Callable, List

from xpubuild.cache.commands import TARGETS, take, value_of
from xpubuild.cache.running import free_slot

# As Python 3.8 spells it.
Run = Callable[[List[str]], int]
# A device pass writes these for the host's pass, and each overwrites those of the one before.
FOR_THE_HOST = ("-fsycl-int-header=", "-fsycl-int-footer=")


def run_passes(command: list[str], run: Run) -> int:
    """`run` runs a command, and shows its messages."""
    if "," not in "".join(word for word in command if word.startswith(TARGETS)):
        return run(command)
    output = value_of(command, "-o")
    with tempfile.TemporaryDirectory(dir=os.path.dirname(os.path.abspath(output))) as directory:
        plan = plan_of(command, directory)
        # The 2024 driver begins by preprocessing the source into the object, which the last step overwrites.
        steps = [step for step in steps_in(plan) if not ("-E" in step and value_of(step, "-o") == output)]
        passes = [step for step in steps if "-fsycl-is-device" in step]
        if len(passes) != 2 or passes != steps[:2]:
            return run(command)
        show_warnings(plan)
        for device_pass in passes:
            os.makedirs(os.path.dirname(value_of(device_pass, "-o")), exist_ok=True)
        first, second, *host, bundle = steps
        return run_beside(first, [second, *host], run) or run(bundle)


def plan_of(command: list[str], directory: str) -> str:
    """What the driver would run, with its temporary files in that directory. Empty if it refuses the command."""
    plan = subprocess.run([*command, "-###"], capture_output=True, env={**os.environ, "TMPDIR": directory})
    return "" if plan.returncode else os.fsdecode(plan.stderr)


def show_warnings(plan: str) -> None:
    sys.stderr.writelines(re.findall(r"(?m)^\S+: [a-z ]*warning.*\n", plan))


def steps_in(plan: str) -> list[list[str]]:
    quoted = [re.findall(r'"((?:[^"\\]|\\.)*)"', line) for line in plan.split("\n") if line.startswith(' "')]
    return [[re.sub(r"\\(.)", r"\1", word) for word in words] for words in quoted]


def run_beside(device_pass: list[str], others: list[list[str]], run: Run) -> int:
    """Makes the result of a device pass, and runs the other steps, of which the first is the other device pass."""
    if without_target(device_pass) == without_target(others[0]):
        return run_in_turn([*others, copy_for_target(others[0], device_pass)], run)
    device_pass = without_shared_outputs(device_pass)
    with ExitStack() as stack:
        if not stack.enter_context(free_slot()):
            return run_in_turn([*others, device_pass], run)
        # Its messages would only repeat those of the other pass.
        beside = stack.enter_context(subprocess.Popen(device_pass, stderr=subprocess.DEVNULL))
        stack.callback(beside.kill)
        return run_in_turn(others, run) or (beside.wait() and run(device_pass))


def run_in_turn(steps: list[list[str]], run: Run) -> int:
    return next(filter(None, map(run, steps)), 0)


def without_target(device_pass: list[str]) -> list[str]:
    return take(take(device_pass, "-triple")[0], "-o")[0]


def copy_for_target(made: list[str], wanted: list[str]) -> list[str]:
    """The step that gives the result of one pass the target of another."""
    as_it_is = ["-disable-llvm-passes", "-emit-llvm-bc", "-emit-llvm-uselists", "-Wno-override-module"]
    target = ["-triple", value_of(wanted, "-triple"), "-o", value_of(wanted, "-o")]
    return [wanted[0], "-cc1", *as_it_is, *target, "-x", "ir", value_of(made, "-o")]


def without_shared_outputs(device_pass: list[str]) -> list[str]:
    """So that it can run at any time."""
    words = [f"{word}.unused" if word.startswith(FOR_THE_HOST) else word for word in device_pass]
    if "-dependency-file" in words:
        words[words.index("-dependency-file") + 1] += ".unused"
    return words
