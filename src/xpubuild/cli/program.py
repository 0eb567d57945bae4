"""The `xpubuild` console script."""

import contextlib
import gc
import os
import sys
import textwrap

from invoke import Collection, Program

from xpubuild.cli import output
from xpubuild.cli.arguments import DRY
from xpubuild.cli.catalog import collection
from xpubuild.errors import UsageError, nearest
from xpubuild.spec.options import in_groups
from xpubuild.stages.sequence import STAGE_NAMES

_HELP = ("--help", "-h")
_DRY = ("--dry", "-R")
_USEFUL_FLAGS_OF_INVOKE = (*_HELP, *_DRY, "--version", "-V", "--list", "-l", "--complete", "--print-completion-script")


class Xpubuild(Program):
    def print_version(self) -> None:
        from importlib.metadata import version

        print(f"xpubuild {version('xpubuild')}")

    def print_help(self) -> None:
        print(f"Usage: {self.binary} TASK [--FLAG ...]\n\nBuild PyTorch for Intel GPUs.\n")
        self.print_columns(self._make_pairs(self.collection))
        print(f"A task's flags:  {self.binary} TASK --help\nA rehearsal:     {self.binary} build --source sample")

    def print_task_help(self, name: str) -> None:
        task = self.collection[name]
        print(f"Usage: {self.binary} {name} [--FLAG ...]\n\n{task.__doc__}\n")
        groups = in_groups(task.flags)
        groups["How this run goes"].append(DRY)
        for title, flags in groups.items():
            if flags:
                print(f"{title}:")
                self.print_columns([(flag.usage, flag.help) for flag in flags])
        if any(flag.value == "STAGE" for flag in task.flags):
            print(textwrap.fill(f"The stages, in order: {', '.join(STAGE_NAMES)}.", 79))


def main(namespace: Collection | None = None, binary: str = "xpubuild") -> None:
    # What the imports made lives to the end, and searching it for garbage would slow a build that has nothing to do.
    gc.freeze()
    namespace = namespace or collection()
    output.started_as(binary, namespace.tasks)
    words = sys.argv[1:]
    dry = bool(words) and words[0] in _DRY
    if dry:
        words = words[1:]
    first, *rest = words or ["--help"]

    if first in namespace.tasks:
        asks_for_help = bool(rest) and (rest[0] in _HELP or rest[-1] in _HELP)
        if not asks_for_help:
            # Straight to the task: invoke would answer a wrong flag with exit code 1, and without advice.
            sys.exit(namespace[first].run({}, dry, rest))
        _let_invoke_answer(namespace, binary, [first, "--help"])
    elif first.partition("=")[0] in _USEFUL_FLAGS_OF_INVOKE:
        _let_invoke_answer(namespace, binary, [first, *rest])
    elif f"--{first}" in _USEFUL_FLAGS_OF_INVOKE:
        _let_invoke_answer(namespace, binary, ["--help"])  # As in `xpubuild help`.
    else:
        output.error(UsageError(f"There is no task `{first}`.", nearest(first, namespace.tasks)))
        sys.exit(UsageError.exit_code)


def _let_invoke_answer(namespace: Collection, binary: str, words: list[str]) -> None:
    names = [os.path.basename(binary)]
    program = Xpubuild(namespace=namespace, name="xpubuild", binary=binary, binary_names=names, version="-")
    # As with `--help | head`.
    with contextlib.suppress(BrokenPipeError):
        program.run([binary, *words])
