"""Loads the failure rules, and decides which of them a line of a log matches."""

import re
from collections.abc import Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from xpubuild.config.recipes import RECIPES, read_shipped
from xpubuild.config.schema import Data
from xpubuild.diagnose.explain.advice import Advice, known_causes
from xpubuild.errors import UsageError

_SHORTEST_ANCHOR = 4
# One element of a regular expression (an escape, a class or a character), and its repeat count.
_ELEMENT = r"(\\.|\[(?:\\.|[^\]\\])+\]|.)([?*+]|\{[\d,]+\})?\??"
# A group that only gives a name to a part of the pattern hides none of its text.
_NAMING_GROUP = r"\(\?P<\w+>([^()|]*)\)(?![?*+{])"
Role = Literal["cause", "symptom", "error", "summary", "warning", "hint", "remark"]
Table = Literal["", "files", "symbols", "statuses", "signals", "requirements", "sources"]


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


class _RuleEntry(Advice, frozen=True, kw_only=True):
    match: Annotated[list[str], msgspec.Meta(min_length=1)]
    # For other rules to borrow this one's kind and texts by.
    name: str = ""
    like: str = ""
    role: Role = "cause"
    near: str = ""
    unless: str = ""
    in_warnings: bool = False
    look_up: Table = ""


class _IncludedFile(Data, frozen=True):
    rule: list[_RuleEntry] = []


class _RuleFile(_IncludedFile, frozen=True, kw_only=True):
    ignore: list[str]
    warning: str
    terms: dict[str, str]
    ending: str = "(?!)"
    include: list[str] = []


class Rule(msgspec.Struct, frozen=True, eq=False):
    advice: Advice
    role: Role
    patterns: tuple[Pattern, ...]
    near: str
    unless: str
    in_warnings: bool
    look_up: Table

    @property
    def is_failure(self) -> bool:
        return self.role not in ("warning", "hint", "remark")

    def match(self, line: str) -> re.Match[str] | None:
        lowered = line.encode().lower()
        for pattern in self.patterns:
            if pattern.anchors[0] in lowered and (found := pattern.regex.search(line)):
                return found
        return None

    def fits(self, surroundings: str) -> bool:
        if self.unless and re.search(self.unless, surroundings, re.IGNORECASE):
            return False
        return re.search(self.near, surroundings, re.IGNORECASE) is not None


class RuleSet(msgspec.Struct, frozen=True):
    rules: tuple[Rule, ...]
    # These are too broad for a whole log, so they are not searched for, and cost it nothing.
    remarks: tuple[Rule, ...]
    patterns: tuple[Pattern, ...]
    ignore: re.Pattern[str]
    warning: re.Pattern[str]
    ending: re.Pattern[str]

    @property
    def last_resort(self) -> Rule:
        """The rule for a line that only `ending` finds."""
        return self.rules[-1]

    def may_claim(self, line: str) -> bool:
        """False if the line alone shows that no rule applies, whatever stands around it."""
        if self.ignore.search(line):
            return False
        if self.warning.search(line):
            return any(rule.match(line) for rule in self.rules if rule.in_warnings)
        return True

    def classify(self, before: Sequence[str], line: str, after: Sequence[str]) -> Rule | None:
        """The first rule that the line meets. Call it only for a line that has passed `may_claim`."""
        return self._first_met(self.rules, before, line, after)

    def remark_on(self, before: Sequence[str], line: str, after: Sequence[str]) -> Rule | None:
        """The first of the rules for short pastes that the line meets."""
        if self.ignore.search(line):
            return None
        return self._wrapped_in_warning(before, line, after) or self._first_met(self.remarks, before, line, after)

    def _wrapped_in_warning(self, before: Sequence[str], line: str, after: Sequence[str]) -> Rule | None:
        """A program may catch an error and only warn of it. Whoever pastes just that warning asks about the error."""
        surroundings = _joined(before, line, after)
        for rule in self.rules:
            if rule.look_up in ("files", "symbols", "statuses") and rule.match(line) and rule.fits(surroundings):
                return rule
        return None

    def _first_met(self, rules: Sequence[Rule], before: Sequence[str], line: str, after: Sequence[str]) -> Rule | None:
        is_warning = self._is_warning(before, line)
        surroundings = _joined(before, line, after)
        for rule in rules:
            if is_warning and not rule.in_warnings:
                continue
            if rule.match(line) and rule.fits(surroundings):
                return rule
        return None

    def is_bad_ending(self, before: Sequence[str], line: str) -> bool:
        """Whether this line, being one of a log's last, tells of a failure."""
        if self.ignore.search(line) or self._is_warning(before, line):
            return False
        return self.ending.search(line) is not None

    def _is_warning(self, before: Sequence[str], line: str) -> bool:
        if self.warning.search(line):
            return True
        heading = _heading(before, line)
        return heading.startswith("CMake") and "Warning" in heading


