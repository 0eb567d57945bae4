"""Finds the native GPU images that ocloc made, wherever they lie in the bytes of a library or DLL.

An image is an ELF file: a zebin, or from an older ocloc a container of "patch tokens". For several targets,
ocloc puts one image each into an ar archive. With --offload-compress, the image or the archive is a zstd frame.
"""

import mmap
import re
import struct
from collections.abc import Iterator
from typing import NamedTuple

from xpubuild.files import MEGABYTE
from xpubuild.system import cancel

Bytes = bytes | bytearray | mmap.mmap

_ELF_MAGIC = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_ARCHIVE_MAGIC = b"!<arch>\n"
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"

_ELF_HEADER = struct.Struct("<16xHH20xQ10xHH2x")  # type, machine, and the section table's offset, stride and length
_SECTION_HEADER = struct.Struct("<4xI16xQQ24x")  # type, offset, size
_MACHINE_INTEL_GPU = 205
_TYPE_ZEBIN_EXECUTABLE = 0xFF12
_TYPE_OPENCL_EXECUTABLE = 0xFF04
_SECTION_NOTES = 7
_SECTION_PATCH_TOKENS = 0xFF000005
_SECTION_ZE_INFO = 0xFF000011
_PATCH_TOKENS_MAGIC = b"CTNI"

# A note starts with the sizes of its owner's name and of its value, its type, and that name.
_PRODUCT_CONFIG_NOTE = re.compile(re.escape(struct.pack("<III", 8, 4, 6) + b"IntelGT\0") + b"(.{4})", re.DOTALL)
_MEMBER_HEADER_SIZE = 60
# The pointer size, then the IP version. Others are named like 64.dg2, which leaves only the note.
_MEMBER_HEADER = re.compile(rb"64\.(\d+)\.(\d+)\.\d+/[ \d]+`\n")

_SEARCH_WINDOW = 16 * MEGABYTE
_COMPRESSED_BLOCK = 16 * 1024


class Chip(NamedTuple):
    """An IP version without its stepping: 12.60 of 12.60.7."""

    architecture: int
    release: int


class Image(NamedTuple):
    chips: frozenset[Chip]  # what its note and its name in the archive say; empty if neither tells


class _Section(NamedTuple):
    kind: int
    start: int
    end: int


def native_images(content: Bytes) -> Iterator[Image]:
    """Holds one unpacked frame at a time, and reads no further than the caller asks."""
    for start in range(0, len(content), _SEARCH_WINDOW):
        cancel.check()
        end = start + _SEARCH_WINDOW
        yield from _plain_images(content, start, end)
        for offset in _offsets_of(_ZSTD_MAGIC, content, start, end):
            unpacked = _unpacked_frame(content, offset)
            yield from _plain_images(unpacked, 0, len(unpacked))


def _offsets_of(magic: bytes, content: Bytes, start: int, end: int) -> Iterator[int]:
    """Each place from `start` up to `end` at which `magic` begins."""
    while True:
        offset = content.find(magic, start, end + len(magic) - 1)
        if offset < 0:
            return
        yield offset
        start = offset + 1


def _unpacked_frame(content: Bytes, start: int) -> bytearray:
    """Empty unless a whole frame starts here, and holds an ELF file or an archive."""
    import zstandard

    decompressor = zstandard.ZstdDecompressor().decompressobj()
    unpacked = bytearray()
    for offset in range(start, len(content), _COMPRESSED_BLOCK):
        try:
            unpacked += decompressor.decompress(content[offset : offset + _COMPRESSED_BLOCK])
        except zstandard.ZstdError:
            break
        if unpacked and not unpacked.startswith((_ELF_MAGIC, _ARCHIVE_MAGIC)):
            break
        if decompressor.eof:
            return unpacked
    return bytearray()


def _plain_images(content: Bytes, start: int, end: int) -> Iterator[Image]:
    for offset in _offsets_of(_ELF_MAGIC, content, start, end):
        sections = _gpu_sections(content, offset)
        if any(_describes_kernels(content, section) for section in sections):
            chips = _chips_in_notes(content, sections) | _chips_in_member_name(content, offset)
            # Where ocloc does not know the version, it writes zero.
            yield Image(frozenset(chip for chip in chips if chip.architecture))


def _gpu_sections(content: Bytes, start: int) -> list[_Section]:
    """Empty unless an ELF file for Intel's GPUs starts here."""
    if start + _ELF_HEADER.size > len(content):
        return []
    file_type, machine, table_offset, stride, length = _ELF_HEADER.unpack_from(content, start)
    if machine != _MACHINE_INTEL_GPU and file_type not in (_TYPE_ZEBIN_EXECUTABLE, _TYPE_OPENCL_EXECUTABLE):
        return []
    table_start = start + table_offset
    table_end = table_start + stride * length
    if stride != _SECTION_HEADER.size or table_end > len(content):
        return []
    sections = []
    for kind, offset, size in _SECTION_HEADER.iter_unpack(content[table_start:table_end]):
        section = _Section(kind, start + offset, start + offset + size)
        if section.end <= len(content):
            sections.append(section)
    return sections


def _describes_kernels(content: Bytes, section: _Section) -> bool:
    """Headers alone prove nothing: oneDNN holds some, which it fills in at run time, and SPIR-V is wrapped in them."""
    if section.kind == _SECTION_ZE_INFO:
        return content.find(b"kernels:", section.start, section.end) >= 0
    if section.kind == _SECTION_PATCH_TOKENS:
        return content.find(_PATCH_TOKENS_MAGIC, section.start, section.end) == section.start
    return False


def _chips_in_notes(content: Bytes, sections: list[_Section]) -> set[Chip]:
    chips = set()
    for section in sections:
        if section.kind != _SECTION_NOTES:
            continue
        for value in _PRODUCT_CONFIG_NOTE.findall(content[section.start : section.end]):
            # From the top: 10 bits of architecture, 8 of release, 8 unused, and 6 of stepping.
            version = int.from_bytes(value, "little")
            chips.add(Chip(version >> 22, (version >> 14) & 0xFF))
    return chips


def _chips_in_member_name(content: Bytes, start: int) -> set[Chip]:
    header = _MEMBER_HEADER.fullmatch(content[max(0, start - _MEMBER_HEADER_SIZE) : start])
    if header is None:
        return set()
    return {Chip(int(header[1]), int(header[2]))}
