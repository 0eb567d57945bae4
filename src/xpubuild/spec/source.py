"""What `--source`, `--ref` and `--xpu-ops` point at."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from xpubuild.errors import UsageError, nearest
from xpubuild.redact import without_credentials
from xpubuild.spec import recipes
from xpubuild.spec.options import Options
from xpubuild.spec.places import is_url

_ARCHIVE = re.compile(r"\.(tar|tar\.gz|tgz|tar\.xz|txz|tar\.bz2)$", re.IGNORECASE)


@dataclass(frozen=True)
class Origin:
    """`git` is a remote or a ref of a local repository; `checkout` is a work tree as it stands."""

    kind: Literal["git", "checkout", "folder", "archive", "distro", "builtin"]
    location: str
    ref: str = ""

    @property
    def key(self) -> str:
        """The name under which what it resolved to is stored."""
        return f"{without_credentials(self.location)} {self.ref}".strip()


def is_commit(ref: str) -> bool:
    return bool(re.fullmatch(r"[0-9a-f]{40}", ref))


def source_origin(options: Options, upstream: str) -> Origin:
    source, ref = options.source, options.ref
    if source in ("", "upstream"):
        return Origin("git", upstream, ref)
    if source == "distro":
        origin = Origin("distro", source)
    elif overlay := recipes.overlays().get(source):
        origin = Origin("builtin", overlay["builtin"])
    elif _ARCHIVE.search(source) and (is_url(source) or os.path.isfile(source)):
        origin = Origin("archive", source)
    else:
        origin = _repository(source, ref, "--source", ["distro", *recipes.overlays()])
    if ref and origin.kind != "git":
        raise UsageError(f"--ref needs a git repository, and `{source}` is none.", "Drop --ref.")
    return origin


def ops_origin(text: str) -> Origin | None:
    if not text:
        return None
    if text == "sample":
        return Origin("builtin", "ops")
    location, ref = text, ""
    # The @ of user@host is no ref, and nor is one in the name of a folder that exists.
    start = re.match(r"\w[\w+.-]+://[^/]*|\w[\w.-]*@[\w.-]+:|", text)
    at = text.rfind("@", start.end() if start else 0)
    if at >= 0 and not os.path.isdir(text):
        location, ref = text[:at], text[at + 1 :]
    if ref.startswith("-"):
        raise UsageError(f"--xpu-ops has the ref `{ref}`.", "Give a branch, tag, commit or pull/N.")
    origin = _repository(location, ref, "--xpu-ops", ["sample"])
    if origin.kind == "folder":
        raise UsageError(f"--xpu-ops {location} is not a git repository.", "PyTorch's configure needs one.")
    return origin


def _repository(location: str, ref: str, flag: str, keywords: list[str]) -> Origin:
    if is_url(location):
        return Origin("git", location, ref)
    path = Path(location)
    if not path.is_dir():
        advice = f"Give a git URL, a folder or a tarball. {nearest(path.name, keywords)}"
        problem = "is neither a folder nor a tarball" if path.exists() else "does not exist"
        raise UsageError(f"{flag} {location} {problem}.", advice)
    if (path / ".git").exists():
        return Origin("git" if ref else "checkout", location, ref)
    is_bare = (path / "HEAD").is_file() and (path / "objects").is_dir()
    return Origin("git", location, ref) if is_bare else Origin("folder", location)
