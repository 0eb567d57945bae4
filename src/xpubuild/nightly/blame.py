"""The refs of a cell that may move, the commits since it last passed, and the question for `bisect`."""

import shlex
from typing import NamedTuple

from xpubuild.bisect.causes import OPS
from xpubuild.config import recipes
from xpubuild.config.suites import Suite
from xpubuild.config.user_options import UserOptions
from xpubuild.environment.build import Build
from xpubuild.errors import XpubuildError
from xpubuild.nightly.matrix import Cell
from xpubuild.nightly.ranges import MOST_COMMITS, empty_ranges
from xpubuild.nightly.regressions import Regression
from xpubuild.nightly.results import Pair, Range, Result
from xpubuild.pipeline.stages.sequence import STAGES_A_COMMIT_BREAKS
from xpubuild.pipeline.stages.verify import Verify
from xpubuild.resolve.source import Origin, ops_origin, source_origin
from xpubuild.source.kinds.base import source_kind
from xpubuild.vcs.commits import Commits

MOST_CASES = 20
# One try would blame an innocent commit for a flaky test.
TRIES = 3


def moving(cell: Cell) -> dict[str, Origin]:
    """By the option that will carry the commit."""
    options = cell.options.options
    origins = {"xpu_ops": ops_origin(options.xpu_ops)}
    is_at_release = not options.ref and (options.torch or options.source in ("", "upstream"))
    if not is_at_release:
        origins["ref"] = source_origin(options, recipes.release(recipes.DEFAULT_RELEASE).url)
    return {attribute: origin for attribute, origin in origins.items() if origin and source_kind(origin).is_a_ref}


def commits_among(cell: Cell, refs: dict[str, str]) -> Pair:
    """`refs` are those that a night has fixed."""
    commits = {attribute: refs.get(origin.key, "") for attribute, origin in moving(cell).items()}
    return Pair(commits.get("ref", ""), commits.get("xpu_ops", ""))


def at_commits(cell: Cell, commits: Pair) -> UserOptions:
    options, origins = cell.options, moving(cell)
    if commits.pytorch and "ref" in origins:
        options = options.changed(ref=commits.pytorch)
    if commits.ops and "xpu_ops" in origins:
        options = options.changed(xpu_ops=f"{origins['xpu_ops'].location}@{commits.ops}")
    return options


def ranges_between(good: Pair, bad: Pair, build: Build, ops_url: str) -> list[Range]:
    ranges = empty_ranges(good, bad)
    for span in ranges:
        url = ops_url if span.repo == OPS else build.spec.source.location
        try:
            commits = Commits(span.repo, url, build.fetcher.git().history(url, span.good, span.bad))
            span.count = commits.count(span.good, span.bad)
            span.commits = commits.between(span.good, span.bad, MOST_COMMITS)
        except XpubuildError as error:
            span.error = error.message
    return ranges


class BisectCommand(NamedTuple):
    """What `bisect` is asked."""

    words: list[str]  # its own flags
    options: UserOptions
    suite: Suite | None = None

    def command(self) -> str:
        """It needs no file, so it works on any machine."""
        words = ["xpubuild", "bisect", "--fresh", *self.options.choices().without_secrets().as_flags()]
        if self.options.options.emulate:
            words.append("--emulate")
        if self.suite:
            words += ["--suite", self.suite.without_secrets().as_inline_table()]
        return shlex.join([*words, *self.words])


def question_about(regression: Regression, result: Result, cell: Cell, bad: Pair, package: str) -> BisectCommand | None:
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
