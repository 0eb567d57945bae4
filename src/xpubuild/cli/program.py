"""The `xpubuild` console script."""

import gc
import sys
from collections.abc import Sequence

from xpubuild.cli import output
from xpubuild.cli.arguments import own_words
from xpubuild.cli.task import Command
from xpubuild.errors import UsageError, nearest

_HELP = ("--help", "-h")
_DRY = ("--dry", "-R")
_USEFUL_FLAGS_OF_INVOKE = (*_HELP, *_DRY, "--version", "-V", "--list", "-l", "--complete", "--print-completion-script")


def run(commands: Sequence[Command], binary: str = "xpubuild") -> None:
    # What the imports made lives to the end, and searching it for garbage would slow a build that has nothing to do.
    gc.freeze()
    tasks = {command.name: command for command in commands}
    output.started_as(binary, tasks)
    words = sys.argv[1:]
    dry = bool(words) and words[0] in _DRY
    if dry:
        words = words[1:]
    first, *rest = words or ["--help"]

    if first in tasks:
        own = own_words(rest)
        asks_for_help = bool(own) and (own[0] in _HELP or own[-1] in _HELP)
        if not asks_for_help:
            # Straight to the task: invoke would answer a wrong flag with exit code 1, and without advice.
            sys.exit(tasks[first].run({}, dry, rest))
        _let_invoke_answer(commands, binary, [first, "--help"])
    elif first.partition("=")[0] in _USEFUL_FLAGS_OF_INVOKE:
        _let_invoke_answer(commands, binary, [first, *rest])
    elif f"--{first}" in _USEFUL_FLAGS_OF_INVOKE:
        _let_invoke_answer(commands, binary, ["--help"])  # As in `xpubuild help`.
    else:
        output.error(UsageError(f"There is no task `{first}`.", nearest(first, tasks)))
        sys.exit(UsageError.exit_code)


def _let_invoke_answer(commands: Sequence[Command], binary: str, words: list[str]) -> None:
    # Only here, since importing invoke takes as long as the rest of a build that has nothing to do.
    from xpubuild.cli.invoking import let_invoke_answer

    let_invoke_answer(commands, binary, words)
