"""The `xpubuild` console script."""

import contextlib
import os
import sys
import textwrap

from invoke import Collection, Program

from xpubuild.cli import output
from xpubuild.cli.arguments import DRY
from xpubuild.cli.catalog import collection
from xpubuild.errors import UsageError, nearest
from xpubuild.spec.flags import STAGES, in_groups

_USEFUL_CORE_FLAGS = ("help", "version", "dry", "list", "complete", "print-completion-script")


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
        if any(flag.usage.endswith(" STAGE") for flag in task.flags):
            print(textwrap.fill(f"The stages, in order: {', '.join(STAGES)}.", 79))


def main(namespace: Collection | None = None, binary: str = "xpubuild") -> None:
    namespace = namespace or collection()
    output.started_as(binary, namespace.tasks)
    words = sys.argv[1:]
    dry = words[:1] in (["--dry"], ["-R"])
    first, *rest = words[dry:] or ["--help"]
    if first in namespace.tasks and not {"--help", "-h"} & set(rest[:1] + rest[-1:]):
        # Straight to the task: invoke would answer a wrong flag with exit code 1, and without advice.
        sys.exit(namespace[first].run({}, dry, rest))
    if first not in namespace.tasks and first.lstrip("-").partition("=")[0] not in (*_USEFUL_CORE_FLAGS, "h", "V", "l"):
        output.error(UsageError(f"There is no task `{first}`.", nearest(first, namespace.tasks)))
        sys.exit(UsageError.exit_code)
    argv = [first, "--help"] if first in namespace.tasks else words if first.startswith("-") and words else ["--help"]
    program = Xpubuild(
        namespace=namespace, name="xpubuild", binary=binary, binary_names=[os.path.basename(binary)], version="-"
    )
    # As with `--help | head`.
    with contextlib.suppress(BrokenPipeError):
        program.run([binary, *argv])
