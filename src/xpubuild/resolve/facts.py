"""What a BuildSpec needs to know of the host and of the source. The system package finds these out."""

from collections.abc import Callable, Collection
from pathlib import Path

import msgspec


class HostFacts(msgspec.Struct, frozen=True):
    identity: str  # os-release's ID and VERSION_ID, or "windows 10.0.22631"
    wsl: bool
    home: Path
    cache: Path
    # These cost time, so they are asked only when a decision depends on them.
    gpu_ids: Callable[[], tuple[str, ...]]
    driver_stream: Callable[[], str | None]  # None without a working driver; "" if its stream is unknown
    exists: Callable[[Path], bool] = Path.exists
    real_path: Callable[[Path], Path] = Path.resolve
    oclocs_targets: Callable[[Path], Collection[str]] = lambda _cache: ()
    gcc_version: Callable[[str], str] = lambda _name: ""

    @property
    def version(self) -> str:
        return self.identity.rpartition(" ")[2]


class CheckoutFacts(msgspec.Struct, frozen=True):
    """Read from the source tree, where that is at hand."""

    version: str = ""
    overlay: str = ""
    backend: str = ""  # empty until the tree has been read
    # What it pins, for a release whose recipe is not confirmed.
    python: str = ""
    build_requirements: tuple[str, ...] = ()
    runtime: dict[str, str] = {}  # the versions of Intel's pip packages, which tell the toolchain's
