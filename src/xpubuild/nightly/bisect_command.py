"""The `bisect` command that would find a regression's culprit."""

import shlex
from typing import NamedTuple

from xpubuild.bisect.causes import OPS
from xpubuild.config.suites import Suite
from xpubuild.config.user_options import UserOptions
from xpubuild.nightly.matrix import Cell
from xpubuild.nightly.refs import at_commits, moving
from xpubuild.nightly.regressions import Regression
from xpubuild.nightly.results import Pair, Result
from xpubuild.pipeline.stages.sequence import STAGES_A_COMMIT_BREAKS
from xpubuild.pipeline.stages.verify import Verify

MOST_CASES = 20
# One try would blame an innocent commit for a flaky test.
TRIES = 3


class BisectCommand(NamedTuple):
    """What `bisect` is asked."""

    words: list[str]  # its own flags
    options: UserOptions
    suite: Suite | None = None

    def line(self) -> str:
        """It needs no file, so it works on any machine."""
        words = ["xpubuild", "bisect", "--fresh", *self.options.choices().without_secrets().as_flags()]
        if self.options.options.emulate:
            words.append("--emulate")
        if self.suite:
            words += ["--suite", self.suite.without_secrets().as_inline_table()]
        return shlex.join([*words, *self.words])


def command_for(regression: Regression, result: Result, cell: Cell, bad: Pair, package: str) -> BisectCommand | None:
    """None if no commit can be to blame."""
    ends = _ends(cell, regression.good, bad) if regression.good else []
    if not ends:
        return None
    options = at_commits(cell, bad).without("with_", "suite")
    if "--repo" not in ends:
        options = options.without("ref")
    again = ["--tries", str(TRIES)]
    if regression.suite:
        suite, cases = _suite_and_cases(regression, result, cell.options.options.suite[regression.suite])
        return BisectCommand([*ends, *again, *cases], options.without("test"), suite)
    if regression.stage in STAGES_A_COMMIT_BREAKS:
        return BisectCommand([*ends, "--broken-build"], options.without("test"))
    if regression.stage != Verify.name:
        return None
    if not result.rejected_by_test:
        options = options.changed(test=(f'python -c "import {package}"',))
    return BisectCommand([*ends, *again], options)


def _ends(cell: Cell, good: Pair, bad: Pair) -> list[str]:
    """If the source's xpu.txt chooses the ops, they move with PyTorch, and only PyTorch is searched."""
    pytorch_moved = good.pytorch and bad.pytorch and good.pytorch != bad.pytorch
    ops_moved = "xpu_ops" in moving(cell) and good.ops and bad.ops and good.ops != bad.ops
    of_pytorch = ["--good", good.pytorch[:12], "--bad", bad.pytorch[:12]]
    if pytorch_moved and ops_moved:
        return [*of_pytorch, "--ops-good", good.ops[:12], "--ops-bad", bad.ops[:12]]
    if ops_moved:
        return ["--repo", OPS, "--good", good.ops[:12], "--bad", bad.ops[:12]]
    return of_pytorch if pytorch_moved else []


def _suite_and_cases(regression: Regression, result: Result, suite: Suite) -> tuple[Suite, list[str]]:
    ran = result.suite(suite.name)
    if ran and ran.problem and not regression.tests:
        # Only the crash, or the number of tests, is to count.
        return suite.changed(hosts=(), known_failures=("*",), expected_tests=ran.expected_tests), []
    tests = regression.tests or (ran.new_failures if ran else [])
    cases = [f"--case={test}" for test in tests[:MOST_CASES]]
    return suite.changed(hosts=(), known_failures=(), expected_tests=0), cases
