"""What every kind of source does, and how its module is found."""

import importlib
import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

from xpubuild.engine.stage import Attempt, Step
from xpubuild.environment.fetcher import Fetcher
from xpubuild.environment.runner import Runner
from xpubuild.errors import XpubuildError
from xpubuild.files import signature_of
from xpubuild.redact import shown_location
from xpubuild.resolve.build_spec import BuildSpec
from xpubuild.resolve.source import Origin
from xpubuild.vcs.tree import Listing, moved_to
from xpubuild.workdir.cache_directory import use_cache
from xpubuild.workdir.lock import LockedSource, Package
from xpubuild.workdir.pins import Pin
from xpubuild.workdir.results import GitRepository

# Only the network could tell.
UNKNOWN = Pin(identity="")


@dataclass(frozen=True)
class Pinner:
    spec: BuildSpec
    fetcher: Fetcher
    known: dict[str, Pin]  # from the workdir or a bundle, by the origin's key
    may_fetch: bool
    follow: bool  # whether a branch that is known is asked for again
    warn: Callable[[str], None]
    read_facts: bool = True  # whether it matters which release the source is
    kept: dict[str, Pin] = field(default_factory=dict)  # for the workdir to know next time
    warnings: list[str] = field(default_factory=list)  # about a checkout, for `plan` and `build` to show
    problems: list[XpubuildError] = field(default_factory=list)  # at which a build would have stopped

    def keep(self, key: str, pin: Pin) -> Pin:
        if pin.identity:
            self.kept[key] = pin
        return pin

    def of_file(self, key: str, path: str, read: Callable[[], Pin]) -> Pin:
        """Reading a gigabyte before every build would be slow."""
        key += f" {signature_of(os.stat(path))}"
        return self.keep(key, self.known.get(key) or read())

    def before_fetching(self) -> None:
        use_cache(self.spec.layout.cache)


@dataclass
class Listed:
    """A source's files, and where they came from."""

    files: Listing
    repositories: list[GitRepository] = field(default_factory=list)  # the top one first
    packages: dict[str, Package] = field(default_factory=dict)

    def replace(self, directory: str, other: "Listed") -> None:
        """Puts another repository in that directory's place."""
        self.files = {name: entry for name, entry in self.files.items() if not name.startswith(f"{directory}/")}
        self.files |= moved_to(directory, other.files)
        kept = [repository for repository in self.repositories if repository.path != directory]
        self.repositories = [*kept, other.repositories[0]._replace(path=directory)]


class SourceKind(ABC):
    """Each kind's module has a subclass named `Kind`."""

    has_history: ClassVar[bool] = False  # `bisect` can search it
    is_a_ref: ClassVar[bool] = False  # `nightly` fixes its commit for the night
    comes_with_the_system: ClassVar[bool] = False  # its pin is right only once the system stage is done

    def __init__(self, origin: Origin) -> None:
        self.origin = origin

    @abstractmethod
    def pin(self, pinner: Pinner) -> Pin:
        """What it is right now. This runs before every build, so it must be cheap."""

    @abstractmethod
    def describe(self, runner: Runner, directory: str) -> str:
        """For the plan: how it gets to `directory`."""

    @abstractmethod
    def list_files(self, runner: Runner, attempt: Attempt, pin: Pin) -> Listed:
        """Fetches whatever is needed to list the files of `pin`."""

    @property
    def name(self) -> str:
        """As an input of the source stage."""
        return shown_location(self.origin.location)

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
    kind: type[SourceKind] = importlib.import_module(f"xpubuild.source.kinds.{origin.kind}").Kind
    return kind(origin)
