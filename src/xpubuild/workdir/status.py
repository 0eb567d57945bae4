"""The state of each stage of a workdir, read without disturbing a running build."""

import time
from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from xpubuild.engine.checkpoints import Checkpoint, Checkpoints
from xpubuild.engine.stage import Stage
from xpubuild.workdir import ownership


class StageStatus(Struct):
    name: str
    state: str = "pending"
    done: int | None = None
    total: int | None = None
    seconds: float | None = None
    log: str | None = None


class Status(Struct):
    running: bool
    stages: list[StageStatus]

    def named(self, name: str) -> StageStatus | None:
        return next((stage for stage in self.stages if stage.name == name), None)

    def stage_to_show(self) -> StageStatus | None:
        """The running one, else the one that failed, else the last that ran."""
        for state in ("running", "failed", "interrupted"):
            for stage in self.stages:
                if stage.state == state:
                    return stage
        return next((stage for stage in reversed(self.stages) if stage.state == "done"), None)


def read_status(directory: Path, stages: Sequence[type[Stage]]) -> Status:
    status = Status(ownership.is_held(directory), [])
    checkpoints = Checkpoints(directory)
    current: dict[str, str] = {}
    for stage in stages:
        checkpoint = checkpoints.read(stage.name, stage.result_type)
        if checkpoint is None or checkpoint.state == "damaged":
            status.stages.append(StageStatus(stage.name))
            continue
        state = _state_of(checkpoint, status.running, current)
        if state == "done":
            current |= checkpoint.versions(stage.name)
        found = StageStatus(stage.name, state, checkpoint.done, checkpoint.total, _seconds_of(checkpoint, state))
        if checkpoint.log:
            found.log = str(directory / checkpoint.log)
        status.stages.append(found)
    return status


def _state_of(checkpoint: Checkpoint, build_is_running: bool, current: dict[str, str]) -> str:
    if checkpoint.state == "running" and not build_is_running:
        return "interrupted"
    if checkpoint.state != "running" and not checkpoint.read.items() <= current.items():
        return "pending"  # What it read has changed since.
    return checkpoint.state


def _seconds_of(checkpoint: Checkpoint, state: str) -> float:
    if state == "running" and checkpoint.started:
        return round(max(0, time.time() - checkpoint.started), 1)
    return round(checkpoint.seconds, 1)
