"""The tasks for working on xpubuild itself, which only a clone has."""

import subprocess
import sys

from xpubuild.cli import output
from xpubuild.cli.building import Values
from xpubuild.files import DATA


def _run(values: Values, *commands: list[str]) -> int:
    for command in commands:
        output.complain(f"$ python {' '.join(command)}")
        if not values["dry"] and subprocess.call([sys.executable, *command], cwd=DATA):
            return 1
    return 0


def test(values: Values) -> int:
    only = ["-k", values["only"]] if "only" in values else []
    long = ["--long"] if values.get("long") else []
    return _run(values, ["-m", "pytest", "--numprocesses=2", "--dist=loadfile", "--no-loadscope-reorder", *only, *long])


def lint(values: Values) -> int:
    return _run(
        values,
        ["-m", "ruff", "check", "."],
        ["-m", "ruff", "format", "--check", "."],
        ["-m", "mypy"],
        ["-m", "mypy", "--platform", "win32"],
        ["-c", "from importlinter.cli import lint_imports_command as lint; lint()"],
    )


def bench(values: Values) -> int:
    return _run(values, ["-m", "benchmarks", *values.get("only", [])])
