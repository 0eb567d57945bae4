"""Brings a folder to a listed state by content, so that an unchanged file keeps its time and is not rebuilt."""

import hashlib
import os
import shutil
import stat
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from xpubuild.errors import XpubuildError
from xpubuild.files import remove, write_atomically
from xpubuild.host import cancel, process
from xpubuild.host.archive import make_link, stays_inside
from xpubuild.host.git import DamagedMirror, git_command, git_environment, try_git

PLAIN, EXECUTABLE, LINK, SUBMODULE = "100644", "100755", "120000", "160000"


class Entry(NamedTuple):
    mode: str
    blob: str  # git's name for the content
    mirror: str = ""  # the content is in this repository,
    file: str = ""  # or in this file


Listing = dict[str, Entry]


class _Written(NamedTuple):
    version: str
    size: int
    changed_ns: int


def blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content, usedforsecurity=False).hexdigest()


def read_file(path: Path) -> tuple[str, bytes]:
    """Mode and content, as git sees them."""
    mode = path.lstat().st_mode
    if stat.S_ISLNK(mode):
        return LINK, os.fsencode(os.readlink(path))
    return EXECUTABLE if mode & stat.S_IXUSR and os.name != "nt" else PLAIN, path.read_bytes()


def files_in(folder: Path, skip: Collection[Path] = ()) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        links = [name for name in folders if Path(parent, name).is_symlink()]
        folders[:] = [name for name in folders if name != ".git" and Path(parent, name) not in skip]
        prefix = Path(parent).relative_to(folder).as_posix()
        yield from (name if prefix == "." else f"{prefix}/{name}" for name in names + links if name != ".git")


def list_folder(folder: Path, skip: Collection[Path] = ()) -> Listing:
    listing = {}
    for name in files_in(folder, skip):
        cancel.check()
        if (path := folder / name).is_symlink() or path.is_file():
            mode, content = read_file(path)
            listing[name] = Entry(mode, blob_id(content), file=str(path))
    return listing


def list_commit(mirror: Path, commit: str) -> Listing:
    result = try_git("--git-dir", mirror, "ls-tree", "-r", "-z", commit)
    if result.code:
        raise DamagedMirror(mirror)
    rows = (os.fsdecode(row).split("\t", 1) for row in result.output.split(b"\0") if row)
    return {name: Entry(head[:6], head[-40:], str(mirror)) for head, name in rows}


def contents(listing: Mapping[str, Entry]) -> Iterator[tuple[str, bytes]]:
    by_mirror = defaultdict(list)
    for name, entry in listing.items():
        if entry.mirror:
            by_mirror[entry.mirror].append(name)
        else:
            yield name, read_file(Path(entry.file))[1]
    for mirror, names in by_mirror.items():
        # In batches, to bound the temporary file.
        for start in range(0, len(names), 2000):
            batch = names[start : start + 2000]
            with tempfile.TemporaryFile() as request, tempfile.TemporaryFile() as answer:
                request.write("".join(f"{listing[name].blob}\n" for name in batch).encode())
                request.seek(0)
                command = git_command("--git-dir", mirror, "cat-file", "--batch=%(objectsize)")
                process.run(command, git_environment(), answer, stdin=request)
                answer.seek(0)
                for name in batch:
                    size = answer.readline().strip()
                    content = answer.read(int(size) + 1)[:-1] if size.isdigit() else None
                    if content is None or blob_id(content) != listing[name].blob:
                        raise DamagedMirror(Path(mirror))
                    yield name, content


def write_file(path: Path, mode: str, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    remove(path)
    if mode == LINK:
        make_link(path, os.fsdecode(content))
    else:
        path.write_bytes(content)
        path.chmod(0o755 if mode == EXECUTABLE else 0o644)


class Tree:
    """`manifest` records what was written to `folder`. Anything else in it is the build's own."""

    def __init__(self, folder: Path, manifest: Path) -> None:
        self.folder, self.manifest = folder, manifest

    def versions(self) -> dict[str, str]:
        return {name: written.version for name, written in self._read().items()}

    def sync(self, listing: Listing, displaced: Path, keep: Collection[str] = ()) -> list[str]:
        """Files named in `keep` are left as they are. Gives the files that someone else had changed,
        which are first copied to `displaced`."""
        _check_paths(listing)
        written = self._read()
        # If this is cut short, the next run must know every file that may be there.
        self._write({**dict.fromkeys(listing, _Written("", 0, 0)), **written})
        edited, stale = [], {}
        for name in written.keys() | listing.keys():
            entry, record = listing.get(name), written.get(name)
            found = self._version_on_disk(name, record)
            wanted = entry.mode + entry.blob if entry else ""
            if name in keep or _same(found, wanted):
                continue
            if found and record and record.version and not _same(found, record.version):
                write_file(displaced / name, *read_file(self.folder / name))
                edited.append(name)
            written[name] = _Written("", 0, 0)
            if entry:
                stale[name] = entry
        self._write({**dict.fromkeys(listing, _Written("", 0, 0)), **written})
        for name in written.keys() - listing.keys() - set(keep):
            self._delete(name)
        for name, content in contents(stale):
            cancel.check()
            write_file(self.folder / name, stale[name].mode, content)
        kept = {name: written[name] for name in keep if name in written}
        self._write({name: self._record(name, entry) for name, entry in listing.items() if name not in keep} | kept)
        return sorted(edited)

    def remove_strangers(self) -> None:
        """Delete all that builds have left in the folder."""
        known = self._read()
        for name in list(files_in(self.folder)) if known else ():
            if name not in known:
                self._delete(name)

    def _delete(self, name: str) -> None:
        path = self.folder / name
        if path.is_symlink() or path.is_file():
            path.unlink()
        for parent in path.parents:
            if parent == self.folder or parent.is_symlink() or not parent.is_dir() or os.listdir(parent):
                break
            parent.rmdir()

    def _record(self, name: str, entry: Entry) -> _Written:
        status = os.lstat(f"{self.folder}/{name}")
        return _Written(entry.mode + entry.blob, status.st_size, status.st_mtime_ns)

    def _version_on_disk(self, name: str, record: _Written | None) -> str:
        try:
            status = os.lstat(f"{self.folder}/{name}")
        except (FileNotFoundError, NotADirectoryError):
            return ""
        if record and (record.size, record.changed_ns) == (status.st_size, status.st_mtime_ns):
            return record.version
        if stat.S_ISDIR(status.st_mode):
            return ""
        mode, content = read_file(self.folder / name)
        return mode + blob_id(content)

    def _read(self) -> dict[str, _Written]:
        try:
            return msgspec.json.decode(self.manifest.read_bytes(), type=dict[str, _Written])
        except (FileNotFoundError, msgspec.DecodeError):
            return {}

    def _write(self, written: dict[str, _Written]) -> None:
        write_atomically(self.manifest, msgspec.json.encode(written))


def _same(found: str, wanted: str) -> bool:
    # Windows has neither an executable bit nor, by default, links.
    return found[-40:] == wanted[-40:] if os.name == "nt" else found == wanted


def _check_paths(listing: Listing) -> None:
    folders = {name.rpartition("/")[0] for name in listing}
    ancestors = {parent.as_posix() for folder in folders for parent in Path(folder, "x").parents}
    for name in listing:
        if not stays_inside(name) or ".git" in name.lower().split("/") or name in ancestors:
            raise XpubuildError(f"The source holds a path that is not safe to write: {name!r}.", "Do not trust it.")


def copy_or_link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
