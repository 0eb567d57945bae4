"""Packs the ccache entries of one build into a few tar files, most of which the next night uses again."""

import hashlib
import tarfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from xpubuild.files import MEGABYTE, replacing, sha256_of

MOST_PACKS = 8
ENDING = ".tar"


def pack(entries: Path, earlier: Sequence[Path], directory: Path) -> list[Path]:
    """Gives the packs that hold all of `entries`. Like `earlier`, they come newest first, as ccache is to search them.

    An earlier pack stays while half of it is in use, so a reader never fetches more than twice what the build needs.
    """
    wanted = {file.relative_to(entries).as_posix(): sha256_of(file) for file in entries.glob("*/*")}
    kept: list[Path] = []
    found: dict[str, str] = {}
    # The newest are the smallest, and so the cheapest to pack again.
    for old in earlier[1 - MOST_PACKS :]:
        members = list(_members(old))
        in_use = sum(size for name, sha256, size in members if name not in found and wanted.get(name) == sha256)
        if in_use and 2 * in_use >= sum(size for *_, size in members):
            kept.append(old)
            found = {name: sha256 for name, sha256, _ in members} | found
    missing = sorted(name for name, sha256 in wanted.items() if found.get(name) != sha256)
    return [_write(entries, missing, directory), *kept] if missing else kept


def _members(archive: Path) -> Iterator[tuple[str, str, int]]:
    """The name, SHA-256 and size of each. None at all if the pack is gone or damaged."""
    if not archive.is_file() or sha256_of(archive) != archive.stem:
        return
    with tarfile.open(archive) as tar:
        for member in tar:
            digest, content = hashlib.sha256(), tar.extractfile(member)
            while content and (chunk := content.read(MEGABYTE)):
                digest.update(chunk)
            yield member.name, digest.hexdigest(), member.size


def _write(entries: Path, names: list[str], directory: Path) -> Path:
    """Under its checksum. ccache has compressed each entry already."""
    unnamed = directory / f"new{ENDING}"
    with replacing(unnamed) as partial, tarfile.open(partial, "w") as tar:
        for name in names:
            member = tarfile.TarInfo(name)
            member.size = (entries / name).stat().st_size
            with (entries / name).open("rb") as content:
                tar.addfile(member, content)
    return unnamed.replace(unnamed.with_stem(sha256_of(unnamed)))
