"""Runs a task for one cell in a process of its own, so that a crash or time-out ends that task alone."""

import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec

from xpubuild.config.user_options import UserOptions
from xpubuild.engine.checkpoints import Checkpoint, Checkpoints
from xpubuild.errors import XpubuildError
from xpubuild.files import PRIVATE, slug, write_atomically
from xpubuild.pipeline.stages.sequence import STAGE_NAMES
from xpubuild.system import process

T = TypeVar("T")

INTERRUPTED = "It was interrupted."  # its JSON then names no error
_SECONDS_BETWEEN_LOOKS = 1
_SECONDS_BETWEEN_COUNTS = 300


@dataclass
class Child:
    task: str
    workdir: Path
    say: Callable[[str], None]  # hears of each stage

    @property
    def log(self) -> Path:
        return self._beside_workdir("log")

    def run(self, words: Sequence[str], options: UserOptions, seconds: float, result_type: type[T]) -> T:
        """Gives the task's JSON. Raises process.TimedOut, or another error if there is none."""
        settings = self._write_settings(options.changed(workdir=str(self.workdir)))
        # The options are all in the settings file by now.
        program = [sys.executable, "-m", "xpubuild", "--no-config"]
        argv = [*program, self.task, "--json", "--fresh", "--settings", str(settings), *words]
        env = {name: value for name, value in os.environ.items() if not name.startswith("XPUBUILD_")}
        stages, stop_in_time = _Stages(self.workdir, self.say), process.until(time.monotonic() + seconds)

        def watch(pid: int) -> None:
            stages.look_now_and_then()
            stop_in_time(pid)

        with self._beside_workdir("json").open("w+b") as document, self.log.open("wb") as log:
            code = process.run(argv, env, document, errors=log, watch=watch)
            stages.look()
            document.seek(0)
            try:
                return msgspec.json.decode(document.read(), type=result_type)
            except msgspec.DecodeError:
                raise XpubuildError(f"The {self.task} ended with exit code {code}, and no result.") from None

    def _beside_workdir(self, ending: str) -> Path:
        task = "" if self.task == "build" else f".{self.task}"
        return Path(f"{self.workdir}{task}.{ending}")

    def _write_settings(self, options: UserOptions) -> Path:
        import tomli_w

        table = options.as_settings()
        for suite in table.get("suite", []):
            # A long list would take a settings file past its limit.
            listing = self._beside_workdir(f"{slug(suite['name'])}.txt")
            write_atomically(listing, "\n".join(suite.get("known-failures", ())))
            suite["known-failures"] = str(listing)
        file = self._beside_workdir("toml")
        # It may hold a mirror's password.
        write_atomically(file, tomli_w.dumps(table), PRIVATE)
        return file


class _Stages:
    """Tells of each stage that starts in a workdir, and now and then how far a long one is."""

    def __init__(self, workdir: Path, say: Callable[[str], None]) -> None:
        self._checkpoints, self._say = Checkpoints(workdir), say
        self._seen = {checkpoint.run for checkpoint in self._read().values()}
        self._looked = self._spoke = time.monotonic()

    def look_now_and_then(self) -> None:
        if time.monotonic() - self._looked > _SECONDS_BETWEEN_LOOKS:
            self.look()

    def look(self) -> None:
        now = self._looked = time.monotonic()
        for stage, checkpoint in self._read().items():
            if checkpoint.run not in self._seen:
                self._seen.add(checkpoint.run)
                self._say(stage)
                self._spoke = now
            elif checkpoint.state == "running" and checkpoint.total and now - self._spoke > _SECONDS_BETWEEN_COUNTS:
                self._say(f"{stage}, {checkpoint.done} of {checkpoint.total} steps")
                self._spoke = now

    def _read(self) -> dict[str, Checkpoint]:
        checkpoints = {stage: self._checkpoints.read(stage) for stage in STAGE_NAMES}
        return {stage: checkpoint for stage, checkpoint in checkpoints.items() if checkpoint}
