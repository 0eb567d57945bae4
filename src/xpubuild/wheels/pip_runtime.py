"""Makes a wheel require Intel's runtime packages, and find their libraries."""

from pathlib import Path

from xpubuild.buildenv.runner import Runner
from xpubuild.engine.stage import Attempt
from xpubuild.wheels.libraries import shared_libraries
from xpubuild.wheels.repacking import look_first_in, unpacked


def require_runtime(runner: Runner, attempt: Attempt, wheel: Path) -> None:
    with unpacked(runner, attempt, wheel) as top:
        _add_requirements(next(top.glob("*.dist-info/METADATA")), runner.build.spec.pip_runtime)
        # The wheel goes to VENV/lib/pythonX.Y/site-packages, and Intel's packages put their libraries in VENV/lib.
        for library in shared_libraries(top):
            look_first_in(runner, library, top.parent.parent)


def _add_requirements(metadata: Path, requirements: list[str]) -> None:
    headers, _, description = metadata.read_bytes().partition(b"\n\n")
    lines = [headers.rstrip(b"\n"), *(f"Requires-Dist: {name}".encode() for name in requirements)]
    metadata.write_bytes(b"\n".join([*lines, b"", description]))
