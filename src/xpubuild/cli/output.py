"""Everything that reaches the terminal. A closed terminal or pipe must not stop a build."""

import contextlib
import io
import json
import os
import re
import shutil
import sys
from collections.abc import Iterable
from typing import TextIO

import msgspec

from xpubuild.errors import XpubuildError
from xpubuild.files import printable
from xpubuild.redact import Verbatim, redactor
from xpubuild.wording import wrap

_program = "xpubuild"
_tasks: tuple[str, ...] = ()
_wants_json = False
_document_printed = False
_unfinished: dict[str, object] = {}


def start(wants_json: bool) -> None:
    """Each task of a chain has a document of its own."""
    global _document_printed
    _document_printed = False
    _unfinished.clear()
    choose_json(wants_json)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")


def choose_json(wants_json: bool) -> None:
    global _wants_json
    _wants_json = wants_json


def started_as(program: str, tasks: Iterable[str]) -> None:
    global _program, _tasks
    _program, _tasks = program, tuple(tasks)


def as_typed(advice: str) -> str:
    """A clone has no `xpubuild` on PATH, so the commands in advice name the program that the user did start."""
    return re.sub(rf"(?<![\w/.-])xpubuild(?= ({'|'.join(_tasks)})\b)", lambda _: _program, advice)


def wants_json() -> bool:
    return _wants_json


def _write(stream: TextIO, text: str) -> None:
    try:
        stream.write(text)
        stream.flush()
    except OSError:
        with contextlib.suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(text: str = "") -> None:
    """With --json, standard output holds the document alone."""
    if _wants_json:
        complain(text)
    else:
        _write(sys.stdout, printable(redactor.message(text)) + "\n")


def complain(text: str) -> None:
    _write(sys.stderr, printable(redactor.message(text)) + "\n")


def raw(content: bytes) -> bool:
    """False once nobody is reading."""
    try:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return False
    return True


def _width() -> int:
    """Where lines are folded. Only a terminal has a width: logs and scripts are better off with whole lines."""
    if sys.stderr.isatty():
        return shutil.get_terminal_size().columns - 1
    return 10**6


def column(label: str) -> str:
    """The first column of a summary, such as a stage's name."""
    if not label:
        return ""
    return f"{label:<11}"


def wrapped(text: str, first: str = "", rest: str | None = None) -> str:
    """`first` starts the first line, and `rest` each further one."""
    if rest is None:
        rest = " " * len(first)
    lines: list[str] = []
    start = first
    for line in as_typed(redactor.message(text)).split("\n"):
        indent = line.removesuffix(line.lstrip())
        lines += wrap(line, _width(), start, rest + indent) or [""]
        start = rest
    return "\n".join(lines)


def note(text: str) -> None:
    complain(wrapped(text, "note: "))


def error(problem: XpubuildError) -> None:
    complain(wrapped(problem.message, "error: ", "  "))
    if problem.fix:
        complain(wrapped(problem.fix, "  fix: "))


def document(value: object, *, redacted: bool = True) -> None:
    global _document_printed
    _document_printed = True
    plain = msgspec.to_builtins(value, enc_hook=str)
    if redacted:
        plain = redactor.document(plain)
    _write(sys.stdout, json.dumps(plain, indent=2) + "\n")


def document_if_none(value: object) -> None:
    if _wants_json and not _document_printed:
        document(value)


def if_unfinished(**keys: object) -> None:
    _unfinished.update(keys)


def unfinished(status: str, **keys: object) -> None:
    document_if_none({"status": status, **_unfinished, **keys})


def ask(question: str, items: list[str]) -> bool | None:
    complain(f"{question}:")
    for item in items:
        # `wrapped` has hidden all that may be hidden.
        complain(Verbatim(wrapped(item, "  - ")))
    if not (sys.stdin and sys.stdin.isatty()):
        return None
    _write(sys.stderr, "Go on? [y/N] ")
    return sys.stdin.readline().strip().lower() in ("y", "yes")
