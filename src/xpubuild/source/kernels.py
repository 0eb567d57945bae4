"""The SYCL kernels in a build tree, as the launcher recorded their compiles."""

import os
import posixpath
from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec

from xpubuild.cache.launcher import RECORD_SUFFIX
from xpubuild.environment.build import Build
from xpubuild.files import remove
from xpubuild.source.roles import may_be_built
from xpubuild.store import read_stored


class CompileRecord(msgspec.Struct):
    directory: str
    file: str
    command: list[str]
    read: list[str]  # by either pass of the compiler; empty if the compile failed


def kernel_objects(build: Build) -> list[Path]:
    return list(_matching(build, ""))


def kernel_records(build: Build) -> list[CompileRecord]:
    """The newest come last. Some may be of kernels that are no longer built."""
    files = sorted(_matching(build, RECORD_SUFFIX), key=os.path.getmtime)
    return [record for file in files if (record := read_stored(file, CompileRecord))]


def record_of(compiled: Path) -> CompileRecord | None:
    """None on Windows, where there is no launcher."""
    return read_stored(Path(f"{compiled}{RECORD_SUFFIX}"), CompileRecord)


def remove_kernels(build: Build) -> None:
    for kernel in kernel_objects(build):
        remove(kernel)


def remove_kernels_that_read(build: Build, names: Collection[str]) -> None:
    """torch-xpu-ops loses header dependencies, so ninja cannot be trusted with kernels."""
    paths = [f"{build.layout.source}/{name}" for name in names if may_be_built(build.release, name)]
    if not paths:
        return
    changed = set(map(os.path.realpath, paths))
    file_names = set(map(posixpath.basename, paths))
    # A link may stand for a whole directory.
    reaches_all = any(map(os.path.islink, paths))
    for kernel in kernel_objects(build):
        record = record_of(kernel)
        read = record.read if record else []
        namesakes = (path for path in read if path.rpartition("/")[2] in file_names)
        if reaches_all or not read or not changed.isdisjoint(map(os.path.realpath, namesakes)):
            remove(kernel)


def _matching(build: Build, suffix: str) -> Iterator[Path]:
    for pattern in build.release.kernel_objects:
        yield from build.layout.build.glob(pattern + suffix)
