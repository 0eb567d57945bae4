"""A compile error or a failed test, in the words of the compiler or the test."""

import re
from collections.abc import Iterator
from pathlib import Path

from xpubuild.environment.build import Build
from xpubuild.source.user_paths import UserPaths

_MOST_LINES = 200
_LONGEST_LINE = 100_000
_DIAGNOSTIC = re.compile(r"(:\d+:\d+|\(\d+\) ?): (fatal )?error[ :]")
# ninja's next step or last word, or the complaint of the script that ran the compiler.
_END_OF_OUTPUT = re.compile(r"\[\d+/\d+\] |ninja: |CMake Error at ")
# ccache gives the compiler paths that start at the build tree.
_FROM_BUILD_TREE = re.compile(r"(?m)(?:^|(?<=from ))\.\./(?!\.\./)")


def compiler_output(build: Build, log: Path) -> str:
    """All that the first failed compile printed. Empty if no compiler complained of a file."""
    lines = _first_failure(log)
    if not any(map(_DIAGNOSTIC.search, lines)):
        return ""
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = ["... The log has the rest."]
    text = _FROM_BUILD_TREE.sub(lambda _: f"{build.layout.source}/", "\n".join(lines))
    return UserPaths(build).within(text)


def _first_failure(log: Path) -> list[str]:
    lines: list[str] | None = None
    remaining = _lines_of(log)
    for line in remaining:
        # The nested build's failure stands within the outer one.
        if line.startswith("FAILED: ") and not any(map(_DIAGNOSTIC.search, lines or ())):
            lines = []
            next(remaining, "")  # The command, which may fill a screen.
        elif lines is None:
            continue
        elif not _END_OF_OUTPUT.match(line) and len(lines) <= _MOST_LINES:
            lines.append(line)
        elif any(map(_DIAGNOSTIC.search, lines)):
            break
        else:
            lines = None
    return lines or []


def _lines_of(log: Path) -> Iterator[str]:
    with log.open(encoding="utf-8", errors="replace") as stream:
        while line := stream.readline(_LONGEST_LINE):
            yield line.rstrip("\n")


def output_of_tests(log: Path, start: int, end: int) -> str:
    """What stands between those positions in the log, or the end of that."""
    with log.open("rb") as stream:
        first = stream.seek(max(start, end - _MOST_LINES * 1000))
        lines = stream.read(end - first).decode(errors="replace").splitlines()
    if first > start or len(lines) > _MOST_LINES:
        lines = ["... The log has the beginning.", *lines[-_MOST_LINES:]]
    return "\n".join(lines)
