"""Decides whether a stage runs, and says why. docs/maintainers/architecture.md explains the rule."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from xpubuild.engine.checkpoints import Checkpoint, Checkpoints, stage_of
from xpubuild.engine.stage import Stage
from xpubuild.redact import concealed, is_concealed
from xpubuild.wording import at_most

# Joins the items of an input that is a list. No command or path can hold it, so two lists never look alike.
LIST_SEPARATOR = "\0"
_LONGEST_VALUE = 70
_MOST_REASONS = 3
_UNFINISHED = {"running": "it was interrupted", "interrupted": "it was interrupted", "failed": "it failed last time"}

Action = Literal["run", "may run", "skip"]


class Change(NamedTuple):
    name: str
    old: str
    new: str


@dataclass
class Decision:
    stage: Stage
    action: Action
    reason: str

    @property
    def is_pending(self) -> bool:
        return self.action != "skip"

    def decide_again(self, checkpoints: Checkpoints) -> None:
        """When its turn has come, so that all that it reads is known."""
        if self.action == "may run":
            decided = _decide(self.stage, checkpoints, {})
            self.action = decided.action
            self.reason = decided.reason if decided.is_pending else "nothing that it reads has changed"


def plan(stages: Sequence[Stage], checkpoints: Checkpoints, redo: str = "") -> list[Decision]:
    decisions: dict[str, Decision] = {}
    redone = {redo}
    for stage in stages:
        decision = _decide(stage, checkpoints, {name: each for name, each in decisions.items() if each.is_pending})
        if stage.name == redo and checkpoints.exists(redo):
            decision = Decision(stage, "run", "--redo asks for it")
        # --redo is the way out of a state that nobody understands, so then no digest is believed.
        elif causes := [name for name in _read_stages(stage) if name in redone]:
            redone.add(stage.name)
            if decision.action != "run":
                decision = Decision(stage, "run", f"it builds on {' and '.join(causes)}")
        decisions[stage.name] = decision
    return list(decisions.values())


def _decide(stage: Stage, checkpoints: Checkpoints, pending: Mapping[str, Decision]) -> Decision:
    """`pending` are the earlier stages that are yet to run, or may."""
    checkpoint = checkpoints.read(stage.name, stage.result_type)
    if checkpoint is None:
        return Decision(stage, "run", "it has not run yet")
    reason = _why_stale(stage, checkpoint) or _why_dirty(checkpoint, checkpoints)
    reason = reason or _what_was_read_anew(stage, checkpoint, checkpoints, pending)
    if reason:
        return Decision(stage, "run", reason)
    if awaited := [name for name in _read_stages(stage) if name in pending]:
        return Decision(stage, "may run", f"it depends on what {' and '.join(awaited)} will change")
    if reason := stage.why_dirty():
        return Decision(stage, "run", reason)
    return Decision(stage, "skip", "it is up to date")


def inputs_of(stage: Stage) -> dict[str, str]:
    """As a checkpoint holds them."""
    return {name: concealed(name, value) for name, value in stage.inputs().items() if value}


def changed_inputs(stage: Stage, checkpoints: Checkpoints) -> set[str] | None:
    """For a stage that can fix its last result. None if it has no result, or a dirty one."""
    checkpoint = checkpoints.read(stage.name, stage.result_type)
    if checkpoint is None or _why_dirty(checkpoint, checkpoints):
        return None
    return {change.name for change in changes_between(checkpoint.inputs, inputs_of(stage))}


def _why_stale(stage: Stage, checkpoint: Checkpoint) -> str:
    # Without inputs, as when it is damaged, every one would seem new.
    if not checkpoint.inputs and (checkpoint.state == "damaged" or checkpoint.dirty):
        return ""
    changes = changes_between(checkpoint.inputs, inputs_of(stage))
    return at_most(_MOST_REASONS, [_described(stage.label(change.name), change) for change in changes])


def _why_dirty(checkpoint: Checkpoint, checkpoints: Checkpoints) -> str:
    if checkpoint.state == "damaged":
        return "its checkpoint is damaged"
    if checkpoint.state != "done":
        return _UNFINISHED[checkpoint.state]
    outputs = checkpoints.dirty_outputs(checkpoint)
    return at_most(_MOST_REASONS, [f"{name} {problem}" for name, problem in outputs.items()]) or checkpoint.dirty


def _what_was_read_anew(
    stage: Stage, checkpoint: Checkpoint, checkpoints: Checkpoints, pending: Mapping[str, Decision]
) -> str:
    about_to_run = [name for name in stage.reads if name in pending and pending[name].action == "run"]
    if about_to_run:
        return f"it builds on {' and '.join(about_to_run)}"
    known = [name for name in stage.reads if stage_of(name) not in pending]
    now = checkpoints.versions_of(known)
    changed = [name for name in known if checkpoint.read.get(name) != now.get(name)]
    return "; ".join(
        f"{name} ran since" if name == stage_of(name) else f"{stage.label(name)} changed" for name in changed
    )


def _read_stages(stage: Stage) -> list[str]:
    return list(dict.fromkeys(map(stage_of, stage.reads)))


def changes_between(old: dict[str, str], new: dict[str, str]) -> list[Change]:
    """An absent input equals an empty one, so a later xpubuild can add inputs without a rebuild."""
    pairs = [Change(name, old.get(name, ""), new.get(name, "")) for name in new | old]
    return [pair for pair in pairs if pair.old != pair.new]


def _described(label: str, change: Change) -> str:
    if is_concealed(change.old) or is_concealed(change.new):
        return f"{label} changed"
    return f"{label} changed from {_shown(change.old)} to {_shown(change.new)}"


def _shown(value: str) -> str:
    if LIST_SEPARATOR in value:
        value = str(value.split(LIST_SEPARATOR))
    if len(value) > _LONGEST_VALUE:
        return "..." + value[3 - _LONGEST_VALUE :]
    return value or "nothing"


def skips(decisions: Sequence[Decision], name: str) -> bool:
    """Whether that stage is among them, and up to date."""
    return any(decision.stage.name == name and not decision.is_pending for decision in decisions)
