"""Unpacks tarballs that may come from strangers."""

import gzip
import os
import posixpath
import shutil
import stat
import tarfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from xpubuild.errors import UsageError
from xpubuild.files import MEGABYTE, remove
from xpubuild.system import cancel


def stays_inside(name: str) -> bool:
    parts = name.replace("\\", "/").split("/")
    is_absolute = parts[0] == ""
    names_a_drive = os.name == "nt" and ":" in name
    return not (is_absolute or names_a_drive or ".." in parts)


@contextmanager
def _opened(archive: Path, to_the_end: bool = True) -> Iterator[tarfile.TarFile]:
    import lzma  # A Python that was built without it must still be able to start.

    try:
        with archive.open("rb") as file:
            # tarfile would take zeros for an empty stream of lzma, and read gigabytes of them.
            if not any(file.read(tarfile.BLOCKSIZE)):
                raise tarfile.ReadError("it is empty, or begins with zeros")
        with tarfile.open(archive) as tar:
            yield tar
            # The compressor's checksum comes after tar's own end, and is checked only if it is read.
            while to_the_end and tar.fileobj and tar.fileobj.read(MEGABYTE):
                pass
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError) as error:
        problem = str(error).splitlines()[0].rstrip(":")
        raise UsageError(f"{archive} is damaged, or no tarball: {problem}.", "Fetch it again.") from error


def _members(tar: tarfile.TarFile, archive: Path) -> Iterator[tuple[str, tarfile.TarInfo]]:
    """Each member with its normalised name. Raises at the first that would lead out of the directory."""
    symlinks: set[str] = set()
    for member in tar:
        cancel.check()
        name = posixpath.normpath(member.name)
        if not _member_stays_inside(member, name) or _goes_through_link(name, symlinks):
            raise UsageError(
                f"{archive} holds a path that leads outside its directory: {member.name!r}.", "Do not trust that file."
            )
        if member.issym():
            symlinks.add(name)
        yield name, member


def _member_stays_inside(member: tarfile.TarInfo, name: str) -> bool:
    if not stays_inside(member.name):
        return False
    # The target of a hard link starts at the top of the tarball, and that of a symbolic link at its own directory.
    target = member.linkname
    if member.issym():
        target = posixpath.normpath(posixpath.join(posixpath.dirname(name), target))
    return not target or stays_inside(target)


def _goes_through_link(name: str, symlinks: set[str]) -> bool:
    """Such a path could lead anywhere, however harmless it looks."""
    return name in symlinks or any(parent.as_posix() in symlinks for parent in Path(name).parents)


def read_members(archive: Path, names: Collection[str]) -> dict[str, bytes]:
    """Small files, by their paths in a tarball or in its one directory. Checks every path on the way."""
    at_top: dict[str, bytes] = {}
    in_directory: dict[str, bytes] = {}
    with _opened(archive) as tar:
        for path, member in _members(tar, archive):
            found, name = (at_top, path) if path in names else (in_directory, path.partition("/")[2])
            if name in found or name not in names or not member.isfile():
                continue
            file = tar.extractfile(member)
            if file:
                found[name] = file.read(64 * MEGABYTE)
    return in_directory | at_top


def read_first_member(archive: Path, name: str) -> bytes:
    """Empty unless the tarball begins with that file. It reads no further."""
    with _opened(archive, to_the_end=False) as tar:
        member = tar.next()
        file = tar.extractfile(member) if member and posixpath.normpath(member.name) == name else None
        return file.read(64 * MEGABYTE) if file else b""


def unpack(archive: Path, directory: Path) -> None:
    symlinks = {}
    directory.mkdir(parents=True, exist_ok=True)
    with _opened(archive) as tar:
        for name, member in _members(tar, archive):
            path = directory / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if member.isdir():
                path.mkdir(exist_ok=True)
            elif member.issym():
                symlinks[path] = member.linkname
            elif member.isfile() or member.islnk():
                _extract_file(tar, member, path)
    # Links are made last, so that nothing is written through one.
    for path, target in symlinks.items():
        make_link(path, target)
    # Links that each stay inside can still lead outside together.
    for path in symlinks:
        if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(directory)):
            raise UsageError(
                f"{archive} holds a link that leads outside its directory: {path.name!r}.", "Do not trust that file."
            )


def _extract_file(tar: tarfile.TarFile, member: tarfile.TarInfo, path: Path) -> None:
    content = tar.extractfile(member)
    if content is None:
        return
    with path.open("wb") as file:
        shutil.copyfileobj(content, file)
    if member.mode & stat.S_IXUSR:
        path.chmod(0o755)
    else:
        path.chmod(0o644)


def unpack_tree(archive: Path, directory: Path) -> Path:
    """Empties `directory` and unpacks into it. Gives the top of the tree, which is mostly one directory further in."""
    remove(directory)
    unpack(archive, directory)
    inside = list(directory.iterdir())
    if len(inside) == 1 and inside[0].is_dir():
        return inside[0]
    return directory


def make_link(path: Path, target: str) -> None:
    if os.name == "nt":
        # On Windows, git too writes a link as a file that holds its target.
        path.write_text(target, encoding="utf-8")
    else:
        path.symlink_to(target)
