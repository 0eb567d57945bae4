"""Brings a directory to a listed state by content, so that an unchanged file keeps its time and is not rebuilt."""

import hashlib
import os
import shutil
import stat
import tempfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, KeysView, Mapping
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import msgspec

from xpubuild.errors import UsageError, XpubuildError
from xpubuild.files import chunks_of, remove, signature_of, write_atomically
from xpubuild.system import cancel, process
from xpubuild.system.archive import make_link, stays_inside
from xpubuild.vcs.git import git_command, git_environment, try_git
from xpubuild.vcs.mirrors import DamagedMirror

PLAIN, EXECUTABLE, LINK, SUBMODULE = "100644", "100755", "120000", "160000"
# Files are read from git in batches, to bound the temporary file.
_BATCH_SIZE = 2000


class Entry(NamedTuple):
    mode: str
    blob: str  # git's name for the content
    mirror: str = ""  # the content is in this repository,
    file: str = ""  # or in this file

    @property
    def version(self) -> str:
        return self.mode + self.blob


Listing = dict[str, Entry]


class ChangedMeanwhile(XpubuildError):
    def __init__(self, path: object) -> None:
        super().__init__(f"{path} changed while it was being read.", "Run the same command again.")


class _Written(msgspec.Struct, array_like=True, frozen=True, gc=False):
    version: str
    size: int = 0
    changed_ns: int = 0
    status_changed_ns: int = 0

    def describes(self, status: os.stat_result) -> bool:
        return (self.size, self.changed_ns, self.status_changed_ns) == signature_of(status)


# A file that is about to be written, and may hold anything after a kill.
_PENDING = _Written("")


# Every build asks more than once about the same large manifest.
@lru_cache(maxsize=1)
def _decode_manifest(content: bytes) -> Mapping[str, _Written]:
    return msgspec.json.decode(content, type=dict[str, _Written])


def _blob_id_of(size: int, chunks: Iterable[bytes]) -> str:
    digest = hashlib.sha1(b"blob %d\0" % size, usedforsecurity=False)
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


def blob_id(content: bytes) -> str:
    return _blob_id_of(len(content), [content])


def _mode_of(status: os.stat_result) -> str:
    if stat.S_ISLNK(status.st_mode):
        return LINK
    if status.st_mode & stat.S_IXUSR and os.name != "nt":
        return EXECUTABLE
    return PLAIN


def read_file(path: Path) -> tuple[str, bytes]:
    """Mode and content, as git sees them."""
    mode = _mode_of(path.lstat())
    if mode == LINK:
        return mode, os.fsencode(os.readlink(path))
    return mode, path.read_bytes()


def entry_of(path: Path) -> Entry:
    status = path.lstat()
    mode = _mode_of(status)
    if mode == LINK:
        return Entry(mode, blob_id(read_file(path)[1]), file=str(path))
    return Entry(mode, _blob_id_of(status.st_size, chunks_of(path, cancel.check)), file=str(path))


def version_of(path: Path) -> str:
    return entry_of(path).version


def files_in(directory: Path, skip: Collection[Path] = ()) -> Iterator[str]:
    """Files and links, by their paths within `directory`. Nothing named .git counts."""
    # With plain strings, since every build walks the whole source.
    skipped = set(map(str, skip))
    unread = [(str(directory), "")]
    while unread:
        path, prefix = unread.pop()
        for entry in _entries_of(path):
            if entry.name == ".git":
                continue
            if not entry.is_dir(follow_symlinks=False):
                yield prefix + entry.name
            elif entry.path not in skipped:
                unread.append((entry.path, f"{prefix}{entry.name}/"))


def _entries_of(directory: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(directory))
    except OSError:
        return []


def refuse_unstorable(names: Iterable[str], where: object) -> None:
    """Lock files and checkpoints are UTF-8."""
    for name in names:
        if not name.isascii() and name.encode(errors="replace").decode() != name:
            shown = os.fsencode(name).decode(errors="backslashreplace")
            raise UsageError(f"The name of the file {shown} in {where} is not UTF-8.", "Rename it, or move it away.")


def list_directory(directory: Path, skip: Collection[Path] = ()) -> Listing:
    listing = {}
    for name in files_in(directory, skip):
        path = directory / name
        if path.is_symlink() or path.is_file():
            listing[name] = entry_of(path)
    refuse_unstorable(listing, directory)
    return listing


def list_commit(mirror: Path, commit: str) -> Listing:
    result = try_git("--git-dir", mirror, "ls-tree", "-r", "-z", commit)
    if result.code:
        raise DamagedMirror(mirror)
    listing = {}
    for row in os.fsdecode(result.output).split("\0")[:-1]:
        description, name = row.split("\t", 1)
        mode, _, blob = description.split()
        listing[name] = Entry(mode, blob, str(mirror))
    refuse_unstorable(listing, f"the commit {commit[:12]}")
    return listing


def moved_to(directory: str, listing: Listing) -> Listing:
    if not directory:
        return listing
    return {f"{directory}/{name}": entry for name, entry in listing.items()}


def content_of(entry: Entry) -> bytes:
    return dict(contents({"": entry}))[""]


def contents(listing: Mapping[str, Entry]) -> Iterator[tuple[str, bytes]]:
    by_mirror = defaultdict(list)
    for name, entry in listing.items():
        if entry.mirror:
            by_mirror[entry.mirror].append(name)
        else:
            yield name, read_file(Path(entry.file))[1]
    for mirror, names in by_mirror.items():
        for start in range(0, len(names), _BATCH_SIZE):
            batch = names[start : start + _BATCH_SIZE]
            yield from zip(batch, _read_blobs(Path(mirror), [listing[name].blob for name in batch]), strict=True)


