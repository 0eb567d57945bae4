"""Finds the root cause of a failed build in its log."""

import re
import textwrap
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain, pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple, get_args

import msgspec

from xpubuild.errors import UsageError
from xpubuild.explain.candidates import candidate_lines
from xpubuild.explain.excerpt import fitted
from xpubuild.explain.logtext import LONGEST_LINE, clean_line, read_blocks, shortened
from xpubuild.explain.rules import Pattern, Role, Rule, RuleSet, load_rules
from xpubuild.redact import without_credentials

UNKNOWN = "unknown"

# Lines this close to each other are taken to be about the same failure.
_NEAR_LINES = 12
_NEAR_BYTES = _NEAR_LINES * LONGEST_LINE
_CONTEXT_LINES = 3
_LONGEST_TEXT = 1200
_DEFAULT_WIDTH = 80
_LEAST_WIDTH = 40
# A failed build can print a million errors. After the first of them, each pattern is tried on only this many lines.
_MOST_TRIES = 500


class Finding(msgspec.Struct):
    kind: str
    line: int
    text: str
    cause: str
    fix: str
    context: list[str] = []


class _Hit(NamedTuple):
    role: Role
    finding: Finding


def explain_file(path: Path) -> list[Finding]:
    try:
        with path.open("rb") as stream:
            return explain_stream(stream)
    except OSError as error:
        raise UsageError(f"Cannot read the log {path}: {error.strerror}.", "Check the path.") from error


def explain_stream(stream: BinaryIO) -> list[Finding]:
    """One finding of each kind, with the likeliest root cause first. Line 1 is where the stream stands."""
    search = _Search(load_rules())
    previous = b""
    for block, following in pairwise(chain(read_blocks(stream), [b""])):
        search.read(previous, block, following)
        previous = block
    return _ranked(search.hits.values())


class _Search:
    """Keeps the first line that each rule claims."""

    def __init__(self, rule_set: RuleSet) -> None:
        self.hits: dict[Rule, _Hit] = {}
        self._rule_set = rule_set
        self._tries: Counter[Pattern] = Counter()
        self._has_failed = False
        self._line_number = 1

    def read(self, previous: bytes, block: bytes, following: bytes) -> None:
        """Search `block`. The blocks on either side supply the context of its first and last lines."""
        # Text that a carriage return overwrote is judged as a line of its own, but does not add to the line number.
        lines = block.replace(b"\r", b"\n")
        candidates = candidate_lines(lines.lower(), self._still_tried(self._rule_set.patterns))
        counted_up_to = 0
        for (start, end), patterns in sorted(candidates.items()):
            line = self._try_patterns(patterns, lines[start:end])
            if line is None:
                continue
            self._line_number += block.count(b"\n", counted_up_to, start)
            counted_up_to = start
            self._judge(_lines_before(previous, lines, start), line, _lines_after(lines, end, following))
        self._line_number += block.count(b"\n", counted_up_to)

    def _still_tried(self, patterns: Iterable[Pattern]) -> list[Pattern]:
        return [pattern for pattern in patterns if self._tries[pattern] < _MOST_TRIES]

    def _try_patterns(self, patterns: list[Pattern], raw_line: bytes) -> str | None:
        """The line as text, if one of the patterns matches it and a rule may claim it."""
        patterns = self._still_tried(patterns)
        if not patterns:
            return None
        if self._has_failed:
            self._tries.update(patterns)
        line = _text(raw_line)
        matches = any(pattern.regex.search(line) for pattern in patterns)
        if matches and self._rule_set.may_claim(line):
            return line
        return None

    def _judge(self, before: list[str], line: str, after: list[str]) -> None:
        rule = self._rule_set.classify(before, line, after)
        if rule is None or rule in self.hits:
            return
        context = [*before[-_CONTEXT_LINES:], line, *after[:_CONTEXT_LINES]]
        shown = fitted([without_credentials(each) for each in context if each], _LONGEST_TEXT)
        text = shortened(without_credentials(line), _LONGEST_TEXT).strip()
        finding = Finding(rule.kind, self._line_number, text, rule.cause, rule.fix, shown)
        self.hits[rule] = _Hit(rule.role, finding)
        if rule.role != "hint":
            self._has_failed = True
        # The rule has its line, so its patterns need no further tries.
        for pattern in rule.patterns:
            self._tries[pattern] = _MOST_TRIES


