"""What a stage is, and what it can do while it runs."""

import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, ClassVar

import msgspec

from xpubuild.engine.checkpoints import Checkpoint, Checkpoints, Output, Proof, fingerprint
from xpubuild.engine.events import Activity, Listener, Progress
from xpubuild.errors import XpubuildError
from xpubuild.files import tail_of
from xpubuild.redact import redactor

_LAST_LINE_BYTES = 2000


@dataclass(frozen=True)
class Step:
    """`shown` is what `plan` prints and the log records: commands, or `# comments` for our own work."""

    shown: tuple[str, ...]
    run: "Callable[[Attempt], object]"
    doing: str = ""  # what the terminal says meanwhile; by default the first of `shown`
    argv: tuple[str, ...] = ()  # if the step is one command
    downloads: tuple[str, ...] = ()
    # Other servers that it needs: addresses, or the names that [mirrors] has for package registries.
    servers: tuple[str, ...] = ()
    consent: tuple[str, ...] = ()  # what the user must agree to first
    privileged: bool = False  # it needs root, or an administrator

    def with_action(self, run: "Callable[[Attempt], object]") -> "Step":
        """The same step to look at, for a function that does more around it."""
        return replace(self, run=run)


class Attempt:
    """One run of one stage."""

    def __init__(
        self, stage: str, checkpoint: Checkpoint, checkpoints: Checkpoints, log: IO[bytes], listener: Listener
    ) -> None:
        self.stage = stage
        self.log = log
        self.log_path = checkpoints.workdir / checkpoint.log
        self._checkpoint = checkpoint
        self._checkpoints = checkpoints
        self._listener = listener
        self._started = time.monotonic()
        self._saved_at = 0.0
        self._step = Activity(0, 0, "", 0, None, "")
        self._step_started = self._started

    def write(self, text: str) -> None:
        self.log.write(f"{redactor.text(text)}\n".encode(errors="replace"))

    def note(self, text: str) -> None:
        """Something that the user should see."""
        self.write(f"# {text}")
        self._listener.noted(self.stage, text)

    def log_position(self) -> int:
        return self.log_path.stat().st_size

    def logged_since(self, position: int) -> str:
        with self.log_path.open("rb") as log:
            log.seek(position)
            return log.read().decode(errors="replace")

    def begin_step(self, number: int, steps: Sequence[Step]) -> None:
        step = steps[number - 1]
        doing = step.doing or "".join(step.shown[:1]).removeprefix("# ")
        self._step_started = time.monotonic()
        self._step = Activity(number, len(steps), doing, 0, None, "")

    def activity(self) -> Activity:
        activity = self._step._replace(seconds=time.monotonic() - self._step_started)
        if activity.progress:
            return activity
        with contextlib.suppress(OSError):
            lines = tail_of(self.log_path, _LAST_LINE_BYTES).strip().splitlines()
            # Our own lines only repeat what the step is.
            if lines and not lines[-1].startswith(("$ ", "# ")):
                return activity._replace(last_line=lines[-1].strip())
        return activity

    def progress(self, progress: Progress) -> None:
        self._step = self._step._replace(progress=progress)
        if progress.unit != "steps":
            return
        now = time.monotonic()
        self._checkpoint.done = progress.done
        self._checkpoint.total = progress.total
        self._checkpoint.seconds = now - self._started
        # For `status`, in another process or after a kill.
        if now - self._saved_at > 1:
            self._saved_at = now
            # Windows refuses to replace a file at the instant that `status` is reading it.
            with contextlib.suppress(PermissionError):
                self._checkpoints.write(self.stage, self._checkpoint)

    def record(self, result: object) -> None:
        """Keep the stage's result, which is of its `result_type`."""
        self._checkpoint.result = msgspec.to_builtins(result)

    def hand_on(self, digests: dict[str, str]) -> None:
        """Names parts of the stage's work. A later stage that reads one runs only if that digest has changed."""
        self._checkpoint.digests = digests

    def mark_dirty(self, reason: str) -> None:
        """The stage may end well, but must run again next time."""
        self._checkpoint.dirty = reason

    def produced(self, path: Path, proof: Proof = "exists", fix: str = "") -> None:
        """Claim an output. Programs exit 0 after failing, so a missing one fails the stage."""
        found = fingerprint(path, proof)
        if found is None:
            raise XpubuildError(f"{path} should now exist, but does not.", fix or "The log may say why.")
        self._checkpoint.outputs[self._checkpoints.stored(path)] = Output(proof, found)


def run_step(step: Step, attempt: Attempt) -> None:
    for line in step.shown:
        if line.startswith("#"):
            attempt.write(line)
        else:
            attempt.write(f"$ {line}")
    step.run(attempt)


def action(description: str, run: Callable[[Attempt], object]) -> Step:
    """A step that is our own work, and no command."""
    return Step((f"# {description}",), run)


def remark(description: str) -> Step:
    """A line of the plan for which there is nothing to do."""
    return action(description, lambda _attempt: None)


def shown_lines(steps: Sequence[Step]) -> list[str]:
    lines: list[str] = []
    for step in steps:
        lines += step.shown
    return lines


class Stage(ABC):
    name: ClassVar[str]
    # What it gives to `Attempt.record`.
    result_type: ClassVar[type] = dict
    # What it reads of earlier stages: `env` for all that a stage makes, or `patch.code` for a part that it hands on.
    reads: tuple[str, ...] = ()
    # Earlier stages that may still be running when this one starts.
    overlaps: ClassVar[tuple[str, ...]] = ()
    # Whether a step of it may need the user's consent, which is asked for before any stage runs.
    may_change_the_host: ClassVar[bool] = False

    @abstractmethod
    def inputs(self) -> dict[str, str]:
        """Its settings, by identifiers that never change. Must be cheap."""

    @abstractmethod
    def steps(self) -> list[Step]:
        """Changes nothing. Asked again just before the stage runs, when more is known."""

    def label(self, identifier: str) -> str:
        """What users are to call one of its inputs or reads."""
        return identifier.replace("_", " ")

    def why_dirty(self) -> str:
        """For what someone else may have done to its work, and none of its outputs can show. Must be cheap."""
        return ""

    def begin(self) -> None:  # noqa: B027  (most stages need nothing)
        """Called when the stage is about to run, and never for a plan."""
