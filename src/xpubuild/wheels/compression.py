"""Compresses a wheel with all jobs. setup.py would do it with one, and take a minute or more."""

import zipfile
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from pathlib import Path
from typing import IO

from zlib_ng import zlib_ng

from xpubuild.files import replacing
from xpubuild.system import cancel

# Pieces are deflated apart. Their size is fixed, so that the result does not depend on the number of jobs.
_PIECE_SIZE = 4 << 20
# PyTorch's libraries come out within 5% of zlib's default level, in a third of the time.
_LEVEL = 5
_EMPTY_LAST_BLOCK = b"\x03\x00"


def compress(wheel: Path, jobs: int) -> None:
    """One that is compressed already stays as it is."""
    with zipfile.ZipFile(wheel) as packed:
        if any(member.compress_type != zipfile.ZIP_STORED for member in packed.infolist()):
            return
    with (
        replacing(wheel) as partial,
        zipfile.ZipFile(wheel) as packed,
        partial.open("wb") as file,
        ThreadPoolExecutor(jobs) as pool,
    ):
        for member in packed.infolist():
            with packed.open(member) as content:
                _write(file, member, _deflated(content, pool, jobs))
        # zipfile takes no data that is deflated already, but it can write the directory at the end.
        with zipfile.ZipFile(file, "w") as archive:
            archive.filelist = packed.infolist()


def _write(file: IO[bytes], member: zipfile.ZipInfo, deflated: Iterator[bytes]) -> None:
    """Leaves `member` as the description of what was written."""
    # The header's length must be known before the compressed size, which may be a little above the plain one.
    zip64 = member.file_size * 1.05 > zipfile.ZIP64_LIMIT
    start = file.tell()
    member.header_offset, member.compress_type, member.extra = start, zipfile.ZIP_DEFLATED, b""
    file.write(member.FileHeader(zip64))
    member.compress_size = sum(map(file.write, deflated))
    end = file.tell()
    file.seek(start)
    file.write(member.FileHeader(zip64))
    file.seek(end)


def _deflated(content: IO[bytes], pool: Executor, jobs: int) -> Iterator[bytes]:
    # Several pieces for each job, since some take far longer than others.
    while pieces := [piece for _ in range(4 * jobs) if (piece := content.read(_PIECE_SIZE))]:
        cancel.check()
        yield from pool.map(_deflate, pieces)
    yield _EMPTY_LAST_BLOCK


def _deflate(piece: bytes) -> bytes:
    """Blocks that others can follow."""
    compressor = zlib_ng.compressobj(_LEVEL, wbits=-zlib_ng.MAX_WBITS)
    return compressor.compress(piece) + compressor.flush(zlib_ng.Z_SYNC_FLUSH)
