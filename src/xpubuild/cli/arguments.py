"""Checks a task's command line, since invoke lets mistakes through: it ignores a last flag without a value,
runs a stray word as a task, and obeys its own --version and --debug anywhere."""

from collections.abc import Sequence
from typing import Any

from xpubuild.errors import UsageError, nearest
from xpubuild.spec.flags import Flag

DRY = Flag("dry", "Show what would be done, and change nothing.", "switch")


def parse(task: str, words: Sequence[str], flags: Sequence[Flag]) -> dict[str, Any]:
    known = {f"--{flag.name}": flag for flag in (*flags, DRY)}
    values: dict[str, Any] = {}
    remaining = list(words)
    while remaining:
        word = remaining.pop(0)
        name, equals, value = ("--dry" if word == "-R" else word).partition("=")
        if name not in known:
            if not word.startswith("-"):
                raise UsageError(
                    f"`{task}` takes only flags, and `{word}` is none.",
                    f"Quote a value that has spaces; see `xpubuild {task} --help`.",
                )
            advice = nearest(name, known)
            raise UsageError(
                f"`{task}` has no flag {name}.",
                advice if advice.startswith("Did") else f"See `xpubuild {task} --help`.",
            )
        flag = known[name]
        if flag.kind == "switch":
            if equals:
                raise UsageError(f"{name} takes no value.", "Give it alone, or leave it out.")
            values[flag.name] = True
            continue
        if not equals:
            if not remaining or remaining[0].partition("=")[0] in known:
                raise UsageError(f"{name} needs a value.", flag.help)
            value = remaining.pop(0)
        values[flag.name] = [*values.get(flag.name, []), value] if flag.kind == "list" else value
    return values
