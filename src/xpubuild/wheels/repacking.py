"""Changes a packed wheel so that it finds the SYCL runtime: inside itself, or in Intel's pip packages."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from xpubuild.config import recipe_data
from xpubuild.config.places import OPENCL_DRIVERS
from xpubuild.engine.stage import Attempt, run_step
from xpubuild.environment.runner import Runner
from xpubuild.files import remove
from xpubuild.system import process
from xpubuild.wheels.libraries import matches_any, needs, shared_libraries


@contextmanager
def unpacked(runner: Runner, attempt: Attempt, wheel: Path) -> Iterator[Path]:
    """The wheel's files in a directory. Afterwards they are packed in its place."""
    scratch = runner.build.layout.scratch / "unpacked-wheel"
    remove(scratch)
    run_step(runner.command("python", "-m", "wheel", "unpack", "--dest", scratch, wheel), attempt)
    top = next(scratch.iterdir())
    yield top
    remove(wheel)
    run_step(runner.command("python", "-m", "wheel", "pack", "--dest-dir", wheel.parent, top), attempt)
    remove(scratch)


def look_first_in(runner: Runner, library: Path, directory: Path) -> None:
    """Its other directories stay only if they are relative: the rest are the build machine's."""
    first = f"$ORIGIN/{os.path.relpath(directory, library.parent)}".removesuffix("/.")
    directories = dict.fromkeys([first, *relative_rpath(runner, library)])
    # RPATH, unlike RUNPATH, wins over another oneAPI on the user's LD_LIBRARY_PATH.
    process.must(_patchelf(runner, "--force-rpath", "--set-rpath", ":".join(directories), library), "patchelf failed")


def relative_rpath(runner: Runner, library: Path) -> list[str]:
    directories = _patchelf(runner, "--print-rpath", library).text.split(":")
    return [directory for directory in directories if directory.startswith("$ORIGIN")]


def _patchelf(runner: Runner, *arguments: object) -> process.Captured:
    return runner.build.machine.capture(["patchelf", *map(str, arguments)], runner.environment("build"))


def tag_as_manylinux(runner: Runner, attempt: Attempt, wheel: Path) -> None:
    """Replaces it with one under another name."""
    excluded = [f"--exclude={pattern}" for pattern in recipe_data.libraries().outside_manylinux]
    repair = ("python", "-m", "auditwheel", "repair", "--plat=auto", *excluded, "--wheel-dir", wheel.parent, wheel)
    run_step(runner.command(*repair), attempt)
    remove(wheel)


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


def make_portable(runner: Runner, attempt: Attempt, wheel: Path) -> list[str]:
    """Rewrites the wheel, and names what it added."""
    with unpacked(runner, attempt, wheel) as top:
        return _Bundler(runner, top).add_runtime()


def _look_for_the_systems_drivers(loader: Path) -> None:
    """conda writes its prefix before that path, and a C string may end early."""
    path = OPENCL_DRIVERS.encode()
    pattern = rb"(?<=\0)/[^\0]+" + re.escape(path) + rb"(?=\0)"
    loader.write_bytes(re.sub(pattern, lambda found: path.ljust(len(found[0]), b"\0"), loader.read_bytes()))


class _Bundler:
    def __init__(self, runner: Runner, top: Path) -> None:
        spec = runner.build.spec
        assert spec.toolchain is not None, "--portable is refused for a CPU build"
        self.runner, self.machine = runner, runner.build.machine
        self.recipe = recipe_data.libraries().portable
        self.toolchain_directories = [directory for directory in (spec.toolchain.root, spec.pti_prefix) if directory]
        self.toolchain_directories += [library.directory for library in spec.extra_libraries]
        self.own_libraries = shared_libraries(top)
        self.target = top / spec.release.package / "lib"

    def add_runtime(self) -> list[str]:
        needed = self._from_toolchain(self.own_libraries)
        directories = {path.parent for path in needed.values()}
        plugins = self._found_in(directories, self.recipe.plugins)
        runtime = needed | plugins | self._from_toolchain(list(plugins.values()))
        device_libraries = self._found_in(directories, (self.recipe.device_libraries,))
        for name, path in (runtime | device_libraries).items():
            (self.target / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(self.machine.path(path), self.target / name)
        for loader in self.target.glob("libOpenCL.so*"):
            _look_for_the_systems_drivers(loader)

        for library in self.own_libraries:
            look_first_in(self.runner, library, self.target)
        for name in runtime:
            if self._needs_our_rpath(self.target / name):
                look_first_in(self.runner, self.target / name, self.target)
        return sorted(Path(name).name for name in runtime)

    def _from_toolchain(self, libraries: list[Path]) -> dict[str, Path]:
        """What these need of the toolchain, by the name that they ask for."""
        found = {}
        for name, path in needs(self.machine, libraries, self.runner.environment("runtime")).items():
            if path is None or matches_any(name, self.recipe.never):
                continue
            if any(path.is_relative_to(directory) for directory in self.toolchain_directories):
                found[name] = path
        return found

    def _found_in(self, directories: set[Path], patterns: tuple[str, ...]) -> dict[str, Path]:
        """By their paths within the directory that has them."""
        found: dict[str, Path] = {}
        for directory in sorted(directories):
            on_host = self.machine.path(directory)
            names = [path.relative_to(on_host).as_posix() for pattern in patterns for path in on_host.glob(pattern)]
            found |= {name: directory / name for name in sorted(names)}
        return found

    def _needs_our_rpath(self, library: Path) -> bool:
        """Intel's own libraries mostly look beside themselves already, and not all survive patchelf."""
        looks_beside_itself = any(
            directory.rstrip("/.") == "$ORIGIN" for directory in relative_rpath(self.runner, library)
        )
        finds_the_others = looks_beside_itself and library.parent == self.target
        return not finds_the_others and bool(self._from_toolchain([library]))
