"""What a stage is, and what it can do while it runs."""

import contextlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from xpubuild.engine.checkpoints import Checkpoint, Checkpoints, Output, Proof, fingerprint
from xpubuild.errors import XpubuildError
from xpubuild.redact import without_credentials


class Listener:
    """Hears of a build's progress, from any thread. This one ignores it all."""

    def started(self, stage: str, reason: str) -> None: ...

    def progressed(self, stage: str, done: int, total: int, unit: str) -> None: ...

    def noted(self, stage: str, text: str) -> None: ...

    def ended(self, stage: str, state: str, seconds: float) -> None: ...


class Attempt:
    """One run of one stage."""

    def __init__(
        self, stage: str, checkpoint: Checkpoint, checkpoints: Checkpoints, log: IO[bytes], listener: Listener
    ) -> None:
        self.stage, self.log = stage, log
        self.result: dict[str, Any] = checkpoint.result
        self.log_path = checkpoints.workdir / checkpoint.log
        self._checkpoint, self._checkpoints, self._listener = checkpoint, checkpoints, listener
        self._started, self._saved_at = time.monotonic(), 0.0

    def write(self, text: str) -> None:
        self.log.write(f"{without_credentials(text)}\n".encode(errors="replace"))

    def note(self, text: str) -> None:
        """Something that the user should see."""
        self.write(f"# {text}")
        self._listener.noted(self.stage, without_credentials(text))

    def logged_since(self, position: int) -> str:
        with self.log_path.open("rb") as log:
            log.seek(position)
            return log.read().decode(errors="replace")

    def progress(self, done: int, total: int, unit: str = "step") -> None:
        self._listener.progressed(self.stage, done, total, unit)
        if unit == "step":
            self._checkpoint.done, self._checkpoint.total = done, total
            self._checkpoint.seconds = time.monotonic() - self._started
            # For `status`, in another process or after a kill.
            if time.monotonic() - self._saved_at > 1:
                self._saved_at = time.monotonic()
                # Windows refuses to replace a file at the instant that `status` is reading it.
                with contextlib.suppress(PermissionError):
                    self._checkpoints.write(self.stage, self._checkpoint)

    def produced(self, path: Path, proof: Proof = "exists", fix: str = "") -> None:
        """Claim an output. Programs exit 0 after failing, so a missing one fails the stage."""
        found = fingerprint(path, proof)
        if found is None:
            raise XpubuildError(f"{path} should now exist, but does not.", fix or "The log may say why.")
        self._checkpoint.outputs[self._checkpoints.stored(path)] = Output(proof, found)


@dataclass(frozen=True)
class Step:
    """`shown` is what `plan` prints and the log records: commands, or `# comments` for our own work."""

    shown: tuple[str, ...]
    run: Callable[[Attempt], object]
    downloads: tuple[str, ...] = ()
    consent: tuple[str, ...] = ()  # what the user must agree to first


def run_step(step: Step, attempt: Attempt) -> None:
    for line in step.shown:
        attempt.write(line if line.startswith("#") else f"$ {line}")
    step.run(attempt)


def action(description: str, run: Callable[[Attempt], object], downloads: tuple[str, ...] = ()) -> Step:
    return Step((f"# {description}",), run, downloads)


class Stage(ABC):
    name: str
    # Stages whose new run makes this one's result out of date.
    needs: tuple[str, ...] = ()
    # Earlier stages that may still be running when this one starts.
    overlaps: tuple[str, ...] = ()

    @abstractmethod
    def inputs(self) -> dict[str, str]:
        """Must be cheap, and must not depend on what earlier stages will do."""

    @abstractmethod
    def steps(self) -> list[Step]:
        """Changes nothing. Asked again just before the stage runs, when more is known."""
