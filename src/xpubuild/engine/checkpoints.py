"""What each stage last did: its inputs by name, and the outputs that prove it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec

from xpubuild.files import remove
from xpubuild.stored import read_stored, write_stored

FORMAT = 1
State = Literal["running", "done", "failed", "interrupted", "damaged"]
# How much of an output must stay as it is: some are rewritten by later stages.
Proof = Literal["exists", "size", "unchanged"]


class Output(msgspec.Struct, frozen=True):
    proof: Proof
    fingerprint: str


class Checkpoint(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    state: State
    run: str = ""  # unique to one run of the stage
    inputs: dict[str, str] = {}
    built_on: dict[str, str] = {}  # the runs of the stages that it needs
    outputs: dict[str, Output] = {}
    result: dict[str, Any] = {}
    log: str = ""
    started: float = 0.0  # by the wall clock, and only to be shown
    seconds: float = 0.0
    done: int | None = None
    total: int | None = None


def fingerprint(path: Path, proof: Proof) -> str | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return {"exists": "", "size": f"{status.st_size}", "unchanged": f"{status.st_size} {status.st_mtime_ns}"}[proof]


class Checkpoints:
    """Paths inside the workdir are stored relative to it, so that it can move."""

    def __init__(self, workdir: Path, shapes: Mapping[str, type] | None = None) -> None:
        """`shapes` gives the type of each finished stage's result."""
        self.workdir, self._shapes = workdir, shapes or {}

    def _file(self, stage: str) -> Path:
        return self.workdir / "state" / f"{stage}.json"

    def read(self, stage: str) -> Checkpoint | None:
        if not self._file(stage).is_file():
            return None
        checkpoint = read_stored(self._file(stage), Checkpoint, FORMAT)
        try:
            if checkpoint and checkpoint.state == "done":
                msgspec.convert(checkpoint.result, self._shapes.get(stage, dict))
        except msgspec.ValidationError:
            checkpoint = None
        return checkpoint or Checkpoint(state="damaged")

    def result(self, stage: str) -> dict[str, Any]:
        checkpoint = self.read(stage)
        return checkpoint.result if checkpoint and checkpoint.state == "done" else {}

    def write(self, stage: str, checkpoint: Checkpoint) -> None:
        write_stored(self._file(stage), checkpoint)

    def forget(self, stage: str) -> None:
        remove(self._file(stage))

    def stored(self, path: Path) -> str:
        return (path.relative_to(self.workdir) if path.is_relative_to(self.workdir) else path).as_posix()

    def spoiled_outputs(self, checkpoint: Checkpoint) -> dict[str, Literal["is missing", "changed"]]:
        found = {name: fingerprint(self.workdir / name, output.proof) for name, output in checkpoint.outputs.items()}
        return {
            name: "is missing" if now is None else "changed"
            for name, now in found.items()
            if now != checkpoint.outputs[name].fingerprint
        }

    def new_log(self, stage: str) -> Path:
        folder = self.workdir / "logs"
        folder.mkdir(parents=True, exist_ok=True)
        attempts = (path.stem.rpartition("-")[2] for path in folder.glob(f"{stage}-*.log"))
        return folder / f"{stage}-{max(map(int, filter(str.isdigit, attempts)), default=0) + 1}.log"
