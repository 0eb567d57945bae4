"""Repeats a compiler's search for headers, to find those that it would meet today and did not read.

ninja and ccache know only the files that a compile read. So they overlook a new header that comes earlier on the search
path, and one that `__has_include` asks for. Every compile here adds such *unread* headers to its dependency file, where
they are harmless. If an object has one that is not in that file, the header is newer than the object's code.
"""

from __future__ import annotations

import os
import re
import shlex
import stat
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from xpubuild.cache.commands import HOST_OPTIONS

# The last are MSVC's.
_OPTIONS = re.compile(r"(-iquote|-isystem|-idirafter|[-/]I|[-/]external:I)(.*)")
_INCLUDE = re.compile(rb'#[ \t]*include(?:_next)?[ \t]*(?:([<"])([^>"\n]+)[>"]|[ \t][A-Z_]{2})')
# Libraries wrap it in macros such as FMT_HAS_INCLUDE.
_QUESTION = rb'(?:_next)?\s*\(\s*([<"])([^>"\n]+)[>"]'
_QUESTIONS = (re.compile(b"has_include" + _QUESTION), re.compile(b"HAS_INCLUDE" + _QUESTION))


class SearchPath(NamedTuple):
    quoted: tuple[str, ...]  # searched first, and only for "NAME"
    angled: tuple[str, ...]


class _Lookup(NamedTuple):
    spelling: str
    is_quoted: bool
    is_question: bool


class _Choice(NamedTuple):
    """The files that one lookup finds, in the compiler's order."""

    found: tuple[str, ...]
    is_question: bool


def search_paths(
    command: Sequence[str], directory: str, own: Mapping[str, Sequence[str]], environ: Mapping[str, str]
) -> list[SearchPath]:
    """One for each compiler that the command runs. `own` has the built-in directories of `host` and of `sycl`."""
    compiler = "sycl" if "-fsycl" in command or os.path.basename(command[0]) in ("icx", "icpx") else "host"
    built_in = list(own.get(compiler, ()))
    if any(word.endswith(".c") for word in command):
        built_in = [each for each in built_in if "/c++/" not in each]
    paths = [_search_path(command, directory, built_in, environ)]
    if any(word.startswith("-fsycl-host-compiler=") for word in command):
        options = " ".join(word[len(HOST_OPTIONS) :] for word in command if word.startswith(HOST_OPTIONS))
        paths.append(_search_path(shlex.split(options), directory, own.get("host", ()), environ))
    return paths


def _search_path(words: Iterable[str], start: str, built_in: Sequence[str], environ: Mapping[str, str]) -> SearchPath:
    given: dict[str, list[str]] = {"-iquote": [], "-I": [], "-isystem": [], "-idirafter": []}
    remaining = iter(words)
    for word in remaining:
        option = _OPTIONS.fullmatch(word)
        if option:
            kind = option[1] if option[1] in given else "-I"
            given[kind].append(option[2] or next(remaining, ""))

    def whole(*directories: str) -> list[str]:
        return list(dict.fromkeys(os.path.normpath(os.path.join(start, each)) for each in directories if each))

    system = whole(*given["-isystem"], *built_in, *given["-idirafter"])
    # A compiler ignores -I for a system directory.
    first = [each for each in whole(*given["-I"], *environ.get("CPATH", "").split(os.pathsep)) if each not in system]
    return SearchPath(tuple(whole(*given["-iquote"])), (*first, *system))


