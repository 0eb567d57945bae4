"""Declares a task's flags to invoke's parser.

That parser lets mistakes through: it ignores a repeatable flag without a value, takes --dry for the value of the flag
before it, and ignores its own --version and --debug after a task. Plain `invoke` has no hook for that but a task's
arguments, so each mistake that the command line may hold is declared as an argument which refuses. The parser still
decides which task a word belongs to, so another task's flags do no harm.
"""

import itertools
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from invoke import Argument, Exit, Program

from xpubuild.cli import output
from xpubuild.cli.exits import reported
from xpubuild.config.flags import Flag
from xpubuild.errors import UsageError, nearest

_DASHES = "--"
_FLAG = re.compile(r"(--[A-Za-z][A-Za-z0-9-]*[A-Za-z0-9]|-[A-Za-z])(=.*)?", re.DOTALL)
_INVOKES_FLAGS = Program().initial_context.flags
_ONLY_BEFORE_A_TASK = ("version", "debug")


def words_after_flags() -> list[str] | None:
    """What follows `--`, if that is there. invoke's own `remainder` has lost the quoting."""
    if _DASHES not in sys.argv:
        return None
    return sys.argv[sys.argv.index(_DASHES) + 1 :]


def _words() -> list[str]:
    return list(itertools.takewhile(_DASHES.__ne__, sys.argv[1:]))


def refused(error: UsageError) -> Exit:
    """For a mistake that is found before any task has read its options."""
    output.start(wants_json="--json" in _words())
    return reported(error)


def unknown_flag(task: str, name: str, flags: Iterable[Flag]) -> UsageError:
    known = ["--dry", *(f"--{flag.name}" for flag in flags)]
    return UsageError(f"`{task}` has no flag {name}.", nearest(name, known, f"See `xpubuild {task} --help`."))


def arguments_for(task: str, own: Sequence[Flag], accepted: Sequence[Flag]) -> list[Argument]:
    """invoke's help lists every argument, so one that is only `accepted` is declared when it is used."""
    arguments = {f"--{flag.name}": _argument(flag) for flag in own}
    by_name = {f"--{flag.name}": flag for flag in accepted}
    mistakes: dict[str, UsageError] = {}
    seen = set()
    for word, following in itertools.pairwise([*_words(), _DASHES]):
        if not _FLAG.fullmatch(word):
            continue
        name, equals, _ = word.partition("=")
        flag = by_name.get(name)
        if flag is None:
            if name not in _INVOKES_FLAGS or _INVOKES_FLAGS[name].name in _ONLY_BEFORE_A_TASK:
                mistakes[name] = unknown_flag(task, name, accepted)
        elif mistake := _mistake_in_value(flag, bool(equals), following):
            mistakes[name] = mistake
        elif flag.kind == "text" and name in seen:
            arguments[name] = _LastWins(flag)
        else:
            arguments[name] = _argument(flag)
        seen.add(name)
    arguments |= {name: _Mistake(name, error) for name, error in mistakes.items()}
    return list(arguments.values())


def _mistake_in_value(flag: Flag, has_equals: bool, following: str) -> UsageError | None:
    if flag.kind == "switch" and has_equals:
        return UsageError(f"--{flag.name} takes no value.", "Give it alone, or leave it out.")
    if flag.kind != "switch" and not has_equals and (following == _DASHES or _FLAG.fullmatch(following)):
        return UsageError(f"--{flag.name} needs a value.", flag.help)
    return None


def _argument(flag: Flag) -> Argument:
    kinds = {"text": str, "switch": bool, "list": list}
    return Argument(flag.name, kind=kinds[flag.kind], help=flag.help)


class _LastWins(Argument):
    """invoke lets only a list's flag be given twice."""

    def __init__(self, flag: Flag) -> None:
        super().__init__(flag.name, kind=list, help=flag.help)

    def set_value(self, value: Any, cast: bool = True) -> None:
        self._value = value


class _Mistake(Argument):
    def __init__(self, name: str, error: UsageError) -> None:
        super().__init__(name.lstrip("-"), kind=bool)
        self._error = error

    def set_value(self, value: Any, cast: bool = True) -> None:
        raise refused(self._error)
