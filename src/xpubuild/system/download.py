"""The download cache, which builds share. A file gets its name there only after it has passed every check."""

import errno
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote, urlsplit

from xpubuild.errors import XpubuildError
from xpubuild.files import chunks_of, sha256_of, short_digest
from xpubuild.redact import without_credentials, without_login_of
from xpubuild.store import Stored, read_stored, write_stored
from xpubuild.system import cancel, locks
from xpubuild.system.transfer import Transfer, why_unreachable

PARALLEL_DOWNLOADS = 4

_POLL_SECONDS = 0.05
_INSPECTED_BYTES = 1024
_WEB_PAGE = re.compile(rb"(?is)(\xef\xbb\xbf)?\s*(<.*)?<(!doctype\s+html|html|head|body|title|script|h1)\b")
_WINDOWS_DEVICE = re.compile(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|$)")
_SOURCE_FIX = "Open the address in a browser: a proxy may want a login, or the file may have moved."


@dataclass(frozen=True)
class Download:
    url: str  # As the recipe names it: the cache key, and the name in records.
    source: str  # Where to fetch it, after [mirrors]: an http(s) or file: URL, or a local path.
    sha256: str = ""
    mutable: bool = False  # Changes legitimately, so it is fetched each time and no checksum is recorded.
    magic: tuple[bytes, ...] = ()  # If given, the file must start with one of these.
    is_page: bool = False  # HTML is what is wanted.


class _Abandoned(Exception):
    """Another download of the same batch has failed."""


class _Batch:
    """Downloads that stop together: when one of them fails, or when a signal arrives."""

    def __init__(self) -> None:
        self._abandoned = threading.Event()

    def abandon(self) -> None:
        self._abandoned.set()

    def check(self) -> None:
        cancel.check()
        if self._abandoned.is_set():
            raise _Abandoned

    def pause(self, seconds: float) -> None:
        """Waits that long, but raises as soon as the batch is to stop."""
        deadline = time.monotonic() + seconds
        while True:
            self.check()
            left = deadline - time.monotonic()
            if left <= 0:
                return
            cancel.sleep(min(left, _POLL_SECONDS))


class _Checksum(Stored, kw_only=True):
    KIND = "download checksum"
    url: str
    sha256: str


