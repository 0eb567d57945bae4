"""xpubuild's tasks for `invoke` and `./invokew`: those of the console script, and the development ones."""

import os
import sys
from pathlib import Path

from invoke import Collection

from xpubuild.cli.commands.developing import bench, lint, test
from xpubuild.cli.program import run
from xpubuild.tasks import COMMANDS

commands = (*COMMANDS, test, lint, bench)
namespace = Collection(*commands)

if __name__ == "__main__":
    # The wrappers say how they were called.
    run(commands, os.environ.pop("_XPUBUILD_WRAPPER", sys.argv[0]), clone=Path(__file__).absolute().parent)
