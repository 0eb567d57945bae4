"""The kinds of toolchain and of source, one line each.

A line says when that kind is chosen and where it lives. The module of the same name, in `provision/toolchains/`
or in `source/kinds/`, does the work.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from msgspec import Struct

from xpubuild.config import recipes
from xpubuild.config.places import is_url


class Method(Struct, frozen=True):
    """A way to install the toolchain."""

    # `system` is Intel's layout under the distro's prefix, and `private` the same in our cache.
    # `bare` is a plain prefix in our cache, with the compiler in bin/ and no scripts.
    place: Literal["system", "private", "bare"]
    on_windows: bool = False


TOOLCHAIN_METHODS = {
    "packages": Method("system"),
    "installer": Method("private", on_windows=True),
    "conda": Method("bare"),
}


def method_and_version(toolchain: str) -> tuple[str, str] | None:
    """For a value of --toolchain such as conda, 2026.1 or installer@2026.1. None for a directory."""
    if toolchain in TOOLCHAIN_METHODS:
        return toolchain, ""
    methods = "|".join(TOOLCHAIN_METHODS)
    found = re.fullmatch(rf"(?:({methods})@)?(?:essentials-|pytorch-gpu-dev-)?(\d+\.\d+)(?:\.\d+)?", toolchain.lower())
    return (found[1] or "", found[2]) if found else None


def _is_archive(source: str) -> bool:
    has_suffix = re.search(r"(?i)\.(tar|tar\.gz|tgz|tar\.xz|txz|tar\.bz2)$", source)
    return bool(has_suffix) and (is_url(source) or os.path.isfile(source))


def _is_checkout(source: str) -> bool:
    return not is_url(source) and Path(source, ".git").exists()


def _is_remote_or_bare_repository(source: str) -> bool:
    return is_url(source) or (Path(source, "HEAD").is_file() and Path(source, "objects").is_dir())


# The first that recognises the value of --source is chosen.
SOURCE_KINDS: dict[str, Callable[[str], bool]] = {
    "distro": lambda source: source == "distro",
    "builtin": lambda source: source in recipes.overlays(),
    "archive": _is_archive,
    "checkout": _is_checkout,
    "git": _is_remote_or_bare_repository,
    "folder": os.path.isdir,
}
