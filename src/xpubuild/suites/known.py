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


class _Pattern:
    def __init__(self, entry: str) -> None:
        text = _spellings(entry)[0]
        # Only * is special, since ids are full of brackets.
        self._expression = re.compile(fnmatch.translate(re.sub(r"([\[?])", r"[\1]", text)))
        self._longest_part = max(text.split("*"), key=len)

    def matches(self, spellings: list[str]) -> bool:
        # The plain search rules out nearly every test, in a small part of the expression's time.
        return self._longest_part in spellings[0] and any(map(self._expression.match, spellings))


class KnownFailures:
    def __init__(self, entries: Iterable[str]) -> None:
        self._patterns: list[_Pattern] = []
        self._ids: set[str] = set()
        # A runner that starts deeper in the tree than the list's author did leaves out the first folders.
        self._ends_of_ids: set[str] = set()
        for entry in entries:
            if "*" in entry:
                self._patterns.append(_Pattern(entry))
                continue
            spellings = _spellings(entry)
            self._ids.add(spellings[0])
            self._ends_of_ids.update(spellings)

    def among(self, tests: Iterable[str]) -> set[str]:
        return self._matching(tests, self._patterns)

    def passing_again(self, passed: Collection[str], failed: Collection[str]) -> set[str]:
        """A pattern may cover tests that always passed, so it counts only once none of its tests fails."""
        patterns = self._patterns
        for test in self.among(failed):
            spellings = _spellings(test)
            patterns = [pattern for pattern in patterns if not pattern.matches(spellings)]
        return self._matching(passed, patterns)

    def _matching(self, tests: Iterable[str], patterns: list[_Pattern]) -> set[str]:
        if not (self._ids or patterns):
            return set()
        found = set()
        for test in tests:
            spellings = _spellings(test)
            is_listed = spellings[0] in self._ends_of_ids or not self._ids.isdisjoint(spellings)
            if is_listed or any(pattern.matches(spellings) for pattern in patterns):
                found.add(test)
        return found
