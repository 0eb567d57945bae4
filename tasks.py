"""xpubuild's tasks for `invoke` and `./invokew`: those of the console script, and the development ones."""

from xpubuild.cli.catalog import collection
from xpubuild.cli.task import Command
from xpubuild.spec.flags import Flag

namespace = collection(
    Command(
        "test",
        "Run the tests.",
        "developing.test",
        (
            Flag("only", "Only those that match this pytest -k expression."),
            Flag("long", "With the long fault campaign.", "switch"),
        ),
    ),
    Command("lint", "Run ruff, mypy and import-linter.", "developing.lint", ()),
    Command(
        "bench",
        "Measure speed and memory beside their baselines.",
        "developing.bench",
        (Flag("only", "Only this case. Repeatable.", "list"),),
    ),
)

if __name__ == "__main__":
    import os
    import sys

    from xpubuild.cli.program import main

    # The wrappers say how they were called.
    main(namespace, os.environ.pop("_XPUBUILD_WRAPPER", sys.argv[0]))
