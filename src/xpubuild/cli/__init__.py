"""Thin invoke tasks, and the one place where errors become exit codes."""

import gc

# Importing, and reading the list of a large source, make many objects and no garbage. At the default of 700,
# looking for garbage would be a good part of a build that has nothing to do.
gc.set_threshold(100_000)
