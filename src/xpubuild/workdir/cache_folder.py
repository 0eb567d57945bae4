"""The cache folder, which may also hold other people's files."""

from pathlib import Path

from xpubuild.errors import UsageError
from xpubuild.workdir.ownership import MARKER, is_ours

PARTS = ("bundles", "ccache", "downloads", "git", "pythons", "roots", "sample", "sandbox-home", "toolchains")


def refuse_foreign_cache(cache: Path) -> None:
    taken = [name for name in PARTS if (cache / name).exists()]
    if (taken or cache.is_file()) and not is_ours(cache):
        what = f"already has a `{taken[0]}` that" if taken else "is a file that"
        raise UsageError(f"{cache} {what} xpubuild did not make.", "Choose another --cache-dir.")


def claim_cache(cache: Path) -> None:
    refuse_foreign_cache(cache)
    if not is_ours(cache):
        cache.mkdir(parents=True, exist_ok=True)
        (cache / MARKER).touch()
