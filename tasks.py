"""xpubuild's tasks for `invoke` and `./invokew`: those of the console script, and the development ones."""

import os
import sys

from xpubuild.cli.catalog import collection
from xpubuild.cli.commands.developing import bench, lint, test
from xpubuild.cli.program import main

namespace = collection(test, lint, bench)

if __name__ == "__main__":
    # The wrappers say how they were called.
    main(namespace, os.environ.pop("_XPUBUILD_WRAPPER", sys.argv[0]))
