"""Findings as text for a terminal: a short answer, or all that is known."""

import re
from collections.abc import Sequence
from functools import partial
from textwrap import shorten

from xpubuild.diagnose.explain.excerpt import fitted
from xpubuild.diagnose.explain.finding import UNKNOWN, Finding
from xpubuild.diagnose.explain.logtext import clean_line, shortened
from xpubuild.wording import wrap

MOST_WORDS = 150
_LONGEST_ERROR = 40  # words
_MOST_OTHERS = 2
_DEFAULT_WIDTH = 80
_LEAST_WIDTH = 40
_NOTHING = "No failure was found in the log."
_MORE = "With --verbose, `xpubuild explain` says more."
# A line of a log may be one long word.
_wrapped = partial(wrap, break_words=True)


def in_short(findings: Sequence[Finding], width: int = _DEFAULT_WIDTH) -> str:
    """The error, its likeliest cause and fix, and a line for each of the next two, in at most `MOST_WORDS` words."""
    if not findings:
        return _NOTHING
    width = max(width, _LEAST_WIDTH)
    first = findings[0]
    others, texts = _others(findings, width), _likeliest_cause(first)
    context = [line for line in first.context or [first.text] if line.strip()]
    is_cut = bool(others or first.causes)
    while True:
        parts = [
            _heading(first, width),
            _excerpt(context, first.text, width),
            _labelled(width, "  ", **texts),
            [*others, *([_MORE] if is_cut else [])],
        ]
        answer = "\n\n".join("\n".join(lines) for lines in parts if lines)
        # What helps least goes first.
        if len(answer.split()) <= MOST_WORDS or not (_drop_a_line(context, first.text) or _drop_a_sentence(texts)):
            return answer
        is_cut = True


def in_full(findings: Sequence[Finding], width: int = _DEFAULT_WIDTH) -> str:
    width = max(width, _LEAST_WIDTH)
    return "\n\n".join(_whole(finding, width) for finding in findings) or _NOTHING


def headline(text: str) -> str:
    return _sentences(text)[0]


def _sentences(text: str) -> list[str]:
    return re.split(r"(?<=\.) ", text)


def _likeliest_cause(finding: Finding) -> dict[str, str]:
    """Its sentences, by their labels."""
    likeliest = finding.causes[0] if finding.causes else finding
    if not likeliest.fix:
        return {"Means": "" if finding.kind == UNKNOWN else finding.cause}
    label = "Cause" if finding.sure else "Likely"
    return {"Means": finding.meaning, label: likeliest.cause, "Fix": likeliest.fix}


def _others(findings: Sequence[Finding], width: int) -> list[str]:
    first, *lesser = findings
    # Another failure in the log says more than another guess at this one.
    lines = [f"Line {each.line}: {headline(each.cause) if each.kind != UNKNOWN else each.text}" for each in lesser]
    lines += [f"Or: {headline(possible.cause)}" for possible in first.causes[1:]]
    return [shorten(line, min(width, _DEFAULT_WIDTH), placeholder=" ...") for line in lines[:_MOST_OTHERS]]


def _drop_a_line(context: list[str], claimed: str) -> bool:
    """Takes out the line that is farthest from the claimed one, below which a compiler quotes the source."""
    if len(context) == 1:
        return False
    context.pop(-1 if context[0].strip() == claimed else 0)
    return True


def _drop_a_sentence(texts: dict[str, str]) -> bool:
    """From the end of the longest text that has several, and at last by words."""
    several = [label for label, text in texts.items() if len(_sentences(text)) > 1]
    label = max(several or texts, key=lambda label: len(texts[label]))
    before = texts[label]
    texts[label] = " ".join((_sentences(before) if several else before.split())[:-1])
    return texts[label] != before


def _heading(finding: Finding, width: int) -> list[str]:
    name = "an error that no rule knows" if finding.kind == UNKNOWN else finding.kind
    return _wrapped(f"Line {finding.line}: {name}", width, "", "  ")


def _whole(finding: Finding, width: int) -> str:
    parts = [_heading(finding, width), _excerpt(finding.context or [finding.text], finding.text, width)]
    if finding.causes:
        parts.append(_labelled(width, "  ", Means=finding.meaning))
    elif finding.fix:
        texts = {"Cause" if finding.sure else "Likely": finding.cause, "Fix": finding.fix, "See": finding.link}
        parts.append(_labelled(width, "  ", **texts))
    elif finding.kind != UNKNOWN:
        parts.append(_labelled(width, "  ", Means=finding.cause))
    for number, possible in enumerate(finding.causes, 1):
        lines = _wrapped(possible.cause, width, f"  {number}. ", " " * 5)
        parts.append(lines + _labelled(width, " " * 5, Check=possible.check, Fix=possible.fix, See=possible.link))
    return "\n\n".join("\n".join(lines) for lines in parts)


def _labelled(width: int, indent: str, **texts: str) -> list[str]:
    lines = []
    for name, text in texts.items():
        label = indent + f"{name}:".ljust(len("Likely: "))
        lines += _wrapped(text, width, label, " " * len(label))
    return lines


def _excerpt(context: list[str], claimed: str, width: int) -> list[str]:
    """The line that a rule claimed is marked and wrapped. Those around it are cut to the width."""
    lines = [clean_line(line) for line in context]
    indent = " " * 4
    rows = []
    for line, cut in zip(lines, fitted(lines, width - len(indent)), strict=True):
        if line.strip() == clean_line(claimed):
            rows += _wrapped(_both_ends(line), width, "  > ", "  > ")
        else:
            rows.append(indent + cut)
    return rows


def _both_ends(error: str) -> str:
    words = shortened(error.strip(), 4 * _DEFAULT_WIDTH).split(" ")
    if len(words) > _LONGEST_ERROR:
        words[_LONGEST_ERROR // 2 : -_LONGEST_ERROR // 2] = ["..."]
    return " ".join(words)