def _read_blobs(mirror: Path, blobs: list[str]) -> Iterator[bytes]:
    with tempfile.TemporaryFile() as request, tempfile.TemporaryFile() as answer:
        request.write("".join(f"{blob}\n" for blob in blobs).encode())
        request.seek(0)
        command = git_command("--git-dir", mirror, "cat-file", "--batch=%(objectsize)")
        process.run(command, git_environment(), answer, stdin=request)
        answer.seek(0)
        for blob in blobs:
            size = answer.readline().strip()
            if not size.isdigit():
                raise DamagedMirror(mirror)
            content = answer.read(int(size))
            answer.readline()
            if blob_id(content) != blob:
                raise DamagedMirror(mirror)
            yield content


def write_file(path: Path, mode: str, content: bytes) -> None:
    _make_room(path)
    if mode == LINK:
        make_link(path, os.fsdecode(content))
        return
    path.write_bytes(content)
    _set_mode(path, mode)


def write_files(directory: Path, listing: Listing) -> None:
    """A file from another file is copied as a stream, since a plain directory may hold one of gigabytes."""
    in_memory = {}
    for name, entry in listing.items():
        cancel.check()
        if entry.mirror or entry.mode == LINK:
            in_memory[name] = entry
            continue
        _make_room(directory / name)
        shutil.copyfile(entry.file, directory / name)
        _set_mode(directory / name, entry.mode)
        if entry_of(directory / name).blob != entry.blob:
            raise ChangedMeanwhile(entry.file)
    for name, content in contents(in_memory):
        cancel.check()
        write_file(directory / name, listing[name].mode, content)


def _make_room(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    remove(path)


def _set_mode(path: Path, mode: str) -> None:
    path.chmod(0o755 if mode == EXECUTABLE else 0o644)


class Tree:
    """`manifest` records what was written to `directory`. Anything else in it is left alone."""

    def __init__(self, directory: Path, manifest: Path) -> None:
        self.directory, self.manifest = directory, manifest
        self._prefix = f"{directory}/"

    def written_names(self) -> KeysView[str]:
        return self._read().keys()

    def written_versions(self) -> dict[str, str]:
        return {name: record.version for name, record in self._read().items()}

    def changed_files(self) -> dict[str, str]:
        """The files that are no longer as they were written, with their versions. A deleted one has none."""
        changed = {}
        for name, record in self._read().items():
            found = self._version_on_disk(name, record)
            if found != record.version and record.version and not _same(found, record.version):
                changed[name] = found
        return changed

    def on_disk(self, names: Iterable[str]) -> Listing:
        return {name: entry_of(self.directory / name) for name in names}

    def sync(self, listing: Listing, keep: Collection[str] = ()) -> None:
        """Files named in `keep` are left as they are."""
        _check_paths(listing)
        written = self._read()
        kept = {name: written[name] for name in keep if name in written}
        wanted = {name: entry for name, entry in listing.items() if name not in keep}
        stale = {name: entry for name, entry in wanted.items() if not self._has(name, entry, written.get(name))}
        # If this is cut short, the next run must know every file that may be there.
        self._write({**dict.fromkeys(listing, _PENDING), **written, **dict.fromkeys(stale, _PENDING)})
        for name in written.keys() - listing.keys() - kept.keys():
            self.delete(name)
        write_files(self.directory, stale)
        self._write({name: self._record(name, entry) for name, entry in wanted.items()} | kept)

    def delete(self, name: str) -> None:
        """With the directories that this leaves empty."""
        path = self.directory / name
        if path.is_symlink() or path.is_file():
            path.unlink()
        for parent in path.parents:
            if parent == self.directory or parent.is_symlink() or not parent.is_dir() or os.listdir(parent):
                break
            parent.rmdir()

    def _has(self, name: str, entry: Entry, record: _Written | None) -> bool:
        return _same(self._version_on_disk(name, record), entry.version)

    def _record(self, name: str, entry: Entry) -> _Written:
        return _Written(entry.version, *signature_of(os.lstat(self._prefix + name)))

    def _version_on_disk(self, name: str, record: _Written | None) -> str:
        try:
            status = os.lstat(self._prefix + name)
        except (FileNotFoundError, NotADirectoryError):
            return ""
        if record and record.describes(status):
            return record.version
        if stat.S_ISDIR(status.st_mode):
            return ""
        return version_of(self.directory / name)

    def _read(self) -> Mapping[str, _Written]:
        try:
            return _decode_manifest(self.manifest.read_bytes())
        except (FileNotFoundError, msgspec.DecodeError):
            return {}

    def _write(self, written: dict[str, _Written]) -> None:
        write_atomically(self.manifest, msgspec.json.encode(written))


def _same(found: str, wanted: str) -> bool:
    if os.name == "nt":
        # Windows has neither an executable bit nor, by default, links.
        return found[len(PLAIN) :] == wanted[len(PLAIN) :]
    return found == wanted


def _check_paths(listing: Listing) -> None:
    directories: set[str] = set()
    for directory in {name.rpartition("/")[0] for name in listing}:
        directories.update(parent.as_posix() for parent in Path(directory, "x").parents)
    for name in listing:
        # A file that is also a directory is a link, through which another would be written.
        if not stays_inside(name) or ".git" in name.lower().split("/") or name in directories:
            raise XpubuildError(f"The source holds a path that is not safe to write: {name!r}.", "Do not trust it.")
