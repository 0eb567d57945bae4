"""Turns Intel's pip packages of a library into a directory in the cache that programs can link against."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

from xpubuild.engine.stage import Attempt, Step, run_step
from xpubuild.environment.runner import Runner
from xpubuild.files import remove
from xpubuild.system import locks

# What pip would put at the top of a venv lies under this name in a wheel.
_DATA = ".data/data/"


def library_steps(runner: Runner) -> list[Step]:
    missing = [library for library in runner.build.spec.extra_libraries if not library.directory.is_dir()]
    return [
        unpack_step(runner, runner.build.layout.venv, each.packages, each.directory, each.title) for each in missing
    ]


def unpack_step(runner: Runner, venv: Path, packages: Sequence[str], directory: Path, title: str) -> Step:
    """The pip of `venv` downloads them."""
    wheels = directory.with_name(f"{directory.name}.wheels")
    # Their dependencies are a second SYCL runtime, which would clash with the toolchain's.
    arguments = ("--no-deps", "--only-binary=:all:", "--dest", wheels, *packages)
    download = runner.pip(venv, "download", *arguments, doing=f"fetching Intel's packages for {title}")

    def run(attempt: Attempt) -> None:
        def fill(partial: Path) -> None:
            remove(wheels)
            run_step(download, attempt)
            unpack(sorted(wheels.glob("*.whl")), partial)
            remove(wheels)

        locks.make_once(directory, fill, attempt.note)

    shown = (f"# unpack {' '.join(packages)} into {directory}",)
    return Step(shown, run, doing=download.doing, servers=download.servers)


def unpack(wheels: list[Path], directory: Path) -> None:
    """Leaves out the static libraries, which are a gigabyte that no release links."""
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            members = [member for member in archive.infolist() if _DATA in member.filename]
            _extract(archive, [member for member in members if not member.filename.endswith(".a")], directory)
    _add_names_for_the_linker(directory / "lib")


def _extract(archive: zipfile.ZipFile, members: list[zipfile.ZipInfo], directory: Path) -> None:
    """A wheel has a whole copy of a library for each of its names, which become links again here."""
    originals: dict[tuple[str, int, int], str] = {}
    for member in members:
        member.filename = member.filename.partition(_DATA)[2]
        path = directory / member.filename
        original = originals.setdefault((member.filename.partition(".so")[0], member.file_size, member.CRC), path.name)
        if original != path.name:
            path.symlink_to(original)
            continue
        archive.extract(member, directory)
        is_program = member.external_attr >> 16 & 0o100
        if is_program:
            path.chmod(0o755)


def _add_names_for_the_linker(libraries: Path) -> None:
    """A wheel cannot hold links, so it has libmkl_core.so.2 but no libmkl_core.so."""
    for library in sorted(libraries.glob("*.so.*")):
        link = library.with_name(library.name.partition(".so.")[0] + ".so")
        if not link.exists():
            link.symlink_to(library.name)
