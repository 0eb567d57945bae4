"""An invoke task whose flags come from a table."""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

from invoke import Argument, Context, Exit, Task

from xpubuild.cli import output
from xpubuild.cli.arguments import DRY, END_OF_FLAGS, Arguments
from xpubuild.cli.exits import errors_as_exits
from xpubuild.cli.parsing import arguments_for, unknown_flag, words_after_flags
from xpubuild.config.flags import Flag, flag_name
from xpubuild.config.options import BUILD_FLAGS, BY_NAME
from xpubuild.errors import UsageError
from xpubuild.redact import redactor
from xpubuild.system.facts import host_facts
from xpubuild.system.inherited import clean_environment, passed_variables
from xpubuild.workdir import in_use

# Gives the exit code, or None for 0.
Body = Callable[[Arguments], int | None]


def shared(*names: str) -> tuple[Flag, ...]:
    """Build options that another task takes too."""
    return tuple(BY_NAME[name] for name in names)


WORKDIR_FLAGS = shared("workdir", "cache-dir", "settings", "json")


def command(*flags: Flag, takes_command: bool = False) -> Callable[[Body], "Command"]:
    """Like invoke's `task`, for a function that takes `Arguments`. Its name and docstring are the task's."""
    return lambda body: Command(body, flags, takes_command)


class Command(Task[Callable[..., None]]):
    """Is called with a Context and its flags as keywords, by invoke or by a user's task. A failure raises Exit."""

    def __init__(self, body: Body, flags: Sequence[Flag], takes_command: bool) -> None:
        @functools.wraps(body, updated=())
        def run(context: Context, **keywords: Any) -> None:
            self._run(body, context, keywords)

        super().__init__(run, positional=[])
        self.flags, self.takes_command = flags, takes_command
        self.accepted = list(flags)
        if BY_NAME["workdir"] in flags:
            # So that `build` can be swapped for `status` or `shell` in a command line, and the rest left standing.
            self.accepted += [flag for flag in BUILD_FLAGS if flag not in flags]

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        return arguments_for(self.name, self.flags, self.accepted)

    def _run(self, body: Body, context: Context, keywords: dict[str, Any]) -> None:
        # invoke turns this off, and compiling the modules that a task imports would slow every start.
        sys.dont_write_bytecode = bool(sys.flags.dont_write_bytecode)
        # An earlier task may have installed a driver.
        host_facts.cache_clear()
        redactor.start_run(clean_environment() | passed_variables(()))
        output.start(wants_json=bool(keywords.get("json")))
        with errors_as_exits(), in_use.task(self.name):
            code = body(Arguments(self._values(keywords), context.config))
        if code:
            raise Exit(code=code)

    def _values(self, keywords: dict[str, Any]) -> dict[str, Any]:
        """Those that were given, by flag name."""
        values = {flag_name(key): _plain(value) for key, value in keywords.items() if value not in (None, [])}
        # invoke passes every argument, given or not.
        if keywords.keys() == {argument.name for argument in self.get_arguments()}:
            return values | self._command_on_the_line()

        known = {flag.name for flag in (*self.accepted, DRY)}
        if self.takes_command:
            known.add(END_OF_FLAGS)
        for name in values:
            if name not in known:
                raise unknown_flag(self.name, f"--{name}", self.accepted)
        # A user's task may hand on a flag of its own, whose default is "".
        return {name: value for name, value in values.items() if value != ""}

    def _command_on_the_line(self) -> dict[str, list[str]]:
        words = words_after_flags()
        if words is None or not self.takes_command:
            return {}
        if not words:
            raise UsageError("A command must follow `--`.", f"Write it as in `xpubuild {self.name} -- python test.py`.")
        return {END_OF_FLAGS: words}


def _plain(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value
