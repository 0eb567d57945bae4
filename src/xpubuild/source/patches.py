"""Reads the shipped series and the user's patches, and makes a patch of a pull request."""

import re
from dataclasses import replace
from pathlib import Path

from xpubuild.config.options import is_pull_request
from xpubuild.config.places import OPS_DIRECTORY, is_url
from xpubuild.errors import UsageError
from xpubuild.files import DATA, MEGABYTE, decode, read_user_bytes, read_user_text
from xpubuild.resolve.build_spec import BuildSpec
from xpubuild.resolve.source import Origin
from xpubuild.source.kinds.base import Pinner, source_kind
from xpubuild.source.ops import usual_address
from xpubuild.vcs.checkout import origin_of
from xpubuild.vcs.git import WITHOUT_USER_SETTINGS, git, try_git
from xpubuild.vcs.mirrors import Mirrors
from xpubuild.vcs.tree import SUBMODULE
from xpubuild.workdir.pins import Patch, Pin

_OF_THE_OPS = "xpu-ops:"
# Among a pin's commits, the one that the pull request starts from.
_BASE = "base"
LIMIT = 50 * MEGABYTE
SHIPPED = DATA / "patches"
_BYTE_ORDER_MARKS = (b"\xff\xfe", b"\xfe\xff", b"\xef\xbb\xbf")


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
    directory = f"{OPS_DIRECTORY}/" if is_of_the_ops else ""
    return Patch(name, _difference(given, mirrors.path(url), pin, directory))


def _repository(spec: BuildSpec, is_of_the_ops: bool) -> str:
    """The one that is built, or the one that it was cloned from. For a source without commits, upstream's."""
    origin = spec.ops if is_of_the_ops else spec.source
    if origin is None or not source_kind(origin).has_history:
        return usual_address(spec) if is_of_the_ops else spec.release.url
    if is_url(origin.location):
        return origin.location
    directory = Path(origin.location)
    # Whoever works in a fork has the project itself under this name.
    upstream = try_git("-C", directory, "config", "remote.upstream.url").text
    return upstream or origin_of(directory) or origin.location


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


def _difference(given: str, mirror: Path, pin: Pin, directory: str) -> bytes:
    # The lines that name a renamed file would lack the directory.
    options = ("--binary", "--no-renames", f"--src-prefix=a/{directory}", f"--dst-prefix=b/{directory}")
    diff, commits = ("--git-dir", mirror, "diff"), (pin.commits[_BASE], pin.identity)
    rows = git(*diff, "--raw", *commits, env=WITHOUT_USER_SETTINGS).text.splitlines()
    modes = [row.lstrip(":").split()[:2] for row in rows]
    if not modes or any(SUBMODULE in pair for pair in modes):
        problem = "moves a submodule, which a patch cannot do" if modes else "changes nothing"
        raise UsageError(f"{given} {problem}.", "To build it as it is, use it as the ref of --ref or --xpu-ops.")
    return git(*diff, *options, *commits, env=WITHOUT_USER_SETTINGS).output


def read_patches(spec: BuildSpec, pinner: Pinner) -> tuple[Patch, ...]:
    patches: list[Patch] = []
    for series in _shipped_series(spec):
        patches += [read_patch(path, shipped=True) for path in _files_of(SHIPPED / series)]
    for given in spec.options.patch:
        if is_pull_request(given):
            patches.append(pull_request_patch(given, spec, pinner))
        else:
            patches += [read_patch(path) for path in _files_of(Path(given))]
    return tuple(patches)


def _shipped_series(spec: BuildSpec) -> list[str]:
    if spec.layout.checkout:
        return []
    names = [spec.release.patches]
    if spec.toolchain:
        names.append(spec.release.xpu_patches)
    return [name for name in names if name]


def _files_of(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    if (path / "series").is_file():
        lines = read_user_text(path / "series", "series").splitlines()
        names = [re.sub(r"(^|\s)#.*|\s-p1\b", "", line).strip() for line in lines]
        return [path / name for name in names if name]
    found = sorted(file for file in path.glob("*") if file.suffix.lower() in (".patch", ".diff"))
    if not found:
        raise UsageError(f"{path} holds no series, .patch or .diff file.", "Check --patch.")
    return found


def read_patch(path: Path, shipped: bool = False) -> Patch:
    content = read_user_bytes(path, "patch", LIMIT)
    # Otherwise a patch is bytes: its lines must match the source's, in whatever encoding that has.
    if content.startswith(_BYTE_ORDER_MARKS) or b"\0" in content[:4]:
        content = (decode(content) or "").encode()
    # CRLF in the headers is the editor's doing; in the changed lines alone, it is the source's.
    if re.search(rb"(?m)^(\+\+\+ |diff --git ).*\r$", content):
        content = content.replace(b"\r\n", b"\n")
    if not re.search(rb"(?m)^(diff --git |--- .*\n\+\+\+ )", content):
        raise UsageError(f"{path} is not a patch.", "Make one with `git diff` or `git format-patch`.")
    if not content.endswith(b"\n"):
        content += b"\n"
    return Patch(path.name, content, shipped)
