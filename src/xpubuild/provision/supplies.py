"""Turns Intel's pip packages of a library into a folder in the cache that a build can link against."""

import zipfile
from pathlib import Path

from xpubuild.buildenv.runner import Runner
from xpubuild.engine.stage import Attempt, Step, run_step
from xpubuild.files import remove, remove_partials, replacing
from xpubuild.host import locks
from xpubuild.spec.supplies import SuppliedLibrary

# What pip would put at the top of a venv lies under this name in a wheel.
_DATA = ".data/data/"


def supply_steps(runner: Runner) -> list[Step]:
    return [_supply_step(runner, library) for library in runner.build.spec.supplies if not library.folder.is_dir()]


def _supply_step(runner: Runner, library: SuppliedLibrary) -> Step:
    layout = runner.build.layout
    wheels = layout.env / "wheels"
    # Their dependencies are a second SYCL runtime, which would clash with the toolchain's.
    arguments = ("--no-deps", "--only-binary=:all:", "--dest", wheels, *library.packages)
    download = runner.pip(layout.venv, "download", *arguments, doing=f"fetching Intel's packages for {library.title}")

    def run(attempt: Attempt) -> None:
        with locks.lock_entry(library.folder, attempt.note):
            if library.folder.is_dir():
                return
            remove(wheels)
            run_step(download, attempt)
            remove_partials(library.folder.parent, library.folder.name)
            with replacing(library.folder) as partial:
                unpack(sorted(wheels.glob("*.whl")), partial)
            remove(wheels)

    shown = (f"# unpack {' '.join(library.packages)} into {library.folder}",)
    return Step(shown, run, doing=download.doing, servers=download.servers)


def unpack(wheels: list[Path], folder: Path) -> None:
    """Leaves out the static libraries, which are a gigabyte that no release links."""
    for wheel in wheels:
        with zipfile.ZipFile(wheel) as archive:
            members = [member for member in archive.infolist() if _DATA in member.filename]
            for member in members:
                if not member.filename.endswith(".a"):
                    _extract(archive, member, folder)
    _add_names_for_the_linker(folder / "lib")


def _extract(archive: zipfile.ZipFile, member: zipfile.ZipInfo, folder: Path) -> None:
    member.filename = member.filename.partition(_DATA)[2]
    path = Path(archive.extract(member, folder))
    is_program = member.external_attr >> 16 & 0o100
    if is_program:
        path.chmod(0o755)


def _add_names_for_the_linker(libraries: Path) -> None:
    """A wheel cannot hold links, so it has libmkl_core.so.2 but no libmkl_core.so."""
    for library in sorted(libraries.glob("*.so.*")):
        link = library.with_name(library.name.partition(".so.")[0] + ".so")
        if not link.exists():
            link.symlink_to(library.name)
