"""Makes a patch of a pull request: all that its commits change, from where they left their branch."""

from dataclasses import replace
from pathlib import Path

from xpubuild.errors import UsageError
from xpubuild.formats.pins import Patch, Pin
from xpubuild.host.checkout import origin_of
from xpubuild.host.git import WITHOUT_USER_SETTINGS, Mirrors, git, try_git
from xpubuild.host.tree import SUBMODULE
from xpubuild.sources.kinds.base import source_kind
from xpubuild.sources.ops import usual_address
from xpubuild.sources.pinning import Pinner
from xpubuild.spec.build_spec import BuildSpec
from xpubuild.spec.places import OPS_FOLDER, is_url
from xpubuild.spec.source import Origin

_OF_THE_OPS = "xpu-ops:"
# Among a pin's commits, the one that the pull request starts from.
_BASE = "base"


def pull_request_patch(given: str, spec: BuildSpec, pinner: Pinner) -> Patch:
    """For a plan it may be empty, where only the network could tell more."""
    is_of_the_ops = given.lower().startswith(_OF_THE_OPS)
    if is_of_the_ops and not spec.toolchain:
        raise UsageError(f"A CPU build has no torch-xpu-ops to lay {given} over.", "Drop that --patch.")
    origin = Origin("git", _repository(spec, is_of_the_ops), given.lower().removeprefix(_OF_THE_OPS))
    pin = source_kind(origin).pin(replace(pinner, read_facts=False))
    name = f"{given}@{pin.identity}" if pin.identity else given
    mirrors, url = pinner.fetcher.git(pinner.warn), origin.location
    is_at_hand = _BASE in pin.commits and all(mirrors.has(url, commit) for commit in pin.commits.values())
    if not is_at_hand:
        if not pinner.may_fetch:
            return Patch(name, b"")
        pinner.before_fetching()
        base = pin.commits.get(_BASE) or _base_of(origin, pin.identity, mirrors)
        pin = pinner.keep(origin.key, Pin(identity=pin.identity, commits={"": pin.identity, _BASE: base}))
        for commit in pin.commits.values():
            mirrors.fetch(url, commit)
    folder = f"{OPS_FOLDER}/" if is_of_the_ops else ""
    return Patch(name, _difference(given, mirrors.path(url), pin, folder))


def _repository(spec: BuildSpec, is_of_the_ops: bool) -> str:
    """The one that is built, or the one that it was cloned from. For a source without commits, upstream's."""
    origin = spec.ops if is_of_the_ops else spec.source
    if origin is None or not source_kind(origin).has_history:
        return usual_address(spec) if is_of_the_ops else spec.release.url
    if is_url(origin.location):
        return origin.location
    folder = Path(origin.location)
    # Whoever works in a fork has the project itself under this name.
    upstream = try_git("-C", folder, "config", "remote.upstream.url").text
    return upstream or origin_of(folder) or origin.location


def _base_of(origin: Origin, head: str, mirrors: Mirrors) -> str:
    url = origin.location
    try:
        # GitHub keeps a trial merge of each open pull request, whose first parent is the branch that it is for.
        merge = mirrors.resolve(url, f"refs/{origin.ref}/merge")
        history, branches = mirrors.history(url, head, merge), [f"{merge}^"]
    except UsageError:
        default_branch = mirrors.resolve(url, "HEAD")
        history = mirrors.history(url, head, default_branch)
        releases = git("-C", history, "for-each-ref", "--format=%(objectname)", "refs/heads/release/").text
        branches = [default_branch, *releases.split()]
    base = try_git("-C", history, "merge-base", head, *branches).text
    if base in ("", head):
        raise UsageError(
            f"{origin.ref} of {url} has no commits of its own on top of a branch. It may have been merged.",
            f"To build it as it is, use {origin.ref} as the ref of --ref or --xpu-ops.",
        )
    return base


def _difference(given: str, mirror: Path, pin: Pin, folder: str) -> bytes:
    # The lines that name a renamed file would lack the folder.
    options = ("--binary", "--no-renames", f"--src-prefix=a/{folder}", f"--dst-prefix=b/{folder}")
    diff, commits = ("--git-dir", mirror, "diff"), (pin.commits[_BASE], pin.identity)
    rows = git(*diff, "--raw", *commits, env=WITHOUT_USER_SETTINGS).text.splitlines()
    modes = [row.lstrip(":").split()[:2] for row in rows]
    if not modes or any(SUBMODULE in pair for pair in modes):
        problem = "moves a submodule, which a patch cannot do" if modes else "changes nothing"
        raise UsageError(f"{given} {problem}.", "To build it as it is, use it as the ref of --ref or --xpu-ops.")
    return git(*diff, *options, *commits, env=WITHOUT_USER_SETTINGS).output
