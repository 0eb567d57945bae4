"""The download cache, which builds share. A file gets its name there only after it has passed every check."""

import errno
import json
import os
import re
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote, urlsplit

from xpubuild.errors import XpubuildError
from xpubuild.files import chunks_of, sha256_of, short_digest, write_atomically
from xpubuild.host import cancel, locks
from xpubuild.redact import without_credentials

PARALLEL_DOWNLOADS = 4
RECORD_FORMAT = 1

_POLL_SECONDS = 0.05
_INSPECTED_BYTES = 1024
_WEB_PAGE = re.compile(rb"(?is)(\xef\xbb\xbf)?\s*(<.*)?<(!doctype\s+html|html|head|body|title|script|h1)\b")
_SOURCE_FIX = "Open the address in a browser: a proxy may want a login, or the file may have moved."


@dataclass(frozen=True)
class Download:
    url: str  # As the recipe names it: the cache key, and the name in records.
    source: str  # Where to fetch it, after [mirrors]: an http(s) or file: URL, or a local path.
    sha256: str = ""
    mutable: bool = False  # Changes legitimately, so it is fetched each time and no checksum is recorded.
    magic: tuple[bytes, ...] = ()  # If given, the file must start with one of these.
    min_size: int = 1


class _Pause(Protocol):
    """Waits, or raises once the download is to stop."""

    def __call__(self, seconds: float = 0) -> None: ...


class _Abandoned(Exception):
    """Another download of the same batch has failed."""


class Downloader:
    """`progress` and `note` are called from several threads during `fetch_all`."""

    def __init__(
        self,
        folder: Path,
        *,
        offline: bool = False,
        progress: Callable[[Download, int, int | None], None] = lambda download, done, total: None,
        note: Callable[[str], None] = lambda text: None,
    ) -> None:
        self._folder = folder
        self._offline = offline
        self._progress = progress
        self._note = note

    def path_of(self, download: Download) -> Path:
        address = without_credentials(download.url)
        name = re.split(r"[/\\]", unquote(re.split(r"[?#]", address)[0]))[-1]
        # No leading dot, so that it cannot take the name of the lock, the record or the partial file.
        name = re.sub(r"[^\w.+-]", "_", name, flags=re.ASCII)[-100:].strip(".") or "download"
        if re.match(r"(?i)(con|prn|aux|nul|com\d|lpt\d)(\.|$)", name):  # Devices on Windows.
            name = f"_{name}"
        return self._folder / short_digest(address) / name

    def recorded_sha256(self, download: Download) -> str | None:
        """The checksum recorded at first use. Pinned and mutable downloads get no record."""
        path = self._record_of(download)
        try:
            record = json.loads(path.read_bytes())
            if record["format"] == RECORD_FORMAT and re.fullmatch("[0-9a-f]{64}", record["sha256"]):
                return str(record["sha256"])
        except FileNotFoundError:
            return None
        except (OSError, ValueError, LookupError, TypeError):
            pass
        raise XpubuildError(
            f"The checksum record {path} is unreadable, or comes from a newer xpubuild.",
            f"Upgrade xpubuild, or delete {path.parent} to trust the next download afresh.",
        )

    def fetch(self, download: Download) -> Path:
        return self._fetch(download, threading.Event())

    def fetch_all(self, downloads: Sequence[Download]) -> list[Path]:
        """The first failure stops the other downloads, which keep what they have fetched."""
        from concurrent.futures import ThreadPoolExecutor, wait

        abandoned = threading.Event()
        with ThreadPoolExecutor(PARALLEL_DOWNLOADS) as pool:
            try:
                pending = {pool.submit(self._fetch, each, abandoned) for each in dict.fromkeys(downloads)}
                while pending:
                    # On Windows no signal handler runs during a wait without an end.
                    finished, pending = wait(pending, timeout=_POLL_SECONDS)
                    for future in finished:
                        future.result()
            finally:
                abandoned.set()
        return [self.path_of(download) for download in downloads]

    def _record_of(self, download: Download) -> Path:
        return self.path_of(download).with_name(".checksum.json")

    def _tell(self, download: Download, text: str) -> None:
        self._note(without_credentials(f"{self.path_of(download).name}: {text}."))

    def _fetch(self, download: Download, abandoned: threading.Event) -> Path:
        def pause(seconds: float = 0) -> None:
            deadline = time.monotonic() + seconds
            cancel.check()
            while not abandoned.is_set():
                if (left := deadline - time.monotonic()) <= 0:
                    return
                cancel.sleep(min(left, _POLL_SECONDS))
            raise _Abandoned

        target = self.path_of(download)
        cache_only = self._offline and _local_path(download.source) is None
        reusable = cache_only or not download.mutable
        with _explained(download, target.parent):
            # Without the lock, so that a read-only cache serves too.
            if reusable and self._is_cached(download, pause):
                return target
            if cache_only:
                raise XpubuildError(
                    f"offline, and the cache has {'a damaged' if target.exists() else 'no'} copy",
                    "Run once without --offline, or name a local copy under [mirrors].",
                )
            waiting = "waiting for another build that is fetching it"
            with locks.holding_file(target.with_name(".lock"), lambda: self._tell(download, waiting), pause):
                if reusable and target.exists():
                    if self._is_cached(download, pause):
                        return target
                    self._tell(download, "the cached copy is damaged or unverified; fetching it again")
                    target.unlink()
                self._renew(download, pause)
        return target

    def _expected_sha256(self, download: Download) -> str | None:
        return download.sha256.lower() or (None if download.mutable else self.recorded_sha256(download))

    def _is_cached(self, download: Download, pause: _Pause) -> bool:
        target, expected = self.path_of(download), self._expected_sha256(download)
        try:
            _inspect_file(download, target)
            return sha256_of(target, pause) == expected if expected else download.mutable
        except (XpubuildError, FileNotFoundError):
            return False

    def _renew(self, download: Download, pause: _Pause) -> None:
        target, expected = self.path_of(download), self._expected_sha256(download)
        partial = target.with_name(".partial")
        for last_try in (False, True):
            resumed = self._obtain(download, partial, pause)
            actual = sha256_of(partial, pause)
            try:
                _inspect_file(download, partial)
                if expected and actual != expected:
                    raise _mismatch(download, expected, actual, target.parent)
                break
            except XpubuildError:
                partial.unlink()
                if last_try or not resumed:
                    raise
                self._tell(download, "the resumed file is wrong; fetching all of it again")
        if not expected and not download.mutable:
            record = {"format": RECORD_FORMAT, "url": without_credentials(download.url), "sha256": actual}
            write_atomically(self._record_of(download), json.dumps(record, indent=2) + "\n")
            self._tell(download, f"no checksum is pinned; recorded SHA-256 {actual}")
        # Windows cannot replace a file that another build has open, so leave an equal one alone.
        if target.exists() and sha256_of(target, pause) == actual:
            partial.unlink()
            return
        with partial.open("ab") as file:
            os.fsync(file.fileno())
        os.replace(partial, target)

    def _obtain(self, download: Download, partial: Path, pause: _Pause) -> bool:
        """Fill `partial`. True if it was pieced together from several answers."""
        resume_file = partial.with_name(".resume.json")
        if (local := _local_path(download.source)) is not None:
            if not local.is_file():
                raise XpubuildError("there is no such file", "Check the path under [mirrors].")
            # A validator of an earlier transfer must not vouch for these bytes.
            resume_file.unlink(missing_ok=True)
            done, total = 0, local.stat().st_size
            with partial.open("wb") as file:
                for chunk in chunks_of(local, pause):
                    done += file.write(chunk)
                    self._progress(download, done, total)
            return False

        from xpubuild.host.transfer import Transfer

        transfer = Transfer(
            download.source,
            partial,
            resume_file,
            pinned=bool(download.sha256),
            inspect=lambda start, media_type: _refuse_web_page(download, start, media_type),
            progress=lambda done, total: self._progress(download, done, total),
            note=lambda text: self._tell(download, text),
            pause=pause,
        )
        transfer.run()
        return transfer.resumed


