"""Compares each stage's inputs with its checkpoint, and says whether it must run, and why."""

from collections.abc import Sequence
from dataclasses import dataclass

from xpubuild.engine.checkpoints import Checkpoint, Checkpoints
from xpubuild.engine.stage import Stage

_UNFINISHED = {
    "running": "it was interrupted",
    "interrupted": "it was interrupted",
    "failed": "it failed last time",
    "damaged": "its checkpoint is damaged",
}


@dataclass(frozen=True)
class Decision:
    stage: Stage
    runs: bool
    reason: str
    inputs: dict[str, str]


def plan(stages: Sequence[Stage], checkpoints: Checkpoints, redo: str = "") -> list[Decision]:
    decisions: list[Decision] = []
    runs: dict[str, str | None] = {}  # None for a stage that is about to run
    for stage in stages:
        checkpoint, inputs = checkpoints.read(stage.name), stage.inputs()
        if checkpoint is None:
            reason = "it has not run yet"
        elif stage.name == redo:
            reason = "--redo asks for it"
        else:
            reason = _why(checkpoint, inputs, {name: runs[name] for name in stage.needs}, checkpoints)
        runs[stage.name] = checkpoint.run if checkpoint and not reason else None
        decisions.append(Decision(stage, bool(reason), reason or "it is up to date", inputs))
    return decisions


def _why(checkpoint: Checkpoint, inputs: dict[str, str], needed: dict[str, str | None], store: Checkpoints) -> str:
    if checkpoint.state != "damaged" and (changes := changes_between(checkpoint.inputs, inputs)):
        return _some_of(changes)
    if checkpoint.state != "done":
        return _UNFINISHED[checkpoint.state]
    if spoiled := store.spoiled_outputs(checkpoint):
        return _some_of([f"{name} {problem}" for name, problem in spoiled.items()])
    if running := [name for name, run in needed.items() if run is None]:
        return f"it builds on {' and '.join(running)}"
    return "; ".join(f"{name} ran since" for name, run in needed.items() if checkpoint.built_on.get(name) != run)


def changes_between(old: dict[str, str], new: dict[str, str]) -> list[str]:
    """An absent input equals an empty one, so a later xpubuild can add inputs without a rebuild."""
    pairs = {name: (old.get(name, ""), new.get(name, "")) for name in new | old}
    return [
        f"{name} changed from {_shown(before)} to {_shown(after)}"
        for name, (before, after) in pairs.items()
        if before != after
    ]


def _shown(value: str) -> str:
    return "nothing" if not value else value if len(value) <= 70 else f"...{value[-67:]}"


def _some_of(reasons: list[str]) -> str:
    return "; ".join(reasons[:3]) + (f"; and {len(reasons) - 3} more" if len(reasons) > 3 else "")
