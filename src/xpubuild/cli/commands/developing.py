"""The three tasks for working on xpubuild itself, which only a clone has."""

import subprocess
import sys

from xpubuild.cli import output
from xpubuild.cli.arguments import Arguments
from xpubuild.cli.task import command
from xpubuild.config.flags import Flag
from xpubuild.files import DATA

TIERS = ("unit", "integration", "e2e")


@command(
    Flag("only", "Only one tier (unit, integration or e2e), or the tests that match a pytest -k expression."),
    Flag("long", "With the slowest tests, and the campaigns at full length.", "switch"),
)
def test(arguments: Arguments) -> int:
    """Run the tests."""
    only = arguments.text("only")
    pytest = ["-m", "pytest", "--numprocesses=2", "--dist=loadfile", "--no-loadscope-reorder"]
    if only in TIERS:
        pytest.append(f"tests/{only}")
    elif only:
        pytest += ["-k", only]
    if arguments.switch("long"):
        pytest.append("--long")
    return _run_python(arguments, pytest)


@command()
def lint(arguments: Arguments) -> int:
    """Run ruff, mypy and import-linter."""
    return _run_python(
        arguments,
        ["-m", "ruff", "check", "."],
        ["-m", "ruff", "format", "--check", "."],
        ["-m", "mypy"],
        ["-m", "mypy", "--platform", "win32"],
        ["-c", "from importlinter.cli import lint_imports_command as lint; lint()"],
    )


@command(Flag("only", "Only this case. Repeatable.", "list"))
def bench(arguments: Arguments) -> int:
    """Measure speed and memory beside their baselines."""
    return _run_python(arguments, ["-m", "benchmarks", *arguments.texts("only")])


def _run_python(arguments: Arguments, *commands: list[str]) -> int:
    for words in commands:
        output.complain(f"$ python {' '.join(words)}")
        if arguments.dry:
            continue
        code = subprocess.call([sys.executable, *words], cwd=DATA)
        if code:
            return 1
    return 0
