"""Stands in for ocloc during a device link. It has the launcher compile each GPU apart, so that each is cached apart.

Like the launcher, it is copied into the workdir, and uses the standard library only. `ocloc concat` would not do for
joining the results: it repeats the SPIR-V for every GPU, and so gives another file than one run of ocloc.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

from xpubuild.cache.commands import value_of

# The program that is running is the workdir's directory of wrappers.
LAUNCHER = [sys.executable, "-I", "-S", sys.argv[0], "one-target"]
MAGIC = b"!<arch>\n"
HEADER_SIZE = 60
ALIGNMENT = 8
SHARED_MEMBER = b"generic_ir/"
# Each waits for one of the launcher's slots, so more would mostly be idle processes.
MOST_AT_ONCE = 3


def main(arguments: list[str]) -> int:
    if not {"-device", "-output"} <= set(arguments[:-1]) or not {"-spirv_input", "-output_no_suffix"} <= set(arguments):
        return subprocess.call([*LAUNCHER, *arguments])
    output = value_of(arguments, "-output")
    targets = [target for target in dict.fromkeys(value_of(arguments, "-device").split(",")) if target]
    with tempfile.TemporaryDirectory(dir=os.path.dirname(output) or ".") as directory:
        parts = {target: os.path.join(directory, f"{number}.out") for number, target in enumerate(targets)}
        commands = [[*LAUNCHER, *for_one_target(arguments, target, part)] for target, part in parts.items()]
        with ThreadPoolExecutor(MOST_AT_ONCE) as pool:
            failures = [code for code in pool.map(subprocess.call, commands) if code]
        if failures:
            return failures[0]
        archives = [read(part) for part in parts.values()]
    if not all(archive.startswith(MAGIC) for archive in archives):
        return subprocess.call([*LAUNCHER, *arguments])
    with open(output, "wb") as file:
        file.write(joined(archives))
    return 0


def for_one_target(arguments: list[str], target: str, output: str) -> list[str]:
    others = set(value_of(arguments, "-device").split(",")) - {target}
    changed = without_options_for(others, arguments)
    # The comma makes it a list, for which ocloc writes an archive, with the image as it would be in a longer one.
    changed[changed.index("-device") + 1] = f"{target},"
    changed[changed.index("-output") + 1] = output
    return changed


def without_options_for(devices: set[str], arguments: list[str]) -> list[str]:
    """The compiler adds an option for pvc once that is in the list. It must not enter the other GPUs' keys."""
    kept = list(arguments)
    for at in reversed(range(len(arguments) - 2)):
        if arguments[at] == "-device_options" and devices.issuperset(arguments[at + 1].split(",")):
            del kept[at : at + 3]
    return kept


def read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def joined(archives: list[bytes]) -> bytes:
    """One `ar` archive, laid out as ocloc does it: the SPIR-V comes last, and a filler aligns each member."""
    members: dict[bytes, bytes] = {}
    for archive in archives:
        for name, member in members_of(archive):
            members.setdefault(name, member)
    result = bytearray(MAGIC)
    for number, name in enumerate(sorted(members, key=SHARED_MEMBER.__eq__)):
        filler = ALIGNMENT - (len(result) + 2 * HEADER_SIZE) % ALIGNMENT
        result += f"{f'pad_{number}/':<16}{0:<12}{0:<6}{0:<6}{644:<8}{filler:<10}`\n".encode()
        result += b" " * filler + members[name]
    return bytes(result)


def members_of(archive: bytes) -> list[tuple[bytes, bytes]]:
    """Each name, and the member with its header. Fillers are left out."""
    members = []
    start = len(MAGIC)
    while start < len(archive):
        header = archive[start : start + HEADER_SIZE]
        name, size = header[:16].strip(), int(header[48:58])
        end = start + HEADER_SIZE + size + size % 2
        if not name.startswith(b"pad_"):
            members.append((name, archive[start:end]))
        start = end
    return members
