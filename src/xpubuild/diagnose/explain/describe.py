"""Findings as text for a terminal."""

from collections.abc import Sequence
from functools import partial

from xpubuild.diagnose.explain.excerpt import fitted
from xpubuild.diagnose.explain.finding import UNKNOWN, Finding
from xpubuild.diagnose.explain.logtext import clean_line, shortened
from xpubuild.wording import wrap

_DEFAULT_WIDTH = 80
_LEAST_WIDTH = 40
# A line of a log may be one long word.
_wrapped = partial(wrap, break_words=True)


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
    if finding.causes:
        lines += _possible_causes(finding, width)
    else:
        lines += _labelled(width, "  ", Cause=finding.cause, Fix=finding.fix, See=finding.link)
    return "\n".join(lines)


def _possible_causes(finding: Finding, width: int) -> list[str]:
    lines = _wrapped(finding.meaning, width, "  ", "  ")
    for number, possible in enumerate(finding.causes, 1):
        lines.append("")
        lines += _wrapped(possible.cause, width, f"  {number}. ", " " * 5)
        lines += _labelled(width, " " * 5, Check=possible.check, Fix=possible.fix, See=possible.link)
    return lines


def _labelled(width: int, indent: str, **texts: str) -> list[str]:
    lines = []
    for name, text in texts.items():
        label = indent + f"{name}:".ljust(len("Cause: "))
        lines += _wrapped(text, width, label, " " * len(label))
    return lines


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
