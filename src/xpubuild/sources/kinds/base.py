"""What every kind of source does, and how its module is found."""

import importlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from xpubuild.buildenv.runner import Runner
from xpubuild.engine.stage import Attempt, Step
from xpubuild.formats.lock import LockedSource, Package
from xpubuild.formats.pins import Pin
from xpubuild.host.tree import Listing
from xpubuild.redact import without_credentials
from xpubuild.sources.fetching import GitRepository
from xpubuild.sources.pinning import Pinner
from xpubuild.spec.build_spec import BuildSpec
from xpubuild.spec.source import Origin


@dataclass
class Listed:
    """A source's files, and where they came from."""

    files: Listing
    repositories: list[GitRepository] = field(default_factory=list)  # the top one first
    packages: dict[str, Package] = field(default_factory=dict)


class SourceKind(ABC):
    """Each kind's module has a subclass named `Kind`."""

    has_history: ClassVar[bool] = False  # `bisect` can search it
    is_a_ref: ClassVar[bool] = False  # `nightly` fixes its commit for the night

    def __init__(self, origin: Origin) -> None:
        self.origin = origin

    @abstractmethod
    def pin(self, pinner: Pinner) -> Pin:
        """What it is right now. This runs before every build, so it must be cheap."""

    @abstractmethod
    def describe(self, runner: Runner, folder: str) -> str:
        """For the plan: how it gets to `folder`."""

    @abstractmethod
    def list_files(self, runner: Runner, attempt: Attempt, pin: Pin) -> Listed:
        """Fetches whatever is needed to list the files of `pin`."""

    @property
    def name(self) -> str:
        """As an input of the source stage."""
        return without_credentials(self.origin.location)

    @property
    def work_tree(self) -> Path | None:
        """The user's own tree, if it is built as it stands."""
        return None

    def locked(self, pin: Pin) -> LockedSource:
        return LockedSource(location=self.name, pin=pin)

    def system_inputs(self, spec: BuildSpec) -> dict[str, str]:
        """What it adds to the inputs of the system stage."""
        return {}

    def system_steps(self, runner: Runner) -> list[Step]:
        """What it needs of the system's package manager."""
        return []


def source_kind(origin: Origin) -> SourceKind:
    kind: type[SourceKind] = importlib.import_module(f"xpubuild.sources.kinds.{origin.kind}").Kind
    return kind(origin)
