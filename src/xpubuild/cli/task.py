"""An invoke task whose flags come from a table, and whose errors become exit codes."""

import importlib
import signal
import sys
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

from invoke import Argument, Context, Exit, Task

from xpubuild.cli import output
from xpubuild.cli.arguments import parse
from xpubuild.errors import Interrupted, XpubuildError, from_os_error
from xpubuild.spec.flags import BUILD_FLAGS, BY_NAME, Flag


class Command(Task[Callable[..., None]]):
    def __init__(self, name: str, summary: str, handler: str, flags: Sequence[Flag]) -> None:
        """`handler` is "module.function", imported only when the task runs: start-up time counts."""

        def body(context: Context, **parsed: Any) -> None:
            given = {flag.name: value for flag in self.accepted if (value := parsed.get(flag.attribute))}
            if code := self.run(given, bool(context.config.run.dry)):
                raise Exit(code=code)

        body.__name__, body.__doc__ = name, summary
        super().__init__(body, name=name, positional=[], auto_shortflags=False)
        self.handler, self.flags = handler, flags
        # So that `build` can be swapped for `status` or `shell` in a command line, and the rest left standing.
        tolerated = [flag for flag in BUILD_FLAGS if flag not in flags] if BY_NAME["workdir"] in flags else []
        self.accepted = [*flags, *(flag._replace(help="Accepted, but not needed here.") for flag in tolerated)]

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        kinds: dict[str, tuple[type, object]] = {"text": (str, None), "switch": (bool, False), "list": (list, [])}
        return [
            Argument(
                flag.name,
                kind=kinds[flag.kind][0],
                default=kinds[flag.kind][1],
                help=flag.help,
                attr_name=flag.attribute if flag.attribute != flag.name else None,
            )
            for flag in self.accepted
        ]

    def run(self, values: dict[str, Any], dry: bool, words: Sequence[str] | None = None) -> int:
        def stop(number: int, _frame: FrameType | None) -> None:
            raise Interrupted(number)

        # invoke turns this off, and compiling our modules at every start would double it.
        sys.dont_write_bytecode = bool(sys.flags.dont_write_bytecode)
        signal.signal(signal.SIGTERM, stop)
        if words is None and self.name in sys.argv[1:]:
            words = sys.argv[sys.argv.index(self.name, 1) + 1 :]
        output.start(wants_json="--json" in (words or ()))
        try:
            values = values if words is None else parse(self.name, words, self.accepted)
            module, _, function = self.handler.rpartition(".")
            handler = getattr(importlib.import_module(f"xpubuild.cli.{module}"), function)
            return int(handler({**values, "dry": dry or values.get("dry", False)}) or 0)
        except (KeyboardInterrupt, Interrupted) as interruption:
            output.complain("Interrupted.")
            output.unfinished("interrupted")
            return getattr(interruption, "exit_code", 128 + signal.SIGINT)
        except (XpubuildError, OSError) as caught:
            error = from_os_error(caught) if isinstance(caught, OSError) else caught
            output.error(error)
            output.unfinished("failed", error=error.message, fix=error.fix)
            return error.exit_code
