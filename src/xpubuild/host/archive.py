"""Unpacks tarballs that may come from strangers."""

import os
import posixpath
import shutil
import tarfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from xpubuild.errors import UsageError
from xpubuild.files import MEGABYTE, remove
from xpubuild.host import cancel


def stays_inside(name: str) -> bool:
    parts = name.replace("\\", "/").split("/")
    return parts[0] != "" and ".." not in parts and not (os.name == "nt" and ":" in name)


@contextmanager
def _opened(archive: Path) -> Iterator[tarfile.TarFile]:
    import gzip
    import lzma

    try:
        with tarfile.open(archive) as tar:
            yield tar
            # The compressor's checksum comes after tar's own end.
            while tar.fileobj and tar.fileobj.read(MEGABYTE):
                pass
    except (tarfile.TarError, EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError) as error:
        problem = str(error).splitlines()[0].rstrip(":")
        raise UsageError(f"{archive} is damaged, or no tarball: {problem}.", "Fetch it again.") from error


def _members(tar: tarfile.TarFile, archive: Path) -> Iterator[tuple[str, tarfile.TarInfo]]:
    links: set[str] = set()
    for member in tar:
        cancel.check()
        name = posixpath.normpath(member.name)
        target = member.linkname
        if member.issym():
            target = posixpath.normpath(posixpath.join(posixpath.dirname(name), target))
        # A path through a link could lead anywhere, whatever it says.
        through_link = any(parent.as_posix() in links for parent in Path(name).parents) or name in links
        if not stays_inside(member.name) or (target and not stays_inside(target)) or through_link:
            raise UsageError(
                f"{archive} holds a path that leads outside its folder: {member.name!r}.", "Do not trust that file."
            )
        if member.issym():
            links.add(name)
        yield name, member


def read_members(archive: Path, names: Collection[str]) -> dict[str, bytes]:
    """Small files at the top of a tarball or of its one folder. Checks every path on the way."""
    found: dict[str, tuple[int, bytes]] = {}
    with _opened(archive) as tar:
        for name, member in _members(tar, archive):
            base, depth = posixpath.basename(name), name.count("/")
            nearer = depth < found.get(base, (2, b""))[0]
            if base in names and nearer and member.isfile() and (file := tar.extractfile(member)):
                found[base] = depth, file.read(64 * MEGABYTE)
    return {name: content for name, (_, content) in found.items()}


def unpack(archive: Path, folder: Path) -> None:
    symlinks = {}
    folder.mkdir(parents=True, exist_ok=True)
    with _opened(archive) as tar:
        for name, member in _members(tar, archive):
            path = folder / name
            (path if member.isdir() else path.parent).mkdir(parents=True, exist_ok=True)
            if member.issym():
                symlinks[path] = member.linkname
            elif (member.isfile() or member.islnk()) and (content := tar.extractfile(member)):
                with path.open("wb") as file:
                    shutil.copyfileobj(content, file)
                path.chmod(0o755 if member.mode & 0o100 else 0o644)
    # Last, so that nothing is written through one.
    for path, target in symlinks.items():
        make_link(path, target)
    for path in symlinks:
        if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
            raise UsageError(
                f"{archive} holds a link that leads outside its folder: {path.name!r}.", "Do not trust that file."
            )


def unpack_tree(archive: Path, folder: Path) -> Path:
    """Into an emptied `folder`. Gives the top of the tree, which is mostly one folder further in."""
    remove(folder)
    unpack(archive, folder)
    inside = list(folder.iterdir())
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else folder


def make_link(path: Path, target: str) -> None:
    if os.name == "nt":
        # As git does there.
        path.write_text(target, encoding="utf-8")
    else:
        path.symlink_to(target)
