"""What a running build tells whoever is watching it."""

from pathlib import Path
from typing import Literal, NamedTuple


class Progress(NamedTuple):
    """How far one step is."""

    done: int
    total: int
    # `steps` are ninja's, which `status` shows too.
    unit: Literal["steps", "bytes", "packages", "operations"] = "steps"
    # Of the time that it takes, where the parts differ in length.
    share: float | None = None
    detail: str = ""


class Activity(NamedTuple):
    """What a stage is doing right now."""

    step: int  # counted from 1
    steps: int
    doing: str
    seconds: float  # in this step
    progress: Progress | None
    last_line: str  # of its log, for a step that cannot count its work


class Listener:
    """Hears of a build, from any thread. This one ignores it all."""

    def started(self, stage: str, reason: str) -> None: ...

    def working(self, stage: str, activity: Activity) -> None:
        """Called several times a second."""

    def logged(self, log: Path) -> None:
        """The log may have grown. Called several times a second, and once more before its stage has `ended`."""

    def noted(self, stage: str, text: str) -> None: ...

    def ended(self, stage: str, state: str, seconds: float) -> None: ...

    def note(self, text: str) -> None:
        """Something about the build as a whole."""
        self.noted("", text)