class Headers:
    """Reads each file and directory once, so it suits one compile or all those of a build."""

    def __init__(self, locate: Callable[[str], str] = str) -> None:
        """`locate` gives our own path to a file that the compiler knows by another, as in a sandbox."""
        self._locate = locate
        # For each directory, the names that were looked for in it, and whether they are there.
        self.asked: dict[str, dict[str, bool]] = {}
        self._names: dict[str, set[str]] = {}
        self._identities: dict[str, tuple[int, int] | None] = {}
        self._lookups: dict[str, list[_Lookup]] = {}
        self._with_macros: set[str] = set()  # the files that have an `#include MACRO`
        self._searches: dict[tuple[SearchPath, tuple[str, ...]], _Search] = {}

    def unread(self, read: set[str], paths: Iterable[SearchPath]) -> set[str]:
        """`read` are whole, normalised paths."""
        for file in read - self._lookups.keys():
            self._scan(file)
        # A macro may stand for any name in quotes, which is looked for beside the file that has the line.
        beside_macros = tuple(sorted({os.path.dirname(file) for file in read & self._with_macros}))
        identities = set(map(self._identities.__getitem__, read))
        unread: set[str] = set()
        for path in paths:
            if (path, beside_macros) not in self._searches:
                self._searches[path, beside_macros] = _Search(self, path, beside_macros)
            for found, is_question in self._searches[path, beside_macros].choices_in(read):
                was_read = [self.identity(file) in identities for file in found]
                # Up to the last one that was read, since `#include_next` goes on along the path.
                end = len(found) if is_question else max((at for at, was in enumerate(was_read) if was), default=0)
                unread.update(found[at] for at in range(end) if not was_read[at])
        return unread

    def with_unread(self, read: Iterable[str], paths: Sequence[SearchPath]) -> list[str]:
        """What a dependency file must add to `read`, so that `unread` finds nothing for it."""
        listed = set(map(os.path.abspath, read))
        added: list[str] = []
        while more := self.unread(listed, paths):
            listed |= more
            added += sorted(more)
        return added

    def lookups_in(self, file: str) -> list[_Lookup]:
        return self._lookups[file]

    def identity(self, file: str) -> tuple[int, int] | None:
        """The same by whichever link it is reached. None unless it is a file."""
        if file not in self._identities:
            try:
                status = os.stat(self._locate(file))
                self._identities[file] = (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) else None
            except OSError:
                self._identities[file] = None
        return self._identities[file]

    def has(self, directory: str, name: str) -> bool:
        if directory not in self._names:
            self._names[directory], self.asked[directory] = names_in(self._locate(directory)), {}
        is_there = self.asked[directory][name] = name in self._names[directory]
        return is_there

    def below(self, directory: str, parts: Iterable[str]) -> str:
        """Empty if there is no such directory."""
        for part in parts:
            if part == "..":
                directory = os.path.dirname(directory)
            elif part not in ("", "."):
                if not self.has(directory, part):
                    return ""
                directory = os.path.join(directory, part)
        return directory

    def _scan(self, file: str) -> None:
        text = b""
        if self.identity(file):
            with open(self._locate(file), "rb") as stream:
                text = stream.read()
        included = _INCLUDE.findall(text)
        if (b"", b"") in included:
            self._with_macros.add(file)
        lines = [(line, False) for line in included if line[0]]
        lines += [(line, True) for pattern in _QUESTIONS for line in pattern.findall(text)]
        self._lookups[file] = [_Lookup(os.fsdecode(name), mark == b'"', asks) for (mark, name), asks in lines]


class _Search:
    """The lookups along one search path."""

    def __init__(self, headers: Headers, path: SearchPath, beside_macros: tuple[str, ...]) -> None:
        self._headers, self._path, self._beside_macros = headers, path, beside_macros
        self._roots = {*path.quoted, *path.angled}
        self._roots |= set(map(os.path.realpath, self._roots))
        self._seen: set[str] = set()
        self._choices: dict[str, list[_Choice]] = {}  # only for the few files that have any
        self._found: dict[tuple[tuple[str, ...], str], tuple[str, ...]] = {}
        self._below: dict[tuple[tuple[str, ...], str], list[str]] = {}

    def choices_in(self, read: set[str]) -> set[_Choice]:
        for file in read - self._seen:
            self._seen.add(file)
            choices = [choice for choice in self._all_choices(file) if len(choice.found) > (not choice.is_question)]
            if choices:
                self._choices[file] = choices
        return {choice for file in read & self._choices.keys() for choice in self._choices[file]}

    def _all_choices(self, file: str) -> Iterator[_Choice]:
        quoted, angled = self._path
        for spelling, is_quoted, is_question in self._headers.lookups_in(file):
            found = self._find(angled, spelling)
            if is_quoted:
                found = self._find((os.path.dirname(file), *quoted), spelling) + found
            yield _Choice(tuple(dict.fromkeys(found)), is_question)
        # A macro or the command line may have named it, by its path from any directory of the search.
        root = os.path.dirname(file)
        while root != os.path.dirname(root):
            if root in self._roots:
                spelling = file[len(root) + 1 :]
                found = self._find((*self._beside_macros, *quoted), spelling) + self._find(angled, spelling)
                yield _Choice(tuple(dict.fromkeys(found)), False)
            root = os.path.dirname(root)

    def _find(self, roots: tuple[str, ...], spelling: str) -> tuple[str, ...]:
        if (roots, spelling) not in self._found:
            headers = self._headers
            head, _, name = os.path.normcase(spelling).rpartition(os.sep)
            if (roots, head) not in self._below:
                directories = (headers.below(root, head.split(os.sep)) for root in roots)
                self._below[roots, head] = list(filter(None, directories))
            files = [os.path.join(each, name) for each in self._below[roots, head] if headers.has(each, name)]
            self._found[roots, spelling] = tuple(filter(headers.identity, files))
        return self._found[roots, spelling]


def names_in(directory: str) -> set[str]:
    try:
        return set(map(os.path.normcase, os.listdir(directory)))
    except OSError:
        return set()
