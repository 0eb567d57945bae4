"""Every step from format 1 to format 2. No other module knows format 1.

A step takes a file's decoded JSON and gives the new one. It uses none of the program's types, which go on changing.
Nothing is written back, so a file stays as it is until the program next stores it.
A kind of file that has no step here, and users' TOML, are the same in both formats.
"""

from collections.abc import Callable
from typing import Any

OLDEST = 1

Json = dict[str, Any]
# Reads another file as it is, by its path from this file's directory. None if that is absent or damaged.
Beside = Callable[[str], Json | None]
Step = Callable[[Json, Beside], Json]

_STEPS: dict[str, Step] = {}


def migrate(kind: str, data: Json, beside: Beside) -> Json:
    """`kind` is the KIND of the file's type. A step may raise on damaged data, and the file then counts as damaged."""
    if kind not in _STEPS:
        return data
    return _STEPS[kind](data, beside)


def _migrates(kind: str) -> Callable[[Step], Step]:
    def register(step: Step) -> Step:
        _STEPS[kind] = step
        return step

    return register


# Lock files


@_migrates("lock")
def _lock(data: Json, beside: Beside) -> Json:
    """The first releases did not name themselves."""
    return {"xpubuild": "0.1.0", **data}
