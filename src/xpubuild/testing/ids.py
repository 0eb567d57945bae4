"""Finds the tests that an id means, in whichever way it is spelt. The pytest plugin gets a copy of this file."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable

_SEPARATOR = re.compile(r"::|[./\\,]")


def parts_of(test: str) -> list[str]:
    """The same for a/b.py::C::d[e], a.b.C::d[e] and a.b.C,d[e]. The last has the parameters."""
    name, bracket, parameters = test.partition("[")
    parts = _SEPARATOR.split(f"{name}::".replace(".py::", "::")[:-2])
    parts[-1] += bracket + parameters
    return parts


class Ids:
    def __init__(self, tests: Iterable[str]) -> None:
        self._by_whole_id: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._by_end: dict[tuple[str, ...], list[str]] = defaultdict(list)
        for test in tests:
            parts = tuple(parts_of(test))
            self._by_whole_id[parts].append(test)
            for start in range(1, len(parts)):
                self._by_end[parts[start:]].append(test)

    def meant_by(self, entry: str) -> list[str]:
        """The test of that very id; or else those whose ids end so; or else the one whose id is its longest end.

        The last is for a runner that starts deeper in the tree than the entry's author did.
        """
        parts = tuple(parts_of(entry))
        shorter = (self._by_whole_id.get(parts[start:]) for start in range(1, len(parts)))
        return self._by_whole_id.get(parts) or self._by_end.get(parts) or next(filter(None, shorter), [])
