"""Thin invoke tasks, and their output."""

import gc
import sys

# Importing, and reading the list of a large source, make many objects and no garbage. At the default of 700,
# looking for garbage would be a good part of a build that has nothing to do.
gc.set_threshold(100_000)
# `invoke` turns this off before it imports a tasks.py, and would compile all our modules at every start.
sys.dont_write_bytecode = bool(sys.flags.dont_write_bytecode)
