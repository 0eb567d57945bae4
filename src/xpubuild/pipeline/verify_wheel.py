"""The verify stage alone, for a wheel that was built elsewhere."""

import re
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import msgspec

from xpubuild.buildenv.build import Build, Resolved
from xpubuild.engine.executor import execute_or_raise
from xpubuild.engine.planner import Decision
from xpubuild.engine.stage import Listener
from xpubuild.errors import HostNotReady, UsageError, XpubuildError
from xpubuild.formats.pins import Pin
from xpubuild.host.facts import host_facts
from xpubuild.spec import recipes
from xpubuild.spec.build_spec import make_spec
from xpubuild.spec.facts import CheckoutFacts
from xpubuild.spec.options import Options
from xpubuild.spec.tables import Table
from xpubuild.stages.verify import Verify
from xpubuild.stages.wheel import check_contents


@contextmanager
def _build_for(wheel: Path, given: Table) -> Iterator[Build]:
    """A build that describes the wheel, in a temporary workdir: the wheel's name tells its release and Python."""
    name = re.fullmatch(r"(\w+)-([^-]+)(?:-\d[^-]*)?-(?:cp3(\d+)|py[\d.py]+)-[^-]+-[^-]+\.whl", wheel.name)
    if not wheel.is_file() or not name or not zipfile.is_zipfile(wheel):
        problem = "is not a whole wheel under its own name" if wheel.exists() else "does not exist"
        raise UsageError(
            f"{wheel} {problem}.", "Give --wheel a file such as torch-2.5.1+xpu-cp310-cp310-linux_x86_64.whl."
        )
    with zipfile.ZipFile(wheel) as archive:
        names = [Path(member).name for member in archive.namelist()]
    overlay = next((key for key, table in recipes.overlays().items() if table["package"] == name[1]), "")
    implied: Table = {
        "torch": recipes.release_for_checkout(name[2]) or recipes.DEFAULT_RELEASE,
        "python": f"3.{name[3]}" if name[3] else "",
        "portable": any(member.startswith("libsycl") for member in names),
        # Only the wheels that xpubuild made for the CPU are not expected to have XPU.
        "device": "cpu" if "+cpu.b" in name[2] else "xpu",
    }
    with tempfile.TemporaryDirectory(prefix="xpubuild-verify-") as folder:
        no_build = {"source": "", "ref": "", "xpu_ops": "", "develop": False, "sandbox": False, "sandbox_root": ""}
        fixed = {**no_build, "workdir": folder, "arch": "none"}
        options = msgspec.convert({**implied, **given, **fixed}, Options)
        spec = make_spec(options, host_facts(), CheckoutFacts(overlay=overlay))
        yield Build(spec, Resolved(Pin(identity=""), version=name[2]))


class Verdict(msgspec.Struct, kw_only=True):
    status: str = "ok"
    wheel: str
    passed: list[str] = []
    gpu: str = ""
    error: str = ""
    fix: str = ""


def verify_wheel(wheel: Path, given: Table, listener: Listener, dry: bool = False) -> Verdict:
    with _build_for(wheel, given) as build:
        spec, verdict = build.spec, Verdict(wheel=str(wheel))
        try:
            check_contents(wheel, spec.release.package, spec.release.xpu_library if spec.toolchain else None)
        except XpubuildError as error:
            return Verdict(status="failed", wheel=str(wheel), error=error.message, fix=error.fix)
        if spec.toolchain and not build.options.portable and not build.exists(spec.toolchain.proof):
            raise HostNotReady(
                f"The wheel needs the runtime of {build.toolchain_name}, which is not installed.",
                f"Run `xpubuild build --torch {spec.release.version} --until toolchain`, or give --toolchain FOLDER.",
            )
        stage = Verify(build, wheel)
        if dry:
            listener.noted("verify", "\n".join(line for step in stage.steps() for line in step.shown))
            return verdict
        try:
            execute_or_raise([Decision(stage, True, wheel.name, {})], build.checkpoints, listener)
        except XpubuildError as error:
            fix = error.fix or "Its output is above."
            return Verdict(status="failed", wheel=str(wheel), error=error.message, fix=fix)
        result = build.checkpoints.result("verify")
        return Verdict(wheel=str(wheel), passed=result["passed"], gpu=result["gpu"])
