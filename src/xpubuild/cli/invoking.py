"""The tasks as invoke knows them, for plain `invoke` and for help and completion."""

import contextlib
import os
import sys
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from invoke import Argument, Collection, Context, Exit, Program, Task

from xpubuild.cli.arguments import DRY
from xpubuild.cli.task import Command
from xpubuild.spec.flags import Flag
from xpubuild.spec.options import in_groups
from xpubuild.stages.sequence import STAGE_NAMES


def collection(commands: Sequence[Command]) -> Collection:
    return Collection(*map(_Task, commands))


def let_invoke_answer(commands: Sequence[Command], binary: str, words: list[str]) -> None:
    names = [os.path.basename(binary)]
    program = _Program(namespace=collection(commands), name="xpubuild", binary=binary, binary_names=names, version="-")
    # As with `--help | head`.
    with contextlib.suppress(BrokenPipeError):
        program.run([binary, *words])


class _Task(Task[Callable[..., None]]):
    def __init__(self, command: Command) -> None:
        def called_by_invoke(context: Context, **parsed: Any) -> None:
            given = {flag.name: parsed[flag.attribute] for flag in command.accepted if parsed.get(flag.attribute)}
            code = command.run(given, bool(context.config.run.dry), self._words_after_name())
            if code:
                raise Exit(code=code)

        called_by_invoke.__name__, called_by_invoke.__doc__ = command.name, command.__doc__
        super().__init__(called_by_invoke, name=command.name, positional=[], auto_shortflags=False)
        self.command = command

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        return [_argument_of(flag) for flag in self.command.accepted]

    def _words_after_name(self) -> list[str] | None:
        """None if another program called the task, and there is no command line."""
        if self.name not in sys.argv[1:]:
            return None
        return sys.argv[sys.argv.index(self.name, 1) + 1 :]


def _argument_of(flag: Flag) -> Argument:
    kinds: dict[str, tuple[type, object]] = {"text": (str, None), "switch": (bool, False), "list": (list, [])}
    kind, default = kinds[flag.kind]
    argument = Argument(flag.name, kind=kind, default=default, help=flag.help)
    if flag.attribute != flag.name:
        argument.attr_name = flag.attribute
    return argument


class _Program(Program):
    def print_version(self) -> None:
        from importlib.metadata import version

        print(f"xpubuild {version('xpubuild')}")

    def print_help(self) -> None:
        print(f"Usage: {self.binary} TASK [--FLAG ...]\n\nBuild PyTorch for Intel GPUs.\n")
        self.print_columns(self._make_pairs(self.collection))
        print(f"A task's flags:  {self.binary} TASK --help\nA rehearsal:     {self.binary} build --source sample")

    def print_task_help(self, name: str) -> None:
        task = self.collection[name].command
        print(f"Usage: {self.binary} {name} [--FLAG ...]\n\n{task.__doc__}\n")
        groups = in_groups(task.flags)
        groups["How this run goes"].append(DRY)
        for title, flags in groups.items():
            if flags:
                print(f"{title}:")
                self.print_columns([(flag.usage, flag.help) for flag in flags])
        if any(flag.value == "STAGE" for flag in task.flags):
            print(textwrap.fill(f"The stages, in order: {', '.join(STAGE_NAMES)}.", 79))
