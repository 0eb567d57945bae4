"""The verify stage alone, for a wheel that was built elsewhere."""

import math
import platform
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

import msgspec

from xpubuild.config import recipes
from xpubuild.config.user_options import UserOptions
from xpubuild.engine.events import Listener
from xpubuild.engine.executor import run_alone
from xpubuild.engine.stage import Stage, shown_lines
from xpubuild.environment.build import Build, build_of_version
from xpubuild.environment.runner import Runner
from xpubuild.errors import HostNotReady, UsageError, XpubuildError
from xpubuild.pipeline.stages.toolchain import InstallToolchain
from xpubuild.pipeline.stages.verify import VerifyForeign, rejected_by
from xpubuild.prebuilt.server import Server, name_of
from xpubuild.prebuilt.wheels import candidates, of_version
from xpubuild.resolve.facts import CheckoutFacts
from xpubuild.resolve.make_spec import make_spec
from xpubuild.system.facts import host_facts
from xpubuild.system.pythons import line_of
from xpubuild.testing.judging import SuiteResult
from xpubuild.wheels.contents import check_contents, requires_runtime
from xpubuild.workdir.cache_directory import use_cache
from xpubuild.workdir.results import RanOn

# A settings file may have these, which mean nothing for a finished wheel.
_FOR_BUILDING = ("source", "ref", "xpu_ops", "onednn", "develop", "debug_file", "into", "sandbox", "sandbox_root")


class VerifyDocument(msgspec.Struct, kw_only=True):
    status: str = "ok"
    wheel: str
    passed: list[str] = []
    gpu: str = ""
    ran_on: RanOn = "nothing"
    suites: list[SuiteResult] = []
    rejected_by: str = ""  # "suite" or "test", if the wheel passed all else
    error: str = ""
    fix: str = ""


class _WheelName(NamedTuple):
    package: str
    version: str
    python: str  # empty for any


def verify_wheel(
    wheel: Path, given: UserOptions, listener: Listener, dry: bool = False, index: str = ""
) -> VerifyDocument:
    with tempfile.TemporaryDirectory(prefix="xpubuild-verify-") as workdir:
        verdict = ForeignWheel(wheel, given.changed(workdir=workdir), listener, index).verify(dry)
    for suite in verdict.suites:
        suite.report = ""  # It went with the directory.
    return verdict


def verify_published(version: str, given: UserOptions, listener: Listener, dry: bool = False) -> VerifyDocument:
    """The wheel of that version which --from-nightly has. Without one, the newest of --torch or of all."""
    options = given.options
    cache = Path(options.cache_dir or host_facts().cache)
    use_cache(cache)
    server = Server(options, cache)
    found = list(candidates(server.builds(), options.device if "device" in given else ""))
    if not version and options.torch and not recipes.is_recipe_file(options.torch):
        version = f"{recipes.release_name(options.torch)}.*"
    python = line_of(options.python if options.python[:1].isdigit() else platform.python_version())
    chosen = of_version(found, version, python, server.name).wheel
    listener.noted("verify", f"{'Would fetch' if dry else 'Fetching'} {name_of(chosen)}")
    if dry:
        return VerifyDocument(wheel=name_of(chosen))
    return verify_wheel(server.fetch(chosen), given, listener, index=server.pip_index)


class ForeignWheel:
    def __init__(self, wheel: Path, given: UserOptions, listener: Listener, index: str = "") -> None:
        self.wheel, self.listener, self.index = wheel, listener, index
        self.build = _build_that_describes(wheel, given)

    def verify(self, dry: bool = False, host: str = "", deadline: float = math.inf) -> VerifyDocument:
        build, verdict = self.build, VerifyDocument(wheel=str(self.wheel))
        try:
            check_contents(self.wheel, build.spec)
        except XpubuildError as error:
            return _failed(verdict, error)
        self._refuse_missing_runtime()
        stage = VerifyForeign(Runner(build), host, deadline, self.wheel, self.index)
        if dry:
            self.listener.noted(stage.name, "\n".join(shown_lines(stage.steps())))
            return verdict
        try:
            self._run(stage)
        except XpubuildError as error:
            _failed(verdict, error)
        verdict.passed, verdict.suites = stage.checked.passed, stage.suites
        verdict.gpu, verdict.ran_on = stage.checked.gpu, stage.checked.ran_on
        return verdict

    def install_runtime(self) -> None:
        """The whole toolchain, since Intel's runtime does not come apart from it for every release."""
        if self._has_runtime():
            return
        stage = InstallToolchain(Runner(self.build))
        if not self.build.options.yes or any(step.privileged for step in stage.steps()):
            self._refuse_missing_runtime()
        self._run(stage)

    def _run(self, stage: Stage) -> None:
        use_cache(self.build.layout.cache)
        run_alone(stage, self.wheel.name, self.build.results.checkpoints, self.listener)

    def _has_runtime(self) -> bool:
        toolchain = self.build.spec.toolchain
        brings_it = self.build.options.brings_its_runtime or requires_runtime(self.wheel)
        return toolchain is None or brings_it or self.build.exists(toolchain.proof)

    def _refuse_missing_runtime(self) -> None:
        toolchain, release = self.build.spec.toolchain, self.build.release
        if toolchain is None or self._has_runtime():
            return
        raise HostNotReady(
            f"The wheel needs the runtime of {toolchain.title}, which is not installed.",
            f"Run `xpubuild build --torch {release.version} --until toolchain`, or give --toolchain DIR.",
        )


def _failed(verdict: VerifyDocument, error: XpubuildError) -> VerifyDocument:
    verdict.status, verdict.rejected_by = "failed", rejected_by(error)
    verdict.error, verdict.fix = error.message, error.fix or "Its output is above."
    return verdict


def _build_that_describes(wheel: Path, given: UserOptions) -> Build:
    name = _read_name(wheel)
    with zipfile.ZipFile(wheel) as archive:
        file_names = [Path(member).name for member in archive.namelist()]
    implied = UserOptions(
        torch=recipes.release_for_checkout(name.version) or recipes.DEFAULT_RELEASE,
        python=name.python,
        portable=any(file.startswith("libsycl") for file in file_names),
        # Only the wheels that xpubuild made for the CPU are not expected to have XPU.
        device="cpu" if "+cpu.b" in name.version else "xpu",
        arch="none",
    )
    overlay = next((key for key, table in recipes.overlays().items() if table["package"] == name.package), "")
    options = given.without(*_FOR_BUILDING).over(implied).options
    return build_of_version(make_spec(options, host_facts(), CheckoutFacts(overlay=overlay)), name.version)


def _read_name(wheel: Path) -> _WheelName:
    from packaging.utils import parse_wheel_filename

    fix = "Give --wheel a file such as torch-2.5.1+xpu-cp310-cp310-linux_x86_64.whl."
    if not wheel.exists():
        raise UsageError(f"{wheel} does not exist.", fix)
    not_a_wheel = UsageError(f"{wheel} is not a whole wheel under its own name.", fix)
    try:
        package, version, _, tags = parse_wheel_filename(wheel.name)
    except ValueError as error:
        raise not_a_wheel from error
    if not zipfile.is_zipfile(wheel):
        raise not_a_wheel
    # --python takes 311 for 3.11.
    pythons = [tag.interpreter[2:] + "t" * tag.abi.endswith("t") for tag in tags if tag.interpreter.startswith("cp")]
    return _WheelName(package, str(version), min(pythons, default=""))
