"""Reads which packages are installed from the lists that pip, uv, conda, dpkg and their like print."""

import re
from collections.abc import Iterable, Iterator

# The patterns are texts, which `re` compiles on first use, so that importing this module costs nothing.
_NAME = r"[A-Za-z][\w.+-]*"
_VERSION = r"(?:\d+[:!])?\d[\w.+~-]*"
# What may follow the version in a table: pip's build number or location, or conda's build string and channel.
_FURTHER_COLUMNS = r"(?:\d+|(?:[/~]|[A-Za-z]:[\\/]).*|(?:[\w.]*_[\w.]+|(?=\w*\d)\w+)(?: \S+)?)"
_ROWS = (
    # pip freeze, and what uv prints as it installs.
    rf"({_NAME}) ?== ?({_VERSION})(?: \(from \S+\)| ?#.*)?",
    # pip freeze, of a wheel that was installed from a file.
    rf"({_NAME}) @ \S*/[\w.]+-(\d[\w.+%]*)-\S+\.whl(?:#\S*)?",
    # dpkg -l, where only "ii" and "hi" mean installed.
    rf"[ih]i ({_NAME})(?::\w+)? ({_VERSION})(?: .*)?",
    # apt list.
    rf"({_NAME})/\S+ ({_VERSION}) \w+ \[installed.*",
    # conda env export.
    rf"({_NAME})=({_VERSION})=\w+",
    # pip list, uv pip list and conda list. The dot tells a version from a count, as in "line 12".
    rf"({_NAME}) (?=\S*\.)({_VERSION})(?<!\.)(?: {_FURTHER_COLUMNS})?",
)
_ROW_PREFIX = r"(?:[>|*+] ?)*(?:\[(?:pip3?|conda|uv)\] )?"
_INSTALLED = "Successfully installed "
# A longer line is no row. The limit also bounds the time that a pattern can take.
_LONGEST_ROW = 400


def listed_packages(lines: Iterable[str]) -> Iterator[tuple[str, str]]:
    """The normalised name and the version in each entry, in order. A package may come more than once."""
    for line in lines:
        if _INSTALLED in line:
            yield from _just_installed(line)
        elif len(line) <= _LONGEST_ROW and (entry := _row(line)):
            yield entry


def normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _just_installed(line: str) -> Iterator[tuple[str, str]]:
    for word in line.partition(_INSTALLED)[2].split():
        name, _, version = word.rpartition("-")
        if re.fullmatch(_NAME, name) and re.fullmatch(_VERSION, version):
            yield normalised(name), version


def _row(line: str) -> tuple[str, str] | None:
    # A row of a Markdown table has bars where the others have spaces.
    row = " ".join(line.replace("|", " ").split())
    for pattern in _ROWS:
        if match := re.fullmatch(_ROW_PREFIX + pattern, row):
            return normalised(match[1]), match[2].replace("%2B", "+")
    return None
