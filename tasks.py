"""xpubuild's tasks for `invoke` and `./invokew`: those of the console script, and the development ones."""

import os
import sys

from xpubuild.cli.commands.developing import bench, lint, test
from xpubuild.cli.program import run
from xpubuild.tasks import COMMANDS

commands = (*COMMANDS, test, lint, bench)

if __name__ == "__main__":
    # The wrappers say how they were called.
    run(commands, os.environ.pop("_XPUBUILD_WRAPPER", sys.argv[0]))
else:
    from xpubuild.cli.invoking import collection

    namespace = collection(commands)
