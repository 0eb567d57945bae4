"""The refs of a cell that may move from night to night."""

from xpubuild.nightly.matrix import Cell
from xpubuild.nightly.results import Pair
from xpubuild.sources.kinds.base import source_kind
from xpubuild.spec import recipes
from xpubuild.spec.source import Origin, ops_origin, source_origin
from xpubuild.spec.user_options import UserOptions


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
