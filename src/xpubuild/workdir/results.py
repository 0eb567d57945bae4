"""What each finished stage's checkpoint tells the later stages, the lock file and the summary.

These are part of the stored format: a new key needs a default, or every finished build would count as damaged.
"""

from pathlib import Path

from msgspec import Struct

from xpubuild.cache.identity import Program
from xpubuild.engine.checkpoints import Checkpoints
from xpubuild.formats.lock import Package


class Installed(Struct):
    packages: dict[str, Package] = {}
    checksums: dict[str, str] = {}


class Fetched(Struct):
    repositories: list[tuple[str, str, str]]  # path, address, commit
    epoch: int
    clones: dict[str, str] = {}


class Patched(Struct):
    applied: list[str] = []


class Venv(Struct):
    packages: dict[str, Package]
    version: str


class Tools(Struct):
    programs: dict[str, Program]
    targets: list[str]


class Hits(Struct):
    hits: int
    misses: int


class Compiled(Struct):
    jobs: int
    cache: dict[str, Hits]
    peak_memory: int
    slowest: list[tuple[str, float]]


class Packed(Struct):
    name: str = ""  # --develop makes no wheel
    bundled: list[str] = []


class Verified(Struct):
    # `bisect` runs only the user's tests, and so records neither.
    passed: list[str] = []
    gpu: str = ""


class Added(Struct):
    version: str
    commit: str
    wheel: str
    sha256: str


_SHAPES: dict[str, type] = {
    "system": Installed,
    "source": Fetched,
    "patch": Patched,
    "toolchain": Installed,
    "python": Venv,
    "env": Tools,
    "compile": Compiled,
    "wheel": Packed,
    "verify": Verified,
    "companions": dict[str, Added],
}


def checkpoints_in(workdir: Path) -> Checkpoints:
    return Checkpoints(workdir, _SHAPES)
