"""The refs of a cell that may move, and the commits between two of their positions."""

from xpubuild.bisect.causes import OPS
from xpubuild.config import recipes
from xpubuild.config.user_options import UserOptions
from xpubuild.environment.build import Build
from xpubuild.errors import XpubuildError
from xpubuild.nightly.matrix import Cell
from xpubuild.nightly.ranges import MOST_COMMITS, empty_ranges
from xpubuild.nightly.results import Pair, Range
from xpubuild.resolve.source import Origin, ops_origin, source_origin
from xpubuild.source.kinds.base import source_kind
from xpubuild.vcs.commits import Commits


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
