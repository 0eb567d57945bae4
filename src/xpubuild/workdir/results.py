"""What each finished stage's checkpoint tells the later stages, the lock file and the summary.

These are part of the stored format: a new key needs a default, or every finished build would count as damaged.
"""

from collections.abc import Collection
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from xpubuild.cache.identity import Program
from xpubuild.config.places import OPS_DIRECTORY
from xpubuild.engine.checkpoints import Checkpoints
from xpubuild.workdir.lock import Package

T = TypeVar("T")
RanOn = Literal["gpu", "emulated", "nothing"]


class SystemResult(Struct):
    packages: dict[str, Package] = {}


class GitRepository(NamedTuple):
    path: str  # "" for the top one
    url: str
    commit: str


class SourceResult(Struct):
    repositories: list[GitRepository]
    epoch: int
    clones: dict[str, str] = {}  # what the build would clone by itself: the commit, by address
    packages: dict[str, Package] = {}  # the distro's source packages

    @property
    def ops_commit(self) -> str:
        return next((commit for path, _, commit in self.repositories if path == OPS_DIRECTORY), "")


class PatchResult(Struct):
    applied: list[str] = []


class ToolchainResult(Struct):
    packages: dict[str, Package] = {}
    checksums: dict[str, str] = {}
    pti_packages: dict[str, Package] = {}


class PythonResult(Struct):
    packages: dict[str, Package]
    version: str


class EnvResult(Struct):
    programs: dict[str, Program]  # host, sycl and ocloc
    targets: list[str]  # under the names that this ocloc knows
    ocloc_packages: dict[str, Package] = {}  # if we fetched it


class CacheResult(Struct):
    server: str = ""
    taken: str = ""  # what was taken from it, in words
    differences: list[str] = []  # from its build
    stores: list[str] = []  # the directories for ccache to read


class Hits(Struct, omit_defaults=True):
    hits: int
    misses: int
    uncached: int = 0  # ccache ran the work, but would not store it


class ConfigureResult(Struct):
    lacking: list[str] = []  # features that were promised


class CompileResult(Struct):
    jobs: int
    cache: dict[str, Hits]
    peak_memory: int
    slowest: list[tuple[str, float]]


class WheelResult(Struct):
    name: str = ""  # --develop makes no wheel
    bundled: list[str] = []
    sha256: str = ""


class VerifyResult(Struct):
    # `bisect` runs only the user's tests, and so records none of these.
    passed: list[str] = []
    gpu: str = ""
    emulated: bool = False
    not_run: str = ""  # why no kernel ran
    not_checked: list[str] = []  # the other checks that could not be made, each with the reason

    @property
    def ran_on(self) -> RanOn:
        if self.gpu:
            return "gpu"
        if self.emulated:
            return "emulated"
        return "nothing"

    @property
    def where_it_ran(self) -> str:
        if self.gpu:
            return f"Its kernels ran on {self.gpu}."
        if self.emulated:
            return "Its kernels ran on an emulated device. Nothing ran on a GPU."
        return f"Nothing ran on a GPU or an emulated one. {self.not_run}".strip()


class CompanionResult(Struct):
    version: str
    commit: str
    wheel: str
    sha256: str


class Results:
    """Reads them from the workdir each time. A stage that is not done has an empty one, or None."""

    def __init__(self, workdir: Path, stale: Collection[str] = ()) -> None:
        """The checkpoints of `stale` stages are from other inputs, and count as absent."""
        self.checkpoints = Checkpoints(workdir)
        self._stale = stale

    def system(self) -> SystemResult:
        return self._read("system", SystemResult) or SystemResult()

    def source(self) -> SourceResult:
        return self._read("source", SourceResult) or SourceResult([], 0)

    def patch(self) -> PatchResult:
        return self._read("patch", PatchResult) or PatchResult()

    def toolchain(self) -> ToolchainResult:
        return self._read("toolchain", ToolchainResult) or ToolchainResult()

    def python(self) -> PythonResult:
        return self._read("python", PythonResult) or PythonResult({}, "")

    def env(self) -> EnvResult:
        return self._read("env", EnvResult) or EnvResult({}, [])

    def cache(self) -> CacheResult:
        return self._read("cache", CacheResult) or CacheResult()

    def configure(self) -> ConfigureResult:
        return self._read("configure", ConfigureResult) or ConfigureResult()

    def compile(self) -> CompileResult | None:
        return self._read("compile", CompileResult)

    def wheel(self) -> WheelResult:
        return self._read("wheel", WheelResult) or WheelResult()

    def verify(self) -> VerifyResult:
        return self._read("verify", VerifyResult) or VerifyResult()

    def companions(self) -> dict[str, CompanionResult]:
        return self._read("companions", dict[str, CompanionResult]) or {}

    def _read(self, stage: str, result_type: type[T]) -> T | None:
        if stage in self._stale:
            return None
        checkpoint = self.checkpoints.read(stage, result_type)
        if checkpoint is None or checkpoint.state != "done":
            return None
        return msgspec.convert(checkpoint.result, result_type)