def reachable(url: str, timeout: float = 5) -> str | None:
    """None if the server answers at all, or the local path exists. Otherwise a short reason."""
    if (local := _local_path(url)) is not None:
        return None if os.path.exists(local) else "there is no such file or folder"

    from xpubuild.host.transfer import why_unreachable

    return why_unreachable(url, timeout)


def _local_path(source: str) -> Path | None:
    if source.lower().startswith("file:"):
        from urllib.request import url2pathname

        parts = urlsplit(source)
        if parts.netloc in ("", "localhost"):
            return Path(url2pathname(parts.path))
        # A Windows share, or a drive written as file://C:/folder.
        return Path(("" if parts.netloc.endswith(":") else "//") + parts.netloc + unquote(parts.path))
    # One letter is a drive, not a scheme.
    return None if re.match(r"[A-Za-z][\w+.-]+://", source) else Path(source)


@contextmanager
def _explained(download: Download, folder: Path) -> Iterator[None]:
    """Put the address in front of a reason, with no credentials in either."""
    try:
        yield
        return
    except XpubuildError as error:
        reason, fix = error.message.rstrip("."), error.fix
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            reason = f"the disk that holds {folder} is full"
            fix = "Free some space and run again. The part already fetched is kept."
        else:
            reason = f"{error.strerror or error} ({error.filename or folder})"
            fix = "Check that path and its permissions."
    # A password with an unencoded slash or space does not look like one to without_credentials.
    source = re.sub(r"(?<=://)[^/:@]*:(?!\d+/).*@", "***@", download.source)
    raise XpubuildError(without_credentials(f"Cannot fetch {source}: {reason}."), without_credentials(fix))


def _refuse_web_page(download: Download, start: bytes, media_type: str = "") -> None:
    # Some mirrors label everything as HTML, so the label counts only if nothing better can decide.
    labelled = media_type.lower().startswith("text/html") and not (download.sha256 or download.magic)
    if labelled or _WEB_PAGE.match(start[:_INSPECTED_BYTES]):
        raise XpubuildError("it is an HTML page, not the file", _SOURCE_FIX)


def _inspect_file(download: Download, path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(_INSPECTED_BYTES)
    _refuse_web_page(download, start)
    if (size := path.stat().st_size) < download.min_size:
        raise XpubuildError(f"it has {size} bytes, but must have at least {download.min_size}", _SOURCE_FIX)
    if download.magic and not start.startswith(download.magic):
        raise XpubuildError(f"it is another kind of file, which starts with {start[:16]!r}", _SOURCE_FIX)


def _mismatch(download: Download, expected: str, actual: str, folder: Path) -> XpubuildError:
    if download.sha256:
        return XpubuildError(
            f"its SHA-256 is {actual}, but {expected} is pinned",
            "Check the mirror. If the publisher replaced the file, verify it and pin the new checksum.",
        )
    return XpubuildError(
        f"it has changed since its first use: its SHA-256 was {expected} and is now {actual}",
        f"If you trust the new file, delete {folder} and run again.",
    )
