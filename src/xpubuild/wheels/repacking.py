"""Changes a packed wheel, and where its libraries look for others."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from xpubuild.buildenv.runner import Runner
from xpubuild.engine.stage import Attempt, run_step
from xpubuild.files import remove
from xpubuild.host import process


@contextmanager
def unpacked(runner: Runner, attempt: Attempt, wheel: Path) -> Iterator[Path]:
    """The wheel's files in a folder. Afterwards they are packed in its place."""
    scratch = runner.build.layout.scratch / "unpacked-wheel"
    remove(scratch)
    run_step(runner.command("python", "-m", "wheel", "unpack", "--dest", scratch, wheel), attempt)
    top = next(scratch.iterdir())
    yield top
    remove(wheel)
    run_step(runner.command("python", "-m", "wheel", "pack", "--dest-dir", wheel.parent, top), attempt)
    remove(scratch)


def look_first_in(runner: Runner, library: Path, folder: Path) -> None:
    """Its other folders stay only if they are relative: the rest are the build machine's."""
    first = f"$ORIGIN/{os.path.relpath(folder, library.parent)}".removesuffix("/.")
    folders = dict.fromkeys([first, *relative_rpath(runner, library)])
    # RPATH, unlike RUNPATH, wins over another oneAPI on the user's LD_LIBRARY_PATH.
    process.must(_patchelf(runner, "--force-rpath", "--set-rpath", ":".join(folders), library), "patchelf failed")


def relative_rpath(runner: Runner, library: Path) -> list[str]:
    folders = _patchelf(runner, "--print-rpath", library).text.split(":")
    return [folder for folder in folders if folder.startswith("$ORIGIN")]


def _patchelf(runner: Runner, *arguments: object) -> process.Captured:
    return runner.build.machine.capture(["patchelf", *map(str, arguments)], runner.environment("build"))
