"""An invoke task whose flags come from a table, and whose errors become exit codes."""

import signal
import sys
import traceback
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import msgspec
from invoke import Argument, Context, Exit, Task

from xpubuild.cli import output
from xpubuild.cli.arguments import Arguments, parse
from xpubuild.errors import Interrupted, XpubuildError, as_failure
from xpubuild.spec.flags import Flag
from xpubuild.spec.options import BUILD_FLAGS, BY_NAME

# Gives the exit code, or None for 0.
Body = Callable[[Arguments], int | None]


def shared(*names: str) -> tuple[Flag, ...]:
    """Build options that another task takes too."""
    return tuple(BY_NAME[name] for name in names)


WORKDIR_FLAGS = shared("workdir", "cache-dir", "settings", "json")


def command(*flags: Flag) -> Callable[[Body], "Command"]:
    """Makes a task of a function. Its name and docstring are the task's."""
    return lambda body: Command(body, flags)


class Command(Task[Callable[..., None]]):
    def __init__(self, body: Body, flags: Sequence[Flag]) -> None:
        def called_by_invoke(context: Context, **parsed: Any) -> None:
            given = {flag.name: parsed[flag.attribute] for flag in self.accepted if parsed.get(flag.attribute)}
            code = self.run(given, bool(context.config.run.dry), self._words_after_name())
            if code:
                raise Exit(code=code)

        called_by_invoke.__name__, called_by_invoke.__doc__ = body.__name__, body.__doc__
        super().__init__(called_by_invoke, name=body.__name__, positional=[], auto_shortflags=False)
        self._body = body
        self.flags = flags
        self.accepted = list(flags)
        if BY_NAME["workdir"] in flags:
            # So that `build` can be swapped for `status` or `shell` in a command line, and the rest left standing.
            others = [flag for flag in BUILD_FLAGS if flag not in flags]
            self.accepted += [msgspec.structs.replace(flag, help="Accepted, but not needed here.") for flag in others]

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        return [_argument_of(flag) for flag in self.accepted]

    def _words_after_name(self) -> list[str] | None:
        """None if another program called the task, and there is no command line."""
        if self.name not in sys.argv[1:]:
            return None
        return sys.argv[sys.argv.index(self.name, 1) + 1 :]

    def run(self, values: dict[str, Any], dry: bool, words: Sequence[str] | None) -> int:
        """The command line's `words`, if there are any, count in place of what invoke made of them."""
        # invoke turns this off, and compiling our modules at every start would double it.
        sys.dont_write_bytecode = bool(sys.flags.dont_write_bytecode)
        signal.signal(signal.SIGTERM, _stop)
        output.start(wants_json="--json" in (words or ()))
        try:
            if words is not None:
                values = parse(self.name, words, self.accepted)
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


def _argument_of(flag: Flag) -> Argument:
    kinds: dict[str, tuple[type, object]] = {"text": (str, None), "switch": (bool, False), "list": (list, [])}
    kind, default = kinds[flag.kind]
    argument = Argument(flag.name, kind=kind, default=default, help=flag.help)
    if flag.attribute != flag.name:
        argument.attr_name = flag.attribute
    return argument
