"""A task whose flags come from a table, and whose errors become exit codes."""

import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import msgspec

from xpubuild.cli import output
from xpubuild.cli.arguments import Arguments, own_words, parse
from xpubuild.errors import Interrupted, XpubuildError, as_failure
from xpubuild.spec.flags import Flag
from xpubuild.spec.options import BUILD_FLAGS, BY_NAME

# Gives the exit code, or None for 0.
Body = Callable[[Arguments], int | None]


def shared(*names: str) -> tuple[Flag, ...]:
    """Build options that another task takes too."""
    return tuple(BY_NAME[name] for name in names)


WORKDIR_FLAGS = shared("workdir", "cache-dir", "settings", "json")


def command(*flags: Flag, takes_command: bool = False) -> Callable[[Body], "Command"]:
    """Makes a task of a function. Its name and docstring are the task's."""
    return lambda body: Command(body, flags, takes_command)


class Command:
    def __init__(self, body: Body, flags: Sequence[Flag], takes_command: bool = False) -> None:
        self.name, self.__doc__ = body.__name__, body.__doc__
        self._body, self._takes_command = body, takes_command
        self.flags = flags
        self.accepted = list(flags)
        if BY_NAME["workdir"] in flags:
            # So that `build` can be swapped for `status` or `shell` in a command line, and the rest left standing.
            others = [flag for flag in BUILD_FLAGS if flag not in flags]
            self.accepted += [msgspec.structs.replace(flag, help="Accepted, but not needed here.") for flag in others]

    def run(self, values: dict[str, Any], dry: bool, words: Sequence[str] | None) -> int:
        """The command line's `words`, if there are any, count in place of what invoke made of them."""
        # invoke turns this off, and compiling our modules at every start would double it.
        sys.dont_write_bytecode = bool(sys.flags.dont_write_bytecode)
        signal.signal(signal.SIGTERM, _stop)
        output.start(wants_json="--json" in own_words(words or ()))
        try:
            if words is not None:
                values = parse(self.name, words, self.accepted, self._takes_command)
            return self._body(Arguments(values, dry)) or 0
        except (KeyboardInterrupt, Interrupted) as interruption:
            output.complain("Interrupted.")
            output.unfinished("interrupted")
            return getattr(interruption, "exit_code", 128 + signal.SIGINT)
        except Exception as caught:
            if not isinstance(caught, XpubuildError | OSError):
                output.complain(traceback.format_exc())
            error = as_failure(caught)
            output.error(error)
            output.unfinished("failed", error=error.message, fix=error.fix)
            return error.exit_code


def _stop(number: int, _frame: FrameType | None) -> None:
    raise Interrupted(number)
