"""Finds the root cause of a failure in its log."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple, get_args

from xpubuild.diagnose.explain import versions
from xpubuild.diagnose.explain.advice import Advice, Facts, finding_from
from xpubuild.diagnose.explain.circumstances import LONGEST_PASTE, Circumstances
from xpubuild.diagnose.explain.excerpt import fitted
from xpubuild.diagnose.explain.finding import UNKNOWN, Finding
from xpubuild.diagnose.explain.logtext import Line, shortened
from xpubuild.diagnose.explain.lookups import files, requirements, signals, sources, statuses, symbols
from xpubuild.diagnose.explain.lookups.base import Lead
from xpubuild.diagnose.explain.rules import Role, Rule, RuleSet, Table, load_rules
from xpubuild.diagnose.explain.search import NEAR_LINES, Place, Search, names_in
from xpubuild.errors import UsageError
from xpubuild.redact import redactor

_CONTEXT_LINES = 3
_LONGEST_TEXT = 1200
# A failure that no rule claims is looked for in so many of a log's last lines.
_LAST_LINES = 5
_LOOK_UPS: dict[Table, Callable[[Place, Facts], Lead | None]] = {
    "files": files.look_up,
    "symbols": symbols.look_up,
    "statuses": statuses.look_up,
    "signals": signals.look_up,
    "requirements": requirements.look_up,
    "sources": sources.look_up,
}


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
    rule_set = load_rules()
    search = Search(rule_set)
    search.read(stream)
    ends = search.ends()
    is_paste = _is_paste(ends)
    claimed = dict(search.claimed)
    if not any(rule.is_failure for rule in claimed):
        claimed |= _fall_back(rule_set, ends, may_remark=is_paste and not claimed)
    # In a whole log, hints mean nothing by themselves.
    if all(rule.role == "hint" and not is_paste for rule in claimed):
        return []

    circumstances = Circumstances(ends)
    hits = list(_version_hints(circumstances))
    for rule, places in claimed.items():
        hits += [_hit(rule, _diagnosed(rule, place, circumstances)) for place in places]
    return _ranked(hits)


def _hit(rule: Rule, finding: Finding) -> _Hit:
    # Such a line is harmless where none of its causes fits, like torch's warning in a build that it sees no GPU.
    if rule.in_warnings and rule.role != "remark" and not finding.fix:
        return _Hit("summary", finding)
    return _Hit(rule.role, finding)


def _is_paste(ends: list[Line]) -> bool:
    # The length is asked first, so that a long log without a failure is not searched for signs.
    return len(ends) <= LONGEST_PASTE and Circumstances(ends).is_paste


def _fall_back(rule_set: RuleSet, ends: list[Line], *, may_remark: bool) -> dict[Rule, list[Place]]:
    """The line to speak of when no rule has found a failure."""
    ending = _bad_line(rule_set, ends, _LAST_LINES)
    in_order = [*rule_set.rules, *rule_set.remarks]
    remarks = _remarks(rule_set, ends if may_remark else [])
    for rule, place in sorted(remarks, key=lambda remark: in_order.index(remark[0])):
        # A remark says more than the last resort does, but must not draw the eye away from a bad ending.
        if ending is None or ending.number == place.number:
            return {rule: [place]}
    # A paste often goes on after the trouble, with versions or a prompt.
    if ending is None and may_remark:
        ending = _bad_line(rule_set, ends, LONGEST_PASTE)
    if ending is None:
        return {}
    return {rule_set.last_resort: [ending]}


def _remarks(rule_set: RuleSet, paste: list[Line]) -> Iterator[tuple[Rule, Place]]:
    lines = [line.text for line in paste]
    for index, line in enumerate(paste):
        before, after = lines[:index], lines[index + 1 :]
        if rule := rule_set.remark_on(before, line.text, after):
            yield rule, Place(line.number, before, line.text, after, names_in(rule, line.text))


def _bad_line(rule_set: RuleSet, ends: list[Line], among_last: int) -> Place | None:
    lines = [line.text for line in ends]
    for index in range(len(lines))[-among_last:]:
        before = lines[max(0, index - NEAR_LINES) : index]
        if rule_set.is_bad_ending(before, lines[index]):
            return Place(ends[index].number, before, lines[index], lines[index + 1 :])
    return None


def _version_hints(circumstances: Circumstances) -> Iterator[_Hit]:
    for mismatch in circumstances.mismatches[:1]:
        place = Place(mismatch.line.number, [], mismatch.line.text, [])
        yield _Hit("hint", _finding(versions.table().advice, circumstances.facts, place))


def _diagnosed(rule: Rule, place: Place, circumstances: Circumstances) -> Finding:
    """What the rule's table says of the names in the line, or else what the rule itself says."""
    facts = circumstances.facts_at(place)
    if rule.look_up and (lead := _LOOK_UPS[rule.look_up](place, facts)):
        return _finding(lead.advice, facts.joined(lead.facts), place)
    return _finding(rule.advice, facts, place)


def _finding(advice: Advice, facts: Facts, place: Place) -> Finding:
    text = shortened(redactor.message(place.line), _LONGEST_TEXT).strip()
    finding = finding_from(advice, facts, place.number, text)
    context = [*place.before[-_CONTEXT_LINES:], place.line, *place.after[:_CONTEXT_LINES]]
    finding.context = fitted([redactor.message(each) for each in context if each], _LONGEST_TEXT)
    return finding


def _ranked(hits: Iterable[_Hit]) -> list[Finding]:
    ordered = sorted(hits, key=lambda hit: (get_args(Role).index(hit.role), hit.finding.line))
    findings: dict[str, Finding] = {}
    for role, finding in ordered:
        is_echo = any(_accounts_for(likelier, role, finding) for likelier in findings.values())
        if not is_echo:
            findings.setdefault(finding.kind, finding)
    return list(findings.values())


def _accounts_for(likelier: Finding, role: Role, finding: Finding) -> bool:
    """Whether the finding is only an echo of a likelier one."""
    if role == "summary":
        return True
    if role == "error" or finding.kind == UNKNOWN:
        return likelier.line <= finding.line + NEAR_LINES
    return role == "symptom" and abs(likelier.line - finding.line) <= NEAR_LINES
