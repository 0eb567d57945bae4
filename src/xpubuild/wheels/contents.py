"""What a wheel and its libraries show without being installed or loaded."""

import mmap
import re
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from xpubuild.errors import XpubuildError
from xpubuild.resolve.build_spec import BuildSpec
from xpubuild.wheels.gpu_images import Bytes, Chip, Image, native_images

if TYPE_CHECKING:
    from elftools.elf.elffile import ELFFile

_EXECUTABLE = 1  # PF_X, among a segment's flags
_SPIRV_SECTION = "__CLANG_OFFLOAD_BUNDLE__sycl-spir64"


def check_contents(wheel: Path, spec: BuildSpec) -> None:
    package, xpu_library = spec.release.package, spec.release.xpu_library
    try:
        with zipfile.ZipFile(wheel) as archive:
            members = [Path(name) for name in archive.namelist()]
    except zipfile.BadZipFile as error:
        raise XpubuildError(f"{wheel} is not a whole wheel.", "Build or fetch it again.") from error
    if Path(package, "__init__.py") not in members:
        raise XpubuildError(f"{wheel.name} has no package `{package}`.", "Check that it is the right file.")
    if spec.toolchain and not any(is_library_named(member, xpu_library) for member in members):
        raise XpubuildError(
            f"{wheel.name} was built without XPU: it has no {xpu_library} library.",
            "Build it with `xpubuild build`; or, for a CPU wheel, add --device cpu.",
        )


def check_checksums(wheel: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        damaged = archive.testzip()
    if damaged:
        raise XpubuildError(f"{wheel.name} is damaged at {damaged}.", "Check the disk, and run this again.")


def requirements_of(wheel: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        metadata = b"".join(archive.read(name) for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
    return re.findall(r"(?m)^Requires-Dist: *(.+)", metadata.decode(errors="replace"))


def requires_runtime(wheel: Path) -> bool:
    """Whether pip installs the SYCL runtime with it, as with the official wheels."""
    return any(re.match(r"intel[-_]sycl[-_]rt\b", requirement) for requirement in requirements_of(wheel))


def is_library_named(path: Path, name: str) -> bool:
    return path.name.removeprefix("lib").startswith(f"{name}.")


def wants_executable_stack(library: Path) -> bool:
    with _parsed(library) as elf:
        for segment in elf.iter_segments("PT_GNU_STACK"):
            return bool(segment["p_flags"] & _EXECUTABLE)
    # On x86-64, glibc assumes so of a library that does not say.
    return True


def needed_libraries(library: Path) -> list[str]:
    from elftools.elf.dynamic import DynamicSegment

    names: list[str] = []
    with _parsed(library) as elf:
        for segment in elf.iter_segments():
            if isinstance(segment, DynamicSegment):
                names += [tag.needed for tag in segment.iter_tags("DT_NEEDED")]  # type: ignore[attr-defined]
    return names


def holds_spirv(library: Path) -> bool:
    """Whether it has kernels that any device can compile, as opposed to AOT images alone."""
    with _parsed(library) as elf:
        return any(section.name == _SPIRV_SECTION for section in elf.iter_sections())


def holds_any(library: Path, marks: Sequence[str]) -> bool:
    with _mapped(library) as content:
        return any(content.find(mark.encode()) >= 0 for mark in marks)


def missing_aot_targets(
    libraries: Sequence[Path], targets: Mapping[str, Sequence[str]], needs_proof: bool = False
) -> list[str]:
    """The targets that no library holds a native image for. Each comes with its IP versions, if ocloc gave any.

    Without `needs_proof`, an image counts if either it or the target does not say which chip it is.
    """
    missing = {name: _chips_of([name, *versions]) for name, versions in targets.items()}
    for library in libraries:
        if not missing:
            break
        with _mapped(library) as content:
            for image in native_images(content):
                missing = {name: chips for name, chips in missing.items() if not _serves(image, chips, needs_proof)}
                if not missing:
                    break
    return list(missing)


def _chips_of(words: Sequence[str]) -> set[Chip]:
    """Steppings are left out, as oclocs differ on them: bmg-g21 is the chip's B0 to some, and its A0 to others."""
    chips = set()
    for word in words:
        version = re.fullmatch(r"(\d+)\.(\d+)\.\d+", word)
        if version:
            chips.add(Chip(int(version[1]), int(version[2])))
    return chips


def _serves(image: Image, chips: set[Chip], needs_proof: bool) -> bool:
    if not image.chips or not chips:
        return not needs_proof
    # One chip is enough for a family, since ocloc lists members that it does not compile for.
    return not image.chips.isdisjoint(chips)


@contextmanager
def _parsed(library: Path) -> Iterator["ELFFile"]:
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    with library.open("rb") as file:
        try:
            yield ELFFile(file)
        except ELFError as error:
            raise XpubuildError(
                f"{library} is not a whole ELF library: {error}.", "Build or download the wheel again."
            ) from error


@contextmanager
def _mapped(library: Path) -> Iterator[Bytes]:
    # An empty file cannot be mapped.
    if library.stat().st_size == 0:
        yield b""
        return
    with library.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        yield content
