"""Speed and memory, each beside its baseline in one run. docs/performance.md has the method and the figures."""

import sys
from pathlib import Path

# The benchmarks drive xpubuild with the tests' own harness.
sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
