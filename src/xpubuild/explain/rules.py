"""Loads the failure rules, and decides which of them a line of a log meets."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import tomli

from xpubuild.errors import UsageError
from xpubuild.files import DATA, read_user_text

Role = Literal["cause", "symptom", "error", "summary", "hint"]

_SHORTEST_ANCHOR = 4
# One element of a regular expression (an escape, a class or a character), and its repeat count.
_ELEMENT = re.compile(r"(\\.|\[(?:\\.|[^\]\\])+\]|.)([?*+]|\{[\d,]+\})?\??")


class _RuleEntry(msgspec.Struct, forbid_unknown_fields=True):
    kind: Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9-]+$")]
    match: Annotated[list[str], msgspec.Meta(min_length=1)]
    cause: str = ""
    fix: str = ""
    role: Role = "cause"
    near: str = ""
    unless: str = ""
    in_warnings: bool = False


class _RuleFile(msgspec.Struct, forbid_unknown_fields=True):
    format: Literal[1]
    ignore: list[str]
    warning: str
    terms: dict[str, str]
    rule: list[_RuleEntry]


@dataclass(frozen=True, eq=False)
class Pattern:
    source: str
    # What every matching line holds, with ASCII in lower case, longest first.
    anchors: tuple[bytes, ...]

    # Most patterns never meet their anchors, and so need no compiling.
    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile(self.source, re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class Rule:
    kind: str
    role: Role
    cause: str
    fix: str
    patterns: tuple[Pattern, ...]
    near: str
    unless: str
    in_warnings: bool

    def matches(self, line: str) -> bool:
        lowered = line.encode().lower()
        return any(each.anchors[0] in lowered and each.regex.search(line) for each in self.patterns)

    def fits(self, surroundings: str) -> bool:
        if self.unless and re.search(self.unless, surroundings, re.IGNORECASE):
            return False
        return re.search(self.near, surroundings, re.IGNORECASE) is not None


@dataclass(frozen=True)
class RuleSet:
    rules: tuple[Rule, ...]
    ignore: re.Pattern[str]
    warning: re.Pattern[str]

    def may_claim(self, line: str) -> bool:
        """What can be ruled out without the lines around it."""
        if self.ignore.search(line):
            return False
        if self.warning.search(line):
            return any(rule.matches(line) for rule in self.rules if rule.in_warnings)
        return True

    def classify(self, before: Sequence[str], line: str, after: Sequence[str]) -> Rule | None:
        """The first rule that the line meets, given that one may claim it."""
        heading = _heading(before, line)
        is_warning = self.warning.search(line) or (heading.startswith("CMake") and "Warning" in heading)
        # CMake wraps its messages, so line ends count as spaces.
        surroundings = " ".join(" ".join([*before, line, *after]).split())
        for rule in self.rules:
            if (rule.in_warnings or not is_warning) and rule.matches(line) and rule.fits(surroundings):
                return rule
        return None


def _heading(before: Sequence[str], line: str) -> str:
    """The line under which this one is indented."""
    indent = len(line) - len(line.lstrip())
    return next((each.lstrip() for each in reversed(before) if each[:indent].strip()), "")


def anchors_of(pattern: str) -> tuple[bytes, ...]:
    """The runs of plain text outside the pattern's groups: a line without them cannot match."""
    runs = [""]
    depth = 0
    for element, repeat in _ELEMENT.findall(pattern):
        depth += (element == "(") - (element == ")")
        if element == "|" and depth == 0:
            raise ValueError(f"'{pattern}' has a | outside any group; list its sides as two patterns")
        is_escaped = element[0] == "\\" and not element[-1].isalnum()
        is_plain = len(element) == 1 and element not in ".^$)"
        if depth == 0 and not repeat and (is_escaped or is_plain):
            runs[-1] += element[-1]
        else:
            runs.append("")
    anchors = sorted((run.encode().lower() for run in runs if run.strip()), key=len, reverse=True)
    if not anchors or len(anchors[0]) < _SHORTEST_ANCHOR:
        raise ValueError(f"'{pattern}' needs {_SHORTEST_ANCHOR} plain characters in a row outside its groups")
    return tuple(anchors)


@cache
def load_rules(path: Path = DATA / "recipes" / "failures.toml") -> RuleSet:
    try:
        return _rule_set(msgspec.convert(tomli.loads(read_user_text(path, "rule file")), _RuleFile))
    except (ValueError, msgspec.ValidationError, re.error) as error:
        raise UsageError(f"The rule file {path} is wrong: {error}.", "See docs/failure-rules.md.") from error


def _rule_set(file: _RuleFile) -> RuleSet:
    def expanded(pattern: str) -> str:
        for name in re.findall(r"<<(\w+)>>", pattern):
            if name not in file.terms:
                raise ValueError(f"<<{name}>> is not in [terms]")
            pattern = pattern.replace(f"<<{name}>>", f"(?:{file.terms[name]})")
        return pattern

    first_of_kind: dict[str, _RuleEntry] = {}
    rules = []
    for entry in file.rule:
        first = first_of_kind.setdefault(entry.kind, entry)
        if not (first.cause and first.fix):
            raise ValueError(f"the first rule of kind {entry.kind} needs a cause and a fix")
        rules.append(
            Rule(
                kind=entry.kind,
                role=entry.role,
                cause=entry.cause or first.cause,
                fix=entry.fix or first.fix,
                patterns=tuple(Pattern(expanded(each), anchors_of(_as_group(each))) for each in entry.match),
                near=expanded(entry.near),
                unless=expanded(entry.unless),
                in_warnings=entry.in_warnings,
            )
        )
    return RuleSet(
        rules=tuple(rules),
        ignore=re.compile(expanded("|".join(file.ignore)), re.IGNORECASE),
        warning=re.compile(expanded(file.warning), re.IGNORECASE),
    )


def _as_group(pattern: str) -> str:
    return re.sub(r"<<\w+>>", "()", pattern)
