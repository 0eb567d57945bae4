"""What `--source`, `--ref`, `--xpu-ops` and `--onednn` point at."""

import os
import re
from dataclasses import dataclass, replace
from pathlib import Path

from xpubuild.config import recipes
from xpubuild.config.kinds import SOURCE_KINDS
from xpubuild.config.options import Options
from xpubuild.config.places import is_url
from xpubuild.config.schema import Release
from xpubuild.errors import UsageError, nearest
from xpubuild.redact import shown_location


@dataclass(frozen=True)
class Origin:
    """`git` is a remote or a ref of a local repository; `checkout` is a work tree as it stands."""

    kind: str  # a key of SOURCE_KINDS
    location: str
    ref: str = ""

    @property
    def key(self) -> str:
        """The name under which what it resolved to is stored."""
        return f"{shown_location(self.location)} {self.ref}".strip()


def is_commit(ref: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{40}", ref))


def source_origin(options: Options, upstream: str) -> Origin:
    """As the user named it, whatever the release."""
    source, ref = options.source, options.ref
    if source in ("", "upstream"):
        return Origin("git", upstream, ref)
    origin = _recognised(source, ref, "--source", ["distro", *recipes.overlays()])
    if ref and origin.kind != "git":
        raise UsageError(f"--ref needs a git repository, and `{source}` is none.", "Drop --ref.")
    if origin.kind == "builtin":
        return Origin("builtin", recipes.overlays()[source]["builtin"])
    return origin


def source_of_release(options: Options, release: Release) -> Origin:
    """With the ref that the release implies, if the user named none."""
    origin = source_origin(options, release.url)
    if origin.kind == "builtin":
        # The sample has a branch for each route other than the first.
        branches = {"setuptools": "main"}
        return replace(origin, ref=branches.get(release.route, release.route))
    if origin.kind != "git" or origin.ref or release.overlay:
        return origin
    # A remote of the user's own is built at its default branch, unless they named a release.
    if origin.location == release.url or options.torch:
        return replace(origin, ref=release.commit)
    return origin


def ops_origin(text: str, stand_in: str = "ops") -> Origin | None:
    """`stand_in` is the built-in repository that `sample` means."""
    if not text:
        return None
    if text == "sample":
        return Origin("builtin", stand_in)
    location, ref = _split_ref(text)
    if ref.startswith("-"):
        raise UsageError(f"--xpu-ops has the ref `{ref}`.", "Give a branch, tag, commit or pull/N.")
    origin = _recognised(location, ref, "--xpu-ops", ["sample"])
    if origin.kind not in ("git", "checkout"):
        raise UsageError(f"--xpu-ops {location} is not a git repository.", "PyTorch's configure needs one.")
    return origin


def onednn_origin(text: str) -> Origin | None:
    if not text:
        return None
    location, ref = _split_ref(text)
    if ref.startswith("-"):
        raise UsageError(f"--onednn has the ref `{ref}`.", "Give a branch, tag, commit or pull/N.")
    origin = _recognised(location, ref, "--onednn", [])
    if origin.kind != "git":
        raise UsageError(
            f"--onednn takes a commit of a git repository, and {location} names none.",
            "Give URL, URL@REF or PATH@REF. For a checkout's last commit, that is PATH@HEAD.",
        )
    return origin


def _split_ref(text: str) -> tuple[str, str]:
    # The @ of user@host is no ref, and nor is one in the name of a directory that exists.
    path = re.sub(r"^(\w[\w+.-]+://[^/]*|\w[\w.-]*@[\w.-]+:)", "", text)
    if "@" not in path or os.path.isdir(text):
        return text, ""
    location, _, ref = text.rpartition("@")
    return location, ref


def _recognised(location: str, ref: str, flag: str, keywords: list[str]) -> Origin:
    for kind, recognises in SOURCE_KINDS.items():
        if not recognises(location):
            continue
        if kind == "checkout" and ref:
            return Origin("git", location, ref)
        return Origin(kind, location, ref)
    advice = f"Give a git URL, a directory or a tarball. {nearest(Path(location).name, keywords)}"
    if is_url(location) or os.path.exists(location):
        raise UsageError(f"{flag} {location} is neither a directory nor a tarball.", advice)
    raise UsageError(f"{flag} {location} does not exist.", advice)
