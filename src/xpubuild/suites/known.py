"""Matches tests against a list of known failures, whichever way the list writes their ids."""

import fnmatch
import re
from collections.abc import Collection, Iterable


def _dotted(test: str) -> tuple[list[str], str]:
    """The parts of its name, and its parameters: the same for a/b.py::C::d[e], a.b.C::d[e] and a.b.C,d[e]."""
    name, bracket, parameters = test.partition("[")
    name = re.sub(r"\.py(?=::|$)", "", name)
    return re.split(r"::|[./\\,]", name), bracket + parameters


def _spellings(test: str) -> list[str]:
    """Its whole id first, and then with ever fewer of the folders, file and class before its name."""
    parts, parameters = _dotted(test)
    return [".".join(parts[start:]) + parameters for start in range(len(parts))]


def _as_expression(pattern: str) -> str:
    # Only * is special, since ids are full of brackets.
    return fnmatch.translate(re.sub(r"([\[?])", r"[\1]", _spellings(pattern)[0]))


class KnownFailures:
    def __init__(self, entries: Iterable[str]) -> None:
        self._patterns: list[str] = []
        self._ids: set[str] = set()
        # A runner that starts deeper in the tree than the list's author did leaves out the first folders.
        self._ends_of_ids: set[str] = set()
        for entry in entries:
            if "*" in entry:
                self._patterns.append(_as_expression(entry))
                continue
            spellings = _spellings(entry)
            self._ids.add(spellings[0])
            self._ends_of_ids.update(spellings)

    def among(self, tests: Iterable[str]) -> set[str]:
        return self._matching(tests, self._patterns)

    def passing_again(self, passed: Collection[str], failed: Collection[str]) -> set[str]:
        """A pattern may cover tests that always passed, so it counts only once none of its tests fails."""
        patterns = {pattern: re.compile(pattern) for pattern in self._patterns}
        for test in self.among(failed):
            spellings = _spellings(test)
            patterns = {text: regex for text, regex in patterns.items() if not any(map(regex.match, spellings))}
        return self._matching(passed, list(patterns))

    def _matching(self, tests: Iterable[str], patterns: list[str]) -> set[str]:
        if not (self._ids or patterns):
            return set()
        any_pattern = re.compile("|".join(patterns) or "(?!)")
        found = set()
        for test in tests:
            spellings = _spellings(test)
            is_listed = spellings[0] in self._ends_of_ids or not self._ids.isdisjoint(spellings)
            if is_listed or any(map(any_pattern.match, spellings)):
                found.add(test)
        return found
