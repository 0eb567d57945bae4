"""What can be told of a wheel without installing it."""

import zipfile
from pathlib import Path

from xpubuild.errors import XpubuildError
from xpubuild.spec.build_spec import BuildSpec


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


def is_library_named(path: Path, name: str) -> bool:
    return path.name.removeprefix("lib").startswith(f"{name}.")
