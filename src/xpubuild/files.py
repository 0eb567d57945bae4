"""Reading users' text files, and writing ours so that a kill never leaves half of one."""

import errno
import hashlib
import json
import os
import re
import shutil
import stat
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from xpubuild.errors import UsageError

MEGABYTE = 1 << 20
GIGABYTE = 1 << 30
PUBLIC, PRIVATE = 0o644, 0o600

_PACKAGE = Path(__file__).parent
# The directory that holds recipes/, patches/, templates/ and sample/: inside a wheel, or the top of a clone.
DATA = _PACKAGE / "data" if (_PACKAGE / "data").is_dir() else _PACKAGE.parent.parent

Signature = tuple[int, int, int]


def read_user_bytes(path: Path, what: str, limit: int) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise UsageError(f"Cannot read the {what} {path}: {error.strerror}.", "Check the path.") from error
    if len(content) > limit:
        raise UsageError(
            f"The {what} {path} is larger than the limit of {limit // MEGABYTE} MB.", "Check that it is the right file."
        )
    return content


def decode(content: bytes) -> str | None:
    """Text as editors and shells save it, with plain line ends. None if it is not text."""
    try:
        # It tells UTF-8 from UTF-16 by the byte order mark, or by the zero bytes of the first characters.
        text = content.decode(json.detect_encoding(content))
    except UnicodeDecodeError:
        text = content.decode("cp1252", "replace")
    if "\0" in text:
        return None
    return text.replace("\r\n", "\n")


def read_user_text(path: Path, what: str, limit: int = MEGABYTE) -> str:
    text = decode(read_user_bytes(path, what, limit))
    if text is None:
        raise UsageError(f"The {what} {path} is not text.", "Check the path, or save the file as UTF-8.")
    return text


def printable(text: str) -> str:
    """Without the control characters by which a stranger's text could steer a terminal or break XML."""
    return re.sub(
        "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]",
        "\ufffd",
        text.replace("\r\n", "\n"),
    )


@contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """A path beside `target`, which takes its place if the block ends well."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{target.name}.{os.getpid()}-{threading.get_native_id()}.partial")
    try:
        yield partial
        os.replace(partial, target)
    except OSError as error:
        # A failed write names no file, and a failed copy the one that it read.
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            error.filename = str(target)
        raise
    finally:
        remove(partial)


def remove_partials(directory: Path, name: str = "*", older_than: float = 0) -> None:
    """What a kill in the middle of `replacing` left. Hold the directory's lock, or give an age in seconds."""
    for partial in directory.glob(f".{name}.*-*.partial"):
        with suppress(FileNotFoundError):
            if not older_than or time.time() - partial.lstat().st_mtime > older_than:
                remove(partial)


def write_atomically(target: Path, content: str | bytes, mode: int = PUBLIC) -> None:
    with replacing(target) as partial, partial.open("wb") as file:
        partial.chmod(mode)
        file.write(content.encode(errors="surrogateescape") if isinstance(content, str) else content)
        file.flush()
        os.fsync(file.fileno())


def copy_atomically(source: Path, target: Path) -> None:
    with replacing(target) as partial:
        shutil.copyfile(source, partial)


def update_file(target: Path, content: str, mode: int = PUBLIC) -> None:
    """Write only if it differs: a new time on a file that CMake has read would make it run again."""
    if not target.is_file() or target.read_bytes() != content.encode(errors="surrogateescape"):
        write_atomically(target, content, mode)
    elif mode == PRIVATE:
        target.chmod(mode)


def remove(path: Path) -> None:
    """Delete a file, link or directory if it is there. Never follows a link."""
    try:
        _delete(path)
    except PermissionError:
        # git's objects and packs on Windows, and directories of a root file system, are read-only.
        if path.is_symlink():
            raise
        _make_writable(path)
        _delete(path)


def _delete(path: Path) -> None:
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
    else:
        shutil.rmtree(path)


def _make_writable(top: Path) -> None:
    top.chmod(top.stat().st_mode | stat.S_IWUSR)
    for directory, directories, names in os.walk(top):
        for entry in (Path(directory, name) for name in directories + names):
            if not entry.is_symlink():
                entry.chmod(stat.S_IRWXU)


def copy_or_link(source: Path, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def signature_of(status: os.stat_result) -> Signature:
    """It changes whenever the file is written. Unlike the other time, nobody can set st_ctime."""
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def chunks_of(path: Path, between: Callable[[], None] = lambda: None) -> Iterator[bytes]:
    """`between` may raise to stop: gigabytes take seconds, and Ctrl-C must not wait for them."""
    with path.open("rb") as file:
        while chunk := file.read(MEGABYTE):
            between()
            yield chunk


def sha256_of(path: Path, between: Callable[[], None] = lambda: None) -> str:
    digest = hashlib.sha256()
    for chunk in chunks_of(path, between):
        digest.update(chunk)
    return digest.hexdigest()


def tail_of(log: Path, limit: int) -> str:
    """The whole lines in its last `limit` bytes. Half a line could hold half a secret, which nothing would remove."""
    with log.open("rb") as file:
        if file.seek(max(0, log.stat().st_size - limit)):
            file.readline()
        return file.read().decode(errors="replace")


def whole_lines(log: IO[bytes], position: int, has_ended: bool = False) -> bytes:
    """The next piece. Half a line waits, since half a secret is not recognised as one; unless it fills the piece."""
    log.seek(position)
    chunk = log.read(MEGABYTE)
    return chunk[: chunk.rfind(b"\n") + 1] or (chunk if has_ended or len(chunk) == MEGABYTE else b"")


def slug(text: str) -> str:
    """A name for a directory and a URL. Where something is lost, a digest keeps names apart."""
    lossless = text.replace(",", "+")
    plain = re.sub(r"[^a-z0-9._+-]+", "_", lossless.lower()).strip("._-")[:40]
    if plain == lossless:
        return plain
    return f"{plain}_{short_digest(text)[:4]}"


def short_digest(*parts: object) -> str:
    """A stable name for plain values: strings, bytes, numbers, and tuples or lists of them."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:12]
