"""Cuts the zip for C++ users out of a wheel."""

import shutil
import zipfile
from pathlib import Path, PurePosixPath

from xpubuild.environment.build import Build
from xpubuild.files import replacing, sha256_of
from xpubuild.wheels.publishing import write_checksum

_DIRECTORIES = ("lib/", "include/", "share/cmake/")


def libtorch_zip(build: Build) -> Path:
    return build.layout.dist / f"libtorch-{build.version}.zip"


def publish_libtorch(build: Build, wheel: Path) -> Path:
    target = libtorch_zip(build)
    commits = {path: commit for path, _, commit in build.results.source().repositories}
    notes = {"build-version": build.version, "build-hash": commits.get("", build.resolved.source.identity)}
    with replacing(target) as partial:
        cut_libtorch(wheel, build.release.package, notes, partial)
    write_checksum(target, sha256_of(target))
    return target


def cut_libtorch(wheel: Path, package: str, notes: dict[str, str], target: Path) -> None:
    """`notes` are small text files, by name."""
    with zipfile.ZipFile(wheel) as source, zipfile.ZipFile(target, "w") as archive:
        for member in source.infolist():
            top, _, name = member.filename.partition("/")
            if top == package and _is_for_cpp(name):
                _copy(source, member, archive, f"libtorch/{name}")
        for name, text in notes.items():
            archive.writestr(zipfile.ZipInfo(f"libtorch/{name}"), f"{text}\n")


def _is_for_cpp(name: str) -> bool:
    path = PurePosixPath(name)
    is_for_python = path.suffix in (".py", ".pyi", ".pyc") or "torch_python" in path.name
    return name.startswith(_DIRECTORIES) and not is_for_python


def _copy(source: zipfile.ZipFile, member: zipfile.ZipInfo, archive: zipfile.ZipFile, name: str) -> None:
    copy = zipfile.ZipInfo(name, member.date_time)
    copy.external_attr = member.external_attr
    copy.compress_type = zipfile.ZIP_DEFLATED
    # Known beforehand, so that a library of over 2 GB gets the wider header.
    copy.file_size = member.file_size
    with source.open(member) as reading, archive.open(copy, "w") as writing:
        shutil.copyfileobj(reading, writing)