def _lines_before(previous: bytes, block: bytes, start: int) -> list[str]:
    text = previous[-_NEAR_BYTES:] + block[max(0, start - _NEAR_BYTES) : start]
    lines = text[-_NEAR_BYTES:].splitlines()
    return [_text(line) for line in lines[-_NEAR_LINES:]]


def _lines_after(block: bytes, end: int, following: bytes) -> list[str]:
    text = block[end + 1 : end + _NEAR_BYTES] + following[:_NEAR_BYTES]
    lines = text[:_NEAR_BYTES].splitlines()
    return [_text(line) for line in lines[:_NEAR_LINES]]


def _text(line: bytes) -> str:
    return clean_line(line.decode(errors="replace"))


def _ranked(hits: Iterable[_Hit]) -> list[Finding]:
    ordered = sorted(hits, key=lambda hit: (get_args(Role).index(hit.role), hit.finding.line))
    findings: dict[str, Finding] = {}
    for role, finding in ordered:
        # Hints come last, and mean nothing in a log that has no failure.
        if role == "hint" and not findings:
            break
        is_echo = any(_accounts_for(likelier, role, finding) for likelier in findings.values())
        if not is_echo:
            findings.setdefault(finding.kind, finding)
    return list(findings.values())


def _accounts_for(likelier: Finding, role: Role, finding: Finding) -> bool:
    """Whether the finding is only an echo of a likelier one."""
    if finding.kind == UNKNOWN:
        return role == "summary" or likelier.line <= finding.line + _NEAR_LINES
    return role == "symptom" and abs(likelier.line - finding.line) <= _NEAR_LINES


def describe(findings: Sequence[Finding], width: int = _DEFAULT_WIDTH) -> str:
    """The findings as text for a terminal of `width` columns."""
    if not findings:
        return "No failure was found in the log."
    width = max(width, _LEAST_WIDTH)
    likeliest, *lesser = findings
    parts = [_paragraph("Likeliest cause", likeliest, likeliest.context or [likeliest.text], width)]
    for finding in lesser:
        # The context of lesser findings would push the first off the screen.
        parts.append(_paragraph("Also", finding, [finding.text], width))
    return "\n\n".join(parts)


def _paragraph(title: str, finding: Finding, context: list[str], width: int) -> str:
    name = finding.kind
    if name == UNKNOWN:
        name = "an error that no rule knows"
    lines = _wrapped(f"{title}: {name}, at line {finding.line}", width, "", "  ")
    lines.append("")
    lines += _excerpt(context, finding.text, width)
    lines.append("")
    lines += _wrapped(finding.cause, width, "  Cause: ")
    lines += _wrapped(finding.fix, width, "  Fix:   ")
    return "\n".join(lines)


def _excerpt(context: list[str], claimed: str, width: int) -> list[str]:
    """The line that a rule claimed is marked and wrapped. Those around it are cut to the width."""
    lines = [clean_line(line) for line in context]
    indent = " " * 4
    rows = []
    for line, cut in zip(lines, fitted(lines, width - len(indent)), strict=True):
        if line.strip() == clean_line(claimed):
            rows += _wrapped(shortened(line.strip(), 4 * width), width, "  > ", "  > ")
        else:
            rows.append(indent + cut)
    return rows


def _wrapped(text: str, width: int, label: str, indent: str = " " * 9) -> list[str]:
    # A command stays on one line, so that it can be copied, if it fits there with its indent and punctuation.
    longest_command = width - 14
    glued = re.sub(rf"`[^`]{{1,{longest_command}}}`", lambda command: command[0].replace(" ", "\xa0"), text)
    lines = textwrap.wrap(glued, width, initial_indent=label, subsequent_indent=indent, break_on_hyphens=False)
    return [line.replace("\xa0", " ") for line in lines]
