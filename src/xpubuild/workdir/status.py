"""The state of each stage of a workdir, read without disturbing a running build."""

import time
from pathlib import Path

from msgspec import Struct

from xpubuild.spec.flags import STAGES
from xpubuild.workdir import ownership as workdir
from xpubuild.workdir.results import checkpoints_in
from xpubuild.workdir.saved import recall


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


def read_status(folder: Path) -> Status:
    running, checkpoints = workdir.is_held(folder), checkpoints_in(folder)
    stages = []
    current_runs: set[str] = set()
    for name in STAGES if recall(folder).effective.get("with_") else STAGES[:-1]:
        checkpoint = checkpoints.read(name)
        if checkpoint is None or checkpoint.state == "damaged":
            stages.append(StageStatus(name))
            continue
        state: str = checkpoint.state
        if state == "running" and not running:
            state = "interrupted"
        elif state != "running" and not current_runs.issuperset(checkpoint.built_on.values()):
            state = "pending"  # A stage that it needs has run since.
        if state == "done":
            current_runs.add(checkpoint.run)
        seconds = (
            max(0, time.time() - checkpoint.started)
            if state == "running" and checkpoint.started
            else checkpoint.seconds
        )
        log = str(folder / checkpoint.log) if checkpoint.log else None
        stages.append(StageStatus(name, state, checkpoint.done, checkpoint.total, round(seconds, 1), log))
    return Status(running, stages)


def telling_stage(status: Status) -> StageStatus | None:
    """The running one, else the one that failed, else the last that ran."""
    for state in ("running", "failed", "interrupted"):
        if found := [stage for stage in status.stages if stage.state == state]:
            return found[0]
    return next((stage for stage in reversed(status.stages) if stage.state == "done"), None)
