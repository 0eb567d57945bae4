"""invoke's Program, with our help, and with advice and exit code 2 for wrong input."""

import contextlib
import gc
import os
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

import invoke
from invoke import Argument, Collection, Exit, Parser

from xpubuild import __version__
from xpubuild.cli import output
from xpubuild.cli.arguments import DRY
from xpubuild.cli.configuration import Configuration, project_directory
from xpubuild.cli.parsing import refused, unknown_flag, words_after_flags
from xpubuild.cli.task import Command
from xpubuild.config.options import in_groups
from xpubuild.errors import UsageError, nearest
from xpubuild.pipeline.stages.sequence import STAGE_NAMES


def run(commands: Sequence[Command], binary: str = "xpubuild", clone: Path | None = None) -> None:
    # What the imports made lives to the end, and searching it for garbage would slow a build that has nothing to do.
    gc.freeze()
    output.started_as(binary, [command.name for command in commands])
    # As with `--help | head`.
    with contextlib.suppress(BrokenPipeError):
        Program(commands, binary, clone).run()


class Program(invoke.Program):
    def __init__(self, commands: Sequence[Command], binary: str, clone: Path | None) -> None:
        super().__init__(namespace=Collection(*commands), binary=binary, binary_names=[os.path.basename(binary)])
        self._commands = {command.name: command for command in commands}
        self._clone = clone

    def core_args(self) -> list[Argument]:
        return [
            *super().core_args(),
            Argument("no-dedupe", kind=bool, default=False, help="Run a task again that has run with the same flags."),
            Argument("no-config", kind=bool, default=False, help="Read no invoke.yaml but that of --config."),
        ]

    def create_config(self) -> None:
        self.config = Configuration(lazy=True)

    def update_config(self, merge: bool = True) -> None:
        with _as_usage_error("invoke's configuration is wrong", "Correct invoke.yaml, or the file of --config."):
            if not self.args["no-config"].value:
                self.config.load_base_conf_files()
                self.config.set_project_location(project_directory(self._clone))
                self.config.load_project(merge=False)
            file = self.args.config.value
            # invoke would go on without it, and so without its `run.dry`.
            if file and not os.path.isfile(os.path.expanduser(file)):
                raise UsageError(f"Cannot read the configuration file {file}.", "Check the path.")
            super().update_config(merge)
            # invoke does this before each task, where a key that is no text would give a traceback.
            self.config.load_shell_env()

    def parse_core(self, argv: list[str] | None) -> None:
        with _as_usage_error():
            super().parse_core(argv)

    def _make_parser(self) -> Parser:
        parser = super()._make_parser()
        # It then hands back the word that it does not know, instead of an error.
        parser.ignore_unknown = True
        return parser

    def parse_tasks(self) -> None:
        with _as_usage_error():
            super().parse_tasks()
            commands = [self._commands[str(context.name)] for context in self.tasks]
            if self.tasks.unparsed == ["help"] and not commands:
                self.args.help.set_value(True, cast=False)
            elif self.tasks.unparsed:
                raise self._stray(self.tasks.unparsed[0], commands[-1] if commands else None)
            if commands and words_after_flags() is not None and not any(each.takes_command for each in commands):
                raise UsageError(f"`{commands[-1].name}` takes no command after `--`.", "Drop the `--`.")

    def parse_cleanup(self) -> None:
        with _as_usage_error():
            topic = self.args.help.value
            if isinstance(topic, str) and topic not in self._commands:
                raise self._stray(topic, None)
            super().parse_cleanup()

    def _stray(self, word: str, after: Command | None) -> UsageError:
        if word.startswith("-"):
            if after:
                return unknown_flag(after.name, word, after.accepted)
            return UsageError(f"{word} stands before any task.", "Put a task's flags after the task.")
        if after:
            advice = f"Quote a value that has spaces; see `xpubuild {after.name} --help`."
            return UsageError(
                f"`{word}` is no task, and no flag of `{after.name}`.", nearest(word, self._commands, advice)
            )
        return UsageError(f"There is no task `{word}`.", nearest(word, self._commands))

    def print_version(self) -> None:
        print(f"xpubuild {__version__}")

    def print_help(self) -> None:
        print(f"Usage: {self.binary} TASK [--FLAG ...] [TASK ...]\n\nBuild PyTorch for Intel GPUs.\n")
        self.print_columns(self._make_pairs(self.collection))
        print(f"A task's flags:  {self.binary} TASK --help\nA trial build:   {self.binary} build --source sample")

    def print_task_help(self, name: str) -> None:
        task = self._commands[name]
        print(f"Usage: {self.binary} {name} [--FLAG ...]\n\n{task.__doc__}\n")
        groups = in_groups(task.flags)
        groups["How this run goes"].append(DRY)
        for title, flags in groups.items():
            if flags:
                print(f"{title}:")
                self.print_columns([(flag.usage, flag.help) for flag in flags])
        if any(flag.value == "STAGE" for flag in task.flags):
            print(textwrap.fill(f"The stages, in order: {', '.join(STAGE_NAMES)}.", 79))


@contextlib.contextmanager
def _as_usage_error(problem: str = "The command line is wrong", fix: str = "Ask for --help.") -> Iterator[None]:
    """For wrong input, invoke exits with 1, or lets whatever error it causes escape."""
    try:
        yield
    except UsageError as error:
        raise refused(error) from error
    except BrokenPipeError:
        raise
    except Exception as error:
        # An Exit without a message is how invoke ends after help.
        if isinstance(error, Exit) and not error.message:
            raise
        reason = error.message if isinstance(error, Exit) else error
        raise refused(UsageError(f"{problem}: {reason}", fix)) from error
