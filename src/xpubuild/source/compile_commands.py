"""Writes compile_commands.json for editors: CMake's own entries, and the kernels, of which CMake knows nothing."""

import functools
import json
import os
import re
import shlex
from collections.abc import Collection, Iterator
from pathlib import Path

import msgspec

from xpubuild.cache.commands import HOST_OPTIONS
from xpubuild.config.layout import Layout
from xpubuild.environment.build import Build
from xpubuild.files import update_file
from xpubuild.source.kernels import CompileRecord, kernel_records
from xpubuild.source.user_paths import UserPaths

# shlex would take seconds for PyTorch's thousands of long commands.
_WORD = re.compile(r"""(?:[^\s"\\]+|\\.|"(?:\\.|[^"\\])*")+""")
_OUTPUT = re.compile(r' (?:-o |/Fo)("[^"]+"|\S+)')
_DIRECTORY_OPTIONS = ("-I", "-isystem", "-iquote")
# Of a kernel's options, those that say what its text means. clangd knows none of the SYCL compiler's own.
_FOR_PARSING = (*_DIRECTORY_OPTIONS, "-D", "-U", "-include", "-std=")


class _CMakeEntry(msgspec.Struct):
    directory: str
    file: str
    command: str


class _Entry(msgspec.Struct):
    directory: str
    file: str
    arguments: list[str]


def write_compile_commands(build: Build) -> None:
    layout = build.layout
    from_cmake = layout.build / "compile_commands.json"
    if not from_cmake.is_file():
        return
    text = from_cmake.read_text(encoding="utf-8", errors="replace")
    if not layout.windows:
        entries = [_host_entry(entry) for entry in msgspec.json.decode(text, type=list[_CMakeEntry])]
        newest = {record.file: record for record in kernel_records(build) if os.path.exists(record.file)}
        entries += [_kernel_entry(build, record) for record in newest.values()]
        text = msgspec.json.format(msgspec.json.encode(_for_the_user(build, entries)), indent=1).decode()
    update_file(layout.compile_commands, text, build.options.file_mode)


def host_commands(layout: Layout, objects: Collection[str]) -> dict[str, list[str]]:
    """The command that compiles each of these objects, if CMake knows one."""
    if not objects:
        return {}
    text = (layout.build / "compile_commands.json").read_text(encoding="utf-8", errors="surrogateescape")
    commands = {}
    for entry in json.loads(text):
        output = _OUTPUT.search(entry["command"])
        name = output[1].strip('"').replace("\\", "/") if output else ""
        if name in objects and layout.windows:
            commands[name] = [word.replace('"', "") for word in re.findall(r'(?:[^\s"]+|"[^"]*")+', entry["command"])]
        elif name in objects:
            commands[name] = _words(entry["command"])
    return commands


def _host_entry(entry: _CMakeEntry) -> _Entry:
    return _Entry(entry.directory, entry.file, _words(entry.command))


def _words(command: str) -> list[str]:
    return list(map(_unquoted, _WORD.findall(command)))


@functools.cache
def _unquoted(word: str) -> str:
    return "".join(shlex.split(word)) if '"' in word or "\\" in word else word


def _kernel_entry(build: Build, record: CompileRecord) -> _Entry:
    """The host's pass over the kernel, which any C++ parser can follow."""
    programs = build.results.env().programs
    words = []
    for word in record.command:
        words += _words(word.removeprefix(HOST_OPTIONS)) if word.startswith(HOST_OPTIONS) else [word]
    options = [option for option in dict.fromkeys(_joined(words)) if option.startswith(_FOR_PARSING)]
    include = Path(programs["sycl"].path).parents[1] / "include"
    sycl = [f"-isystem{include}/sycl", f"-isystem{include}", "-DSYCL_DISABLE_FSYCL_SYCLHPP_WARNING"]
    if "-fpreview-breaking-changes" in words:
        sycl.append("-D__INTEL_PREVIEW_BREAKING_CHANGES")
    arguments = [programs["host"].path, "-std=c++17", *options, *sycl, "-c", record.file]
    return _Entry(record.directory, record.file, arguments)


def _joined(words: list[str]) -> Iterator[str]:
    """`-isystem DIR` as one word."""
    remaining = iter(words)
    for word in remaining:
        yield word + next(remaining, "") if word in _FOR_PARSING else word


def _for_the_user(build: Build, entries: list[_Entry]) -> list[_Entry]:
    users = functools.cache(UserPaths(build).within)

    def arguments(entry: _Entry, file: str) -> Iterator[str]:
        for word in _joined(entry.arguments):
            # The workdir's directory stays behind the user's, for the headers that the build generates there.
            if word.startswith(_DIRECTORY_OPTIONS) and users(word) != word:
                yield users(word)
            yield file if word == entry.file else word

    mapped = []
    for entry in entries:
        file = users(entry.file) if os.path.exists(users(entry.file)) else entry.file
        mapped.append(_Entry(entry.directory, file, list(arguments(entry, file))))
    return mapped