def _joined(before: Sequence[str], line: str, after: Sequence[str]) -> str:
    # CMake wraps its messages, so line ends count as spaces.
    return " ".join(" ".join([*before, line, *after]).split())


def _heading(before: Sequence[str], line: str) -> str:
    """The line under which this one is indented."""
    indent = len(line) - len(line.lstrip())
    for earlier in reversed(before):
        is_less_indented = earlier[:indent].strip() != ""
        if is_less_indented:
            return earlier.lstrip()
    return ""


@cache
def load_rules(path: Path = RECIPES / "failures.toml") -> RuleSet:
    file = read_shipped(path, _RuleFile)
    entries = list(file.rule)
    for name in file.include:
        entries += read_shipped(path.parent / name, _IncludedFile).rule
    try:
        return _rule_set(file, entries)
    except (ValueError, re.error) as error:
        raise UsageError(
            f"The rules of {path} are wrong: {error}.", "See docs/maintainers/failure-rules.md."
        ) from error


def _rule_set(file: _RuleFile, entries: list[_RuleEntry]) -> RuleSet:
    named = {entry.name: entry for entry in entries if entry.name}
    rules = [_rule(entry, _advice(entry, named), file.terms) for entry in entries]
    searched = tuple(rule for rule in rules if rule.role != "remark")
    return RuleSet(
        rules=searched,
        remarks=tuple(rule for rule in rules if rule.role == "remark"),
        patterns=tuple(pattern for rule in searched for pattern in rule.patterns),
        ignore=re.compile(expanded("|".join(file.ignore), file.terms), re.IGNORECASE),
        warning=re.compile(expanded(file.warning, file.terms), re.IGNORECASE),
        ending=re.compile(expanded(file.ending, file.terms), re.IGNORECASE),
    )


def _advice(entry: _RuleEntry, named: dict[str, _RuleEntry]) -> Advice:
    if entry.like and entry.like not in named:
        raise ValueError(f"there is no rule named {entry.like}")
    if entry.like:
        lender = named[entry.like]
        # Whether a line proves the cause is each rule's own affair.
        return msgspec.structs.replace(lender, cause=entry.cause or lender.cause, sure=entry.sure)
    if not (entry.kind and entry.cause):
        raise ValueError(f"the rule for '{entry.match[0]}' needs a kind and a cause, or `like`")
    for name in entry.every_cause:
        if name not in known_causes():
            raise ValueError(f"there is no cause named {name}")
    return entry


def _rule(entry: _RuleEntry, advice: Advice, terms: dict[str, str]) -> Rule:
    return Rule(
        advice=advice,
        role=entry.role,
        patterns=tuple(Pattern(source, terms) for source in entry.match),
        near=expanded(entry.near, terms),
        unless=expanded(entry.unless, terms),
        in_warnings=entry.in_warnings,
        look_up=entry.look_up,
    )