class Downloader:
    """`progress` and `note` are called from several threads during `fetch_all`."""

    def __init__(
        self,
        directory: Path,
        *,
        offline: bool = False,
        progress: Callable[[Download, int, int | None], None] = lambda download, done, total: None,
        note: Callable[[str], None] = lambda text: None,
    ) -> None:
        self._directory = directory
        self._offline = offline
        self._progress = progress
        self._note = note

    def path_of(self, download: Download) -> Path:
        address = without_credentials(download.url)
        return self._directory / short_digest(address) / _file_name(address)

    def recorded_sha256(self, download: Download) -> str | None:
        """The checksum recorded at first use. Pinned and mutable downloads get no record."""
        path = self._record_of(download)
        if not path.exists():
            return None
        record = read_stored(path, _Checksum)
        if record and re.fullmatch("[0-9a-f]{64}", record.sha256):
            return record.sha256
        raise XpubuildError(
            f"The checksum record {path} is unreadable.", f"Delete {path.parent} to trust the next download afresh."
        )

    def fetch(self, download: Download) -> Path:
        return self._fetch(download, _Batch())

    def fetch_all(self, downloads: Sequence[Download]) -> list[Path]:
        """The first failure stops the other downloads, which keep what they have fetched."""
        from concurrent.futures import ThreadPoolExecutor, wait

        batch = _Batch()
        with ThreadPoolExecutor(PARALLEL_DOWNLOADS) as pool:
            try:
                pending = {pool.submit(self._fetch, each, batch) for each in dict.fromkeys(downloads)}
                while pending:
                    # The wait has a timeout, because Windows runs no signal handler during an endless one.
                    finished, pending = wait(pending, timeout=_POLL_SECONDS)
                    for future in finished:
                        future.result()
            finally:
                batch.abandon()
        return [self.path_of(download) for download in downloads]

    def _record_of(self, download: Download) -> Path:
        return self.path_of(download).with_name(".checksum.json")

    def _tell(self, download: Download, text: str) -> None:
        self._note(without_credentials(f"{self.path_of(download).name}: {text}."))

    def _fetch(self, download: Download, batch: _Batch) -> Path:
        target = self.path_of(download)
        with _explained(download, target.parent):
            if self._offline and _local_path(download.source) is None:
                self._require_cached(download, batch)
                return target
            # This first look takes no lock, so that a read-only cache serves too.
            if not download.mutable and self._is_cached(download, batch):
                return target
            waiting = "waiting for another build that is fetching it"
            with locks.holding_file(target.with_name(".lock"), lambda: self._tell(download, waiting), batch.check):
                self._fetch_under_lock(download, batch)
        return target

    def _require_cached(self, download: Download, batch: _Batch) -> None:
        if self._is_cached(download, batch):
            return
        fix = "Run once without --offline, or name a local copy under [mirrors]."
        if self.path_of(download).exists():
            raise XpubuildError("offline, and the cache has a damaged copy", fix)
        raise XpubuildError("offline, and the cache has no copy", fix)

    def _fetch_under_lock(self, download: Download, batch: _Batch) -> None:
        target = self.path_of(download)
        if not download.mutable and target.exists():
            # Another build may have fetched it while this one waited for the lock.
            if self._is_cached(download, batch):
                return
            self._tell(download, "the cached copy is damaged or unverified; fetching it again")
            target.unlink()
        partial = target.with_name(".partial")
        expected = self._expected_sha256(download)
        actual = self._obtain_verified(download, partial, expected, batch)
        if not expected and not download.mutable:
            self._record(download, actual)
        _move_into_place(partial, target, actual, batch)

    def _expected_sha256(self, download: Download) -> str | None:
        if download.sha256:
            return download.sha256.lower()
        if download.mutable:
            return None
        return self.recorded_sha256(download)

    def _record(self, download: Download, sha256: str) -> None:
        write_stored(self._record_of(download), _Checksum(url=without_credentials(download.url), sha256=sha256))
        self._tell(download, f"no checksum is pinned; recorded SHA-256 {sha256}")

    def _is_cached(self, download: Download, batch: _Batch) -> bool:
        target = self.path_of(download)
        expected = self._expected_sha256(download)
        try:
            _inspect_file(download, target)
            if expected:
                return sha256_of(target, batch.check) == expected
        except (XpubuildError, FileNotFoundError):
            return False
        # Only a mutable file is trusted without a checksum.
        return download.mutable

    def _obtain_verified(self, download: Download, partial: Path, expected: str | None, batch: _Batch) -> str:
        """Fills `partial` with a file that passes every check, and gives its SHA-256."""
        resumed = self._obtain(download, partial, batch)
        try:
            return _verify_or_delete(download, partial, expected, batch)
        except XpubuildError:
            if not resumed:
                raise
        self._tell(download, "the resumed file is wrong; fetching all of it again")
        self._obtain(download, partial, batch)
        return _verify_or_delete(download, partial, expected, batch)

    def _obtain(self, download: Download, partial: Path, batch: _Batch) -> bool:
        """Fills `partial`. True if it was pieced together from several answers."""
        resume_file = partial.with_name(".resume.json")
        local = _local_path(download.source)
        if local is not None:
            if not local.is_file():
                raise XpubuildError("there is no such file", "Check the path under [mirrors].")
            # Otherwise a later transfer would take these bytes for the part that it had fetched itself.
            resume_file.unlink(missing_ok=True)
            self._copy(download, local, partial, batch)
            return False
        transfer = Transfer(
            download.source,
            partial,
            resume_file,
            pinned=bool(download.sha256),
            inspect=lambda start, media_type: _refuse_web_page(download, start, media_type),
            progress=lambda done, total: self._progress(download, done, total),
            note=lambda text: self._tell(download, text),
            pause=batch.pause,
        )
        transfer.run()
        return transfer.resumed

    def _copy(self, download: Download, local: Path, partial: Path, batch: _Batch) -> None:
        done, total = 0, local.stat().st_size
        with partial.open("wb") as file:
            for chunk in chunks_of(local, batch.check):
                done += file.write(chunk)
                self._progress(download, done, total)


