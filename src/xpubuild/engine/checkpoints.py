"""What each stage last did: its inputs by name, and the outputs that prove it."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal

import msgspec

from xpubuild.files import remove
from xpubuild.store import Stored, read_stored, write_stored

State = Literal["running", "done", "failed", "interrupted", "damaged"]
# How much of an output must stay as it is: some are rewritten by later stages.
Proof = Literal["exists", "size", "unchanged"]


class Output(msgspec.Struct, frozen=True):
    proof: Proof
    fingerprint: str


class Checkpoint(Stored, kw_only=True):
    KIND = "checkpoint"
    state: State
    run: str = ""  # unique to one run of the stage
    inputs: dict[str, str] = {}
    read: dict[str, str] = {}  # the version of each of the stage's `reads`
    digests: dict[str, str] = {}  # of the parts of its own work, for the later stages
    outputs: dict[str, Output] = {}
    result: dict[str, Any] = {}
    dirty: str = ""  # why a finished run must not count next time
    log: str = ""
    started: float = 0.0  # by the wall clock, and only to be shown
    seconds: float = 0.0
    done: int | None = None
    total: int | None = None

    def versions(self, stage: str) -> dict[str, str]:
        """Of all that a later stage can read of this one: `patch` is its run, and `patch.code` one of its digests."""
        return {stage: self.run} | {f"{stage}.{part}": digest for part, digest in self.digests.items()}


def stage_of(read: str) -> str:
    return read.partition(".")[0]


def fingerprint(path: Path, proof: Proof) -> str | None:
    """None if the file is missing."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    if proof == "exists":
        return ""
    if proof == "size":
        return f"{status.st_size}"
    return f"{status.st_size} {status.st_mtime_ns}"


class Checkpoints:
    """Paths inside the workdir are stored relative to it, so that it can move."""

    def __init__(self, workdir: Path) -> None:
        self.workdir = workdir

    def _file(self, stage: str) -> Path:
        return self.workdir / "state" / f"{stage}.json"

    def exists(self, stage: str) -> bool:
        return self._file(stage).is_file()

    def read(self, stage: str, result_type: type = dict) -> Checkpoint | None:
        """A finished stage whose result is not of `result_type` counts as damaged."""
        if not self.exists(stage):
            return None
        checkpoint = read_stored(self._file(stage), Checkpoint)
        if checkpoint is None:
            return Checkpoint(state="damaged")
        if checkpoint.state == "done" and not _is_of_type(checkpoint.result, result_type):
            return Checkpoint(state="damaged")
        return checkpoint

    def versions_of(self, reads: Collection[str]) -> dict[str, str]:
        versions: dict[str, str] = {}
        for stage in set(map(stage_of, reads)):
            if checkpoint := self.read(stage):
                versions |= checkpoint.versions(stage)
        return {name: versions[name] for name in reads if name in versions}

    def write(self, stage: str, checkpoint: Checkpoint) -> None:
        write_stored(self._file(stage), checkpoint)

    def forget(self, stage: str) -> None:
        remove(self._file(stage))

    def stored(self, path: Path) -> str:
        if path.is_relative_to(self.workdir):
            return path.relative_to(self.workdir).as_posix()
        return path.as_posix()

    def dirty_outputs(self, checkpoint: Checkpoint) -> dict[str, Literal["is missing", "changed"]]:
        dirty: dict[str, Literal["is missing", "changed"]] = {}
        for name, output in checkpoint.outputs.items():
            found = fingerprint(self.workdir / name, output.proof)
            if found is None:
                dirty[name] = "is missing"
            elif found != output.fingerprint:
                dirty[name] = "changed"
        return dirty

    def new_log(self, stage: str) -> Path:
        directory = self.workdir / "logs"
        directory.mkdir(parents=True, exist_ok=True)
        endings = [path.stem.rpartition("-")[2] for path in directory.glob(f"{stage}-*.log")]
        last_attempt = max((int(ending) for ending in endings if ending.isdigit()), default=0)
        return directory / f"{stage}-{last_attempt + 1}.log"


def _is_of_type(result: dict[str, Any], result_type: type) -> bool:
    try:
        msgspec.convert(result, result_type)
    except msgspec.ValidationError:
        return False
    return True
