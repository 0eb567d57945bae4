"""A rule's regular expression, with the plain text that a line must hold to match it."""

import re
from functools import cached_property

_SHORTEST_ANCHOR = 4
# One element of a regular expression (an escape, a class or a character), and its repeat count.
_ELEMENT = r"(\\.|\[(?:\\.|[^\]\\])+\]|.)([?*+]|\{[\d,]+\})?\??"
# A group that only gives a name to a part of the pattern hides none of its text.
_NAMING_GROUP = r"\(\?P<\w+>([^()|]*)\)(?![?*+{])"


class Pattern:
    def __init__(self, source: str, terms: dict[str, str]) -> None:
        self.source = expanded(source, terms)
        # A term expands to a group, and groups hold no anchors, so an empty group can stand for it.
        self.anchors = anchors_of(re.sub(r"<<\w+>>", "()", source))

    # Compiled at first use, because a log holds the anchors of only a few patterns.
    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile(self.source, re.IGNORECASE)


def expanded(source: str, terms: dict[str, str]) -> str:
    """The regular expression with each <<name>> replaced by that entry of [terms]."""
    for name in re.findall(r"<<(\w+)>>", source):
        if name not in terms:
            raise ValueError(f"<<{name}>> is not in [terms]")
        source = source.replace(f"<<{name}>>", f"(?:{terms[name]})")
    return source


def anchors_of(pattern: str) -> tuple[bytes, ...]:
    """The runs of plain text outside the pattern's groups, longest first and in lower case."""
    runs = _plain_runs(re.sub(_NAMING_GROUP, r"\1", pattern))
    anchors = [run.encode().lower() for run in runs if run.strip()]
    anchors.sort(key=len, reverse=True)
    if not anchors or len(anchors[0]) < _SHORTEST_ANCHOR:
        raise ValueError(f"'{pattern}' needs {_SHORTEST_ANCHOR} plain characters in a row outside its groups")
    return tuple(anchors)


def _plain_runs(pattern: str) -> list[str]:
    runs = [""]
    depth = 0
    for element, repeat in re.findall(_ELEMENT, pattern):
        if element == "(":
            depth += 1
        elif element == ")":
            depth -= 1
        elif element == "|" and depth == 0:
            raise ValueError(f"'{pattern}' has a | outside any group; list its sides as two patterns")
        if depth == 0 and not repeat and _is_literal(element):
            runs[-1] += element[-1]
        else:
            runs.append("")
    return runs


def _is_literal(element: str) -> bool:
    """Whether this element of a regular expression matches just its own last character."""
    if len(element) == 1:
        return element not in ".^$)"
    return element.startswith("\\") and not element[-1].isalnum()
