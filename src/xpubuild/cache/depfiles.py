"""Dependency files, in which a compiler lists what it read."""

from __future__ import annotations

import re


def read_text(path: str) -> str:
    with open(path, encoding="utf-8", errors="surrogateescape") as file:
        return file.read()


def read_depfile(path: str) -> list[str]:
    """The files that the first target depends on."""
    text = read_text(path).replace("\\\n", " ")
    after_target = re.split(r":(?:\s|$)", text, maxsplit=1)[-1]
    words = re.findall(r"(?:[^\s\\]+|\\.?)+", after_target)
    # A word that ends in a colon is a further target, such as -MP adds for each header.
    return [make_unescaped(word) for word in words if not word.endswith(":")]


def write_depfile(path: str, target: str, dependencies: list[str]) -> None:
    # Each path has a line of its own, because torch-xpu-ops drops both where a line has two.
    line_break = " \\\n  "
    listed = line_break.join(map(make_escaped, dict.fromkeys(dependencies)))
    with open(path, "w", encoding="utf-8", errors="surrogateescape") as file:
        file.write(f"{make_escaped(target)}:{line_break}{listed}\n")


def make_escaped(path: str) -> str:
    """The path as a makefile spells it."""
    return path.replace(" ", "\\ ").replace("#", "\\#").replace("$", "$$")


def make_unescaped(word: str) -> str:
    return word.replace("\\ ", " ").replace("\\#", "#").replace("$$", "$")
