"""Compares each stage's inputs with its checkpoint, and says whether it must run, and why."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec

from xpubuild.engine.checkpoints import Checkpoint, Checkpoints
from xpubuild.engine.stage import Stage
from xpubuild.redact import concealed, is_concealed

# Joins the items of an input that is a list. No command or path can hold it, so two lists never look alike.
LIST_SEPARATOR = "\0"
_LONGEST_VALUE = 70
_MOST_REASONS = 3
_UNFINISHED = {"running": "it was interrupted", "interrupted": "it was interrupted", "failed": "it failed last time"}


class Change(NamedTuple):
    name: str
    old: str
    new: str

    def __str__(self) -> str:
        if is_concealed(self.old) or is_concealed(self.new):
            return f"{self.name} changed"
        return f"{self.name} changed from {_shown(self.old)} to {_shown(self.new)}"


class Decision(msgspec.Struct, frozen=True):
    stage: Stage
    runs: bool
    reason: str
    inputs: dict[str, str]
    is_spoiled: bool = False  # it runs for that reason alone
    may_hold: bool = False  # `reconsider` may still find it up to date


def plan(stages: Sequence[Stage], checkpoints: Checkpoints, redo: str = "") -> list[Decision]:
    decisions = []
    kept_runs: dict[str, str] = {}  # of the stages that are up to date
    for stage in stages:
        checkpoint = checkpoints.read(stage.name, stage.result_type)
        inputs = _without_secrets(stage.inputs())
        if checkpoint is None:
            decision = Decision(stage, True, "it has not run yet", inputs)
        elif stage.name == redo:
            decision = Decision(stage, True, "--redo asks for it", inputs)
        elif reason := _own_reason(checkpoint, inputs, checkpoints) or _earlier_stages(stage, checkpoint, kept_runs):
            # --redo is the way out of a state that nobody understands, so then nothing is second-guessed.
            decision = Decision(stage, True, reason, inputs, may_hold=not redo)
        elif reason := stage.spoiled():
            decision = Decision(stage, True, reason, inputs, is_spoiled=True)
        else:
            decision = Decision(stage, False, "it is up to date", inputs)
            kept_runs[stage.name] = checkpoint.run
        decisions.append(decision)
    return decisions


def reconsider(decision: Decision, checkpoints: Checkpoints) -> Checkpoint | None:
    """Once the earlier stages are done: the stage's checkpoint, brought up to date, if it need not run after all."""
    stage = decision.stage
    checkpoint = checkpoints.read(stage.name, stage.result_type)
    if not decision.may_hold or checkpoint is None or checkpoint.state != "done" or checkpoint.doubt:
        return None
    runs = checkpoints.runs_of(stage.needs)
    changed = {change.name for change in changes_between(_without_secrets(checkpoint.inputs), decision.inputs)}
    changed |= {name for name in stage.needs if checkpoint.built_on.get(name) != runs.get(name)}
    if changed and not stage.is_unaffected_by(changed):
        return None
    if checkpoints.spoiled_outputs(checkpoint) or stage.spoiled():
        return None
    return msgspec.structs.replace(checkpoint, inputs=decision.inputs, built_on=runs)


def _without_secrets(inputs: dict[str, str]) -> dict[str, str]:
    return {name: concealed(name, value) for name, value in inputs.items()}


def _own_reason(checkpoint: Checkpoint, inputs: dict[str, str], checkpoints: Checkpoints) -> str:
    if checkpoint.state == "damaged":
        return "its checkpoint is damaged"
    # Earlier releases stored secrets as they were.
    changes = changes_between(_without_secrets(checkpoint.inputs), inputs)
    if changes:
        return _some_of([str(change) for change in changes])
    if checkpoint.state != "done":
        return _UNFINISHED[checkpoint.state]
    spoiled = checkpoints.spoiled_outputs(checkpoint)
    return _some_of([f"{name} {problem}" for name, problem in spoiled.items()]) or checkpoint.doubt


def _earlier_stages(stage: Stage, checkpoint: Checkpoint, kept_runs: dict[str, str]) -> str:
    about_to_run = [name for name in stage.needs if name not in kept_runs]
    if about_to_run:
        return f"it builds on {' and '.join(about_to_run)}"
    ran_since = [name for name in stage.needs if checkpoint.built_on.get(name) != kept_runs[name]]
    return "; ".join(f"{name} ran since" for name in ran_since)


def changes_between(old: dict[str, str], new: dict[str, str]) -> list[Change]:
    """An absent input equals an empty one, so a later xpubuild can add inputs without a rebuild."""
    pairs = [Change(name, old.get(name, ""), new.get(name, "")) for name in new | old]
    return [pair for pair in pairs if pair.old != pair.new]


def _shown(value: str) -> str:
    if LIST_SEPARATOR in value:
        value = str(value.split(LIST_SEPARATOR))
    if len(value) > _LONGEST_VALUE:
        return "..." + value[3 - _LONGEST_VALUE :]
    return value or "nothing"


def _some_of(reasons: list[str]) -> str:
    if len(reasons) > _MOST_REASONS:
        reasons = [*reasons[:_MOST_REASONS], f"and {len(reasons) - _MOST_REASONS} more"]
    return "; ".join(reasons)


def skips(decisions: Sequence[Decision], name: str) -> bool:
    """Whether that stage is among them, and up to date."""
    return any(decision.stage.name == name and not decision.runs for decision in decisions)
