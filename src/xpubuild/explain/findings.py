"""Finds the root cause of a failed build in its log."""

import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple, get_args

import msgspec

from xpubuild.errors import UsageError
from xpubuild.explain.logtext import LONGEST_LINE, clean_line, read_blocks, shortened
from xpubuild.explain.rules import Pattern, Role, Rule, RuleSet, load_rules
from xpubuild.redact import without_credentials

UNKNOWN = "unknown"

_NEAR_LINES = 12
_CONTEXT_LINES = 3
_LONGEST_TEXT = 1200
_WIDTH = 80
# A failed build can print a million errors. From the first on, a pattern is tried on this many lines.
_MOST_TRIES = 500
_ONLY_LETTERS = bytes(byte if byte > 127 or chr(byte).isalpha() else ord(" ") for byte in range(256))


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
    """One finding a kind, likeliest root cause first. Lines count from where the stream stands."""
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
        self._patterns = [pattern for rule in rule_set.rules for pattern in rule.patterns]
        self._tries: Counter[Pattern] = Counter()
        self._has_failed = False
        self._line_number = 1

    def read(self, previous: bytes, block: bytes, following: bytes) -> None:
        # What a carriage return overwrote is judged as a line, but not counted as one.
        lines = block.replace(b"\r", b"\n")
        margin = _NEAR_LINES * LONGEST_LINE
        counted = 0
        for (start, end), patterns in sorted(_candidates(lines.lower(), self._open(self._patterns)).items()):
            patterns = self._open(patterns)
            if not patterns:
                continue
            if self._has_failed:
                self._tries.update(patterns)
            line = _text(lines[start:end])
            if not any(each.regex.search(line) for each in patterns):
                continue
            if not self._rule_set.may_claim(line):
                continue
            self._line_number += block.count(b"\n", counted, start)
            counted = start
            before = (previous[-margin:] + lines[max(0, start - margin) : start])[-margin:]
            after = (lines[end + 1 : end + margin] + following[:margin])[:margin]
            self._judge(before.splitlines()[-_NEAR_LINES:], line, after.splitlines()[:_NEAR_LINES])
        self._line_number += block.count(b"\n", counted)

    def _open(self, patterns: list[Pattern]) -> list[Pattern]:
        return [pattern for pattern in patterns if self._tries[pattern] < _MOST_TRIES]

    def _judge(self, raw_before: list[bytes], line: str, raw_after: list[bytes]) -> None:
        before, after = [_text(each) for each in raw_before], [_text(each) for each in raw_after]
        rule = self._rule_set.classify(before, line, after)
        if rule is None or rule in self.hits:
            return
        context = [*before[-_CONTEXT_LINES:], line, *after[:_CONTEXT_LINES]]
        shown = [_shown(each) for each in context if each]
        finding = Finding(rule.kind, self._line_number, _shown(line).strip(), rule.cause, rule.fix, shown)
        self.hits[rule] = _Hit(rule.role, finding)
        self._has_failed |= rule.role != "hint"
        self._tries.update(dict.fromkeys(rule.patterns, _MOST_TRIES))


def _text(line: bytes) -> str:
    return clean_line(line.decode(errors="replace"))


def _shown(line: str) -> str:
    return shortened(without_credentials(line), _LONGEST_TEXT)


@cache
def _words(text: bytes) -> list[bytes]:
    """Longest first, each with the spaces that border it."""
    return sorted(re.findall(rb" ?[^ ]+ ?", text.replace(b" ", b"  ")), key=len, reverse=True)


def _distinct_words(text: bytes) -> bytes:
    return b" %b " % b" ".join(set(text.split()))


def _candidates(block: bytes, patterns: Iterable[Pattern]) -> dict[tuple[int, int], list[Pattern]]:
    """The start and end of each line that holds all anchors of a pattern."""
    # Logs repeat themselves, so a block's distinct words are a far smaller text to rule anchors out in.
    # Smaller still is that text without digits and punctuation, which is asked first.
    words = _distinct_words(block)
    letters = _distinct_words(words.translate(_ONLY_LETTERS))
    has_word = cache(words.__contains__)

    @cache
    def lines_with(anchor: bytes) -> list[tuple[int, int]]:
        return list(_lines_with(block, anchor))

    found = defaultdict(list)
    for pattern in patterns:
        anchors = pattern.anchors
        if not all(word in letters for each in anchors for word in _words(each.translate(_ONLY_LETTERS))):
            continue
        if not all(has_word(word) for each in anchors for word in _words(each)):
            continue
        spans = lines_with(anchors[0])
        for anchor in anchors[1:]:
            spans = [(start, end) for start, end in spans if block.find(anchor, start, end) >= 0]
        for span in spans:
            found[span].append(pattern)
    return found


def _lines_with(block: bytes, anchor: bytes) -> Iterator[tuple[int, int]]:
    end = 0
    while (position := block.find(anchor, end)) >= 0:
        end = block.find(b"\n", position)
        if end < 0:
            end = len(block)
        yield block.rfind(b"\n", 0, position) + 1, end


def _ranked(hits: Iterable[_Hit]) -> list[Finding]:
    ordered = sorted(hits, key=lambda hit: (get_args(Role).index(hit.role), hit.finding.line))
    findings: dict[str, Finding] = {}
    for role, finding in ordered:
        if role == "hint" and not findings:
            break
        if not any(_accounts_for(likelier, role, finding) for likelier in findings.values()):
            findings.setdefault(finding.kind, finding)
    return list(findings.values())


def _accounts_for(likelier: Finding, role: Role, finding: Finding) -> bool:
    """Whether the finding is only an echo of a likelier one."""
    if finding.kind == UNKNOWN:
        return role == "summary" or likelier.line <= finding.line + _NEAR_LINES
    return role == "symptom" and abs(likelier.line - finding.line) <= _NEAR_LINES


def describe(findings: Sequence[Finding]) -> str:
    if not findings:
        return "No failure was found in the log."
    parts = []
    for index, finding in enumerate(findings):
        name = "an error that no rule knows" if finding.kind == UNKNOWN else finding.kind
        lines = [f"{'Also' if index else 'Likeliest cause'}: {name}, at line {finding.line}", ""]
        # The context of lesser findings would push the first off the screen.
        context = finding.context if finding.context and not index else [finding.text]
        for line in map(clean_line, context):
            if line.strip() == clean_line(finding.text):
                lines += _wrapped(shortened(line.strip(), 4 * _WIDTH), "  > ", "  > ")
            else:
                lines.append(f"    {shortened(line, _WIDTH - 4)}")
        lines += ["", *_wrapped(finding.cause, "  Cause: "), *_wrapped(finding.fix, "  Fix:   ")]
        parts.append("\n".join(lines))
    return "\n\n".join(parts)


def _wrapped(text: str, label: str, indent: str = " " * 9) -> list[str]:
    # A command stays on one line, so that it can be copied.
    glued = re.sub(r"`[^`]{1,66}`", lambda command: command[0].replace(" ", "\xa0"), text)
    lines = textwrap.wrap(glued, _WIDTH, initial_indent=label, subsequent_indent=indent, break_on_hyphens=False)
    return [line.replace("\xa0", " ") for line in lines]
