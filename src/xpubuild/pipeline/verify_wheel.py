"""The verify stage alone, for a wheel that was built elsewhere."""

import re
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

import msgspec

from xpubuild.buildenv.build import Build, build_of_version
from xpubuild.buildenv.runner import Runner
from xpubuild.engine.events import Listener
from xpubuild.engine.executor import execute_or_raise
from xpubuild.engine.planner import Decision
from xpubuild.engine.stage import shown_lines
from xpubuild.errors import HostNotReady, UsageError, XpubuildError
from xpubuild.host.facts import host_facts
from xpubuild.spec import recipes
from xpubuild.spec.build_spec import make_spec
from xpubuild.spec.facts import CheckoutFacts
from xpubuild.spec.user_options import UserOptions
from xpubuild.stages.verify import VerifyForeign
from xpubuild.wheels.archive import check_contents
from xpubuild.workdir import in_use

# A settings file may have these, which mean nothing for a finished wheel.
_FOR_BUILDING = ("source", "ref", "xpu_ops", "develop", "sandbox", "sandbox_root")


class Verdict(msgspec.Struct, kw_only=True):
    status: str = "ok"
    wheel: str
    passed: list[str] = []
    gpu: str = ""
    error: str = ""
    fix: str = ""


class _WheelName(NamedTuple):
    package: str
    version: str
    python: str  # empty for any


def verify_wheel(wheel: Path, given: UserOptions, listener: Listener, dry: bool = False) -> Verdict:
    with tempfile.TemporaryDirectory(prefix="xpubuild-verify-") as workdir:
        build = _build_that_describes(wheel, given.changed(workdir=workdir))
        stage = VerifyForeign(Runner(build), wheel)
        try:
            check_contents(wheel, build.spec)
        except XpubuildError as error:
            return _failed(wheel, error)
        _refuse_missing_runtime(build)
        if dry:
            listener.noted(stage.name, "\n".join(shown_lines(stage.steps())))
            return Verdict(wheel=str(wheel))
        in_use.use(build.layout.cache)
        try:
            execute_or_raise([Decision(stage, True, wheel.name, {})], build.results.checkpoints, listener)
        except XpubuildError as error:
            return _failed(wheel, error)
        result = build.results.verify()
        return Verdict(wheel=str(wheel), passed=result.passed, gpu=result.gpu)


def _failed(wheel: Path, error: XpubuildError) -> Verdict:
    return Verdict(status="failed", wheel=str(wheel), error=error.message, fix=error.fix or "Its output is above.")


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
    fix = "Give --wheel a file such as torch-2.5.1+xpu-cp310-cp310-linux_x86_64.whl."
    if not wheel.exists():
        raise UsageError(f"{wheel} does not exist.", fix)
    name = re.fullmatch(r"(\w+)-([^-]+)(?:-\d[^-]*)?-(?:cp(3\d+)|py[\d.py]+)-[^-]+-[^-]+\.whl", wheel.name)
    if not name or not zipfile.is_zipfile(wheel):
        raise UsageError(f"{wheel} is not a whole wheel under its own name.", fix)
    # --python takes 311 for 3.11.
    return _WheelName(name[1], name[2], name[3] or "")


def _refuse_missing_runtime(build: Build) -> None:
    toolchain = build.spec.toolchain
    if toolchain is None or build.options.brings_its_runtime or build.exists(toolchain.proof):
        return
    raise HostNotReady(
        f"The wheel needs the runtime of {toolchain.title}, which is not installed.",
        f"Run `xpubuild build --torch {build.release.version} --until toolchain`, or give --toolchain FOLDER.",
    )