def reachable(url: str, timeout: float = 5) -> str | None:
    """None if the server answers at all, or the local path exists. Otherwise a short reason."""
    local = _local_path(url)
    if local is None:
        return why_unreachable(url, timeout)
    if not os.path.exists(local):
        return "there is no such file or directory"
    return None


def _file_name(address: str) -> str:
    """The last part of the address, as a name that every file system takes."""
    without_query = re.split(r"[?#]", address)[0]
    name = re.split(r"[/\\]", unquote(without_query))[-1]
    name = re.sub(r"[^\w.+-]", "_", name, flags=re.ASCII)[-100:]
    # With a leading dot, it could take the name of the lock, the record or the partial file.
    name = name.strip(".") or "download"
    if _WINDOWS_DEVICE.match(name):
        return f"_{name}"
    return name


def _local_path(source: str) -> Path | None:
    """None if the source is on the network."""
    if source.lower().startswith("file:"):
        return _path_of_file_url(source)
    # A scheme has two letters or more; a single one is a drive.
    if re.match(r"[A-Za-z][\w+.-]+://", source):
        return None
    return Path(source)


def _path_of_file_url(url: str) -> Path:
    from urllib.request import url2pathname  # It loads ssl and http, which are slow.

    parts = urlsplit(url)
    if parts.netloc in ("", "localhost"):
        return Path(url2pathname(parts.path))
    is_drive = parts.netloc.endswith(":")  # As in file://C:/directory.
    if is_drive:
        return Path(parts.netloc + unquote(parts.path))
    windows_share = f"//{parts.netloc}"
    return Path(windows_share + unquote(parts.path))


@contextmanager
def _explained(download: Download, directory: Path) -> Iterator[None]:
    """Put the address in front of a reason, with no credentials in either."""
    try:
        yield
        return
    except XpubuildError as error:
        reason, fix = error.message.rstrip("."), error.fix
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            reason = f"the disk that holds {directory} is full"
            fix = "Free some space and run again. The part already fetched is kept."
        else:
            reason = f"{error.strerror or error} ({error.filename or directory})"
            fix = "Check that path and its permissions."
    message = without_login_of(download.source, f"Cannot fetch {download.source}: {reason}.")
    raise XpubuildError(message, without_credentials(fix))


def _refuse_web_page(download: Download, start: bytes, media_type: str = "") -> None:
    # Some mirrors label everything as HTML, so the label counts only if nothing better can decide.
    labelled = media_type.lower().startswith("text/html") and not (download.sha256 or download.magic)
    if not download.is_page and (labelled or _WEB_PAGE.match(start[:_INSPECTED_BYTES])):
        raise XpubuildError("it is an HTML page, not the file", _SOURCE_FIX)


def _inspect_file(download: Download, path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(_INSPECTED_BYTES)
    _refuse_web_page(download, start)
    if not start:
        raise XpubuildError("it has 0 bytes", _SOURCE_FIX)
    if download.magic and not start.startswith(download.magic):
        raise XpubuildError(f"it is another kind of file, which starts with {start[:16]!r}", _SOURCE_FIX)


def _verify_or_delete(download: Download, partial: Path, expected: str | None, batch: _Batch) -> str:
    """Gives the file's SHA-256 if it passes every check."""
    actual = sha256_of(partial, batch.check)
    try:
        _inspect_file(download, partial)
        if expected and actual != expected:
            raise _mismatch(download, expected, actual, partial.parent)
    except XpubuildError:
        partial.unlink()
        raise
    return actual


def _move_into_place(partial: Path, target: Path, sha256: str, batch: _Batch) -> None:
    # Windows cannot replace a file that another build has open, so an equal one is left alone.
    if target.exists() and sha256_of(target, batch.check) == sha256:
        partial.unlink()
        return
    with partial.open("ab") as file:
        os.fsync(file.fileno())
    os.replace(partial, target)


def _mismatch(download: Download, expected: str, actual: str, directory: Path) -> XpubuildError:
    if download.sha256:
        return XpubuildError(
            f"its SHA-256 is {actual}, but {expected} is pinned",
            "Check the mirror. If the publisher replaced the file, verify it and pin the new checksum.",
        )
    return XpubuildError(
        f"it has changed since its first use: its SHA-256 was {expected} and is now {actual}",
        f"If you trust the new file, delete {directory} and run again.",
    )
