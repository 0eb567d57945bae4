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
    # The runs of text that every matching line holds, longest first. Their ASCII letters are in lower case.
    anchors: tuple[bytes, ...]

    # Compiled at first use, because a log holds the anchors of only a few patterns.
    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile(self.source, re.IGNORECASE)


class Rule(msgspec.Struct, frozen=True, eq=False):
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

    @cached_property
    def patterns(self) -> list[Pattern]:
        patterns: list[Pattern] = []
        for rule in self.rules:
            patterns += rule.patterns
        return patterns

    def may_claim(self, line: str) -> bool:
        """False if the line alone shows that no rule applies, whatever stands around it."""
        if self.ignore.search(line):
            return False
        if self.warning.search(line):
            return any(rule.matches(line) for rule in self.rules if rule.in_warnings)
        return True

    def classify(self, before: Sequence[str], line: str, after: Sequence[str]) -> Rule | None:
        """The first rule that the line meets. Call it only for a line that has passed `may_claim`."""
        is_warning = self._is_warning(before, line)
        # CMake wraps its messages, so line ends count as spaces.
        words = " ".join([*before, line, *after]).split()
        surroundings = " ".join(words)
        for rule in self.rules:
            if is_warning and not rule.in_warnings:
                continue
            if rule.matches(line) and rule.fits(surroundings):
                return rule
        return None

    def _is_warning(self, before: Sequence[str], line: str) -> bool:
        if self.warning.search(line):
            return True
        heading = _heading(before, line)
        return heading.startswith("CMake") and "Warning" in heading


def _heading(before: Sequence[str], line: str) -> str:
    """The line under which this one is indented."""
    indent = len(line) - len(line.lstrip())
    for earlier in reversed(before):
        is_less_indented = earlier[:indent].strip() != ""
        if is_less_indented:
            return earlier.lstrip()
    return ""


def anchors_of(pattern: str) -> tuple[bytes, ...]:
    """The runs of plain text outside the pattern's groups: a line without them cannot match."""
    anchors = [run.encode().lower() for run in _plain_runs(pattern) if run.strip()]
    anchors.sort(key=len, reverse=True)
    if not anchors or len(anchors[0]) < _SHORTEST_ANCHOR:
        raise ValueError(f"'{pattern}' needs {_SHORTEST_ANCHOR} plain characters in a row outside its groups")
    return tuple(anchors)


def _plain_runs(pattern: str) -> list[str]:
    runs = [""]
    depth = 0
    for element, repeat in _ELEMENT.findall(pattern):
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


@cache
def load_rules(path: Path = DATA / "recipes" / "failures.toml") -> RuleSet:
    try:
        table = tomli.loads(read_user_text(path, "rule file"))
        return _rule_set(msgspec.convert(table, _RuleFile))
    except (ValueError, msgspec.ValidationError, re.error) as error:
        raise UsageError(f"The rule file {path} is wrong: {error}.", "See docs/failure-rules.md.") from error


def _rule_set(file: _RuleFile) -> RuleSet:
    first_of_kind: dict[str, _RuleEntry] = {}
    rules = []
    for entry in file.rule:
        first = first_of_kind.setdefault(entry.kind, entry)
        rules.append(_rule(entry, first, file.terms))
    return RuleSet(
        rules=tuple(rules),
        ignore=re.compile(_expanded("|".join(file.ignore), file.terms), re.IGNORECASE),
        warning=re.compile(_expanded(file.warning, file.terms), re.IGNORECASE),
    )


def _rule(entry: _RuleEntry, first_of_kind: _RuleEntry, terms: dict[str, str]) -> Rule:
    """A rule without a cause or a fix takes that of the first rule of its kind."""
    if not (first_of_kind.cause and first_of_kind.fix):
        raise ValueError(f"the first rule of kind {entry.kind} needs a cause and a fix")
    return Rule(
        kind=entry.kind,
        role=entry.role,
        cause=entry.cause or first_of_kind.cause,
        fix=entry.fix or first_of_kind.fix,
        patterns=tuple(_pattern(source, terms) for source in entry.match),
        near=_expanded(entry.near, terms),
        unless=_expanded(entry.unless, terms),
        in_warnings=entry.in_warnings,
    )


def _pattern(source: str, terms: dict[str, str]) -> Pattern:
    # A term expands to a group, and groups hold no anchors, so an empty group can stand for it.
    without_terms = re.sub(r"<<\w+>>", "()", source)
    return Pattern(_expanded(source, terms), anchors_of(without_terms))


def _expanded(source: str, terms: dict[str, str]) -> str:
    """The regular expression with each <<name>> replaced by that entry of [terms]."""
    for name in re.findall(r"<<(\w+)>>", source):
        if name not in terms:
            raise ValueError(f"<<{name}>> is not in [terms]")
        source = source.replace(f"<<{name}>>", f"(?:{terms[name]})")
    return source
