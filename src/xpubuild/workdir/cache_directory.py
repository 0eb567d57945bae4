"""The cache directory, which may also hold other people's files."""

from pathlib import Path

from xpubuild.errors import UsageError
from xpubuild.workdir.in_use import use
from xpubuild.workdir.ownership import MARKER, is_ours

PARTS = (
    *("bundles", "ccache", "downloads", "emulated-kernels", "git", "nightly"),
    *("pythons", "roots", "sample", "sandbox-home", "toolchains"),
)


def refuse_foreign_cache(cache: Path) -> None:
    if is_ours(cache):
        return
    fix = "Choose another --cache-dir."
    if cache.is_file():
        raise UsageError(f"{cache} is a file that xpubuild did not make.", fix)
    for name in PARTS:
        # The marker is made first, so looking again tells another build that has just begun from a stranger.
        if (cache / name).exists() and not is_ours(cache):
            raise UsageError(f"{cache} already has a `{name}` that xpubuild did not make.", fix)


def claim_cache(cache: Path) -> None:
    refuse_foreign_cache(cache)
    if not is_ours(cache):
        cache.mkdir(parents=True, exist_ok=True)
        (cache / MARKER).touch()


def use_cache(cache: Path) -> None:
    """Claims it, and keeps `clean --caches` out of it until this process ends."""
    claim_cache(cache)
    use(cache)
