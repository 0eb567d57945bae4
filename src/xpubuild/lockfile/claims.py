"""Commits that a lock file gives as the release's own. On GitHub any fork's could stand there, so they are checked."""

from pathlib import Path

import msgspec

from xpubuild.buildenv.fetcher import Fetcher
from xpubuild.errors import XpubuildError
from xpubuild.formats.lock import Lock, LockedSource
from xpubuild.host.builtin import builtin_repository
from xpubuild.host.git import git
from xpubuild.lockfile.trust import release_of
from xpubuild.spec.places import OPS_PIN
from xpubuild.workdir.cache_folder import use_cache

OPS = "torch-xpu-ops"


class Claim(msgspec.Struct, frozen=True):
    name: str  # torch-xpu-ops, or a companion
    commit: str

    def __str__(self) -> str:
        return f"{self.name} at {self.commit}, which could not be shown to be the release's own"


def claims_of(lock: Lock, ops: LockedSource | None) -> list[Claim]:
    """`ops` is the torch-xpu-ops that the lock would make us build."""
    claims = []
    if ops and not lock.ops:
        claims.append(Claim(OPS, ops.pin.identity))
    for name, companion in lock.companions.items():
        if companion.get("commit"):
            claims.append(Claim(name, companion["commit"]))
    return claims


class ClaimChecker(msgspec.Struct, frozen=True):
    """Asks only the addresses in our own recipes."""

    lock: Lock
    fetcher: Fetcher
    cache: Path
    bundled_companions: dict[str, str]

    def holds(self, claim: Claim) -> bool:
        use_cache(self.cache)
        try:
            return claim.commit == self._true_commit(claim.name)
        except XpubuildError:
            return False

    def _true_commit(self, name: str) -> str:
        release, mirrors = release_of(self.lock), self.fetcher.git()
        if name == OPS:
            return mirrors.resolve(release.ops_url, self._ops_pin())
        if name in self.bundled_companions:
            return self.bundled_companions[name]
        companion = release.companions.get(name)
        if companion is None or not (companion.url and companion.version):
            return ""
        return mirrors.resolve(companion.url, f"v{companion.version}")

    def _ops_pin(self) -> str:
        release = release_of(self.lock)
        if self.lock.source.location == "sample":
            return git("-C", builtin_repository(self.cache, "main"), "show", f"HEAD:{OPS_PIN}").text
        if self.lock.source.pin.identity != release.commit:
            raise XpubuildError("Only the release's own commit may be fetched before the lock is trusted.")
        mirror = self.fetcher.git().fetch(release.url, release.commit)
        return git("--git-dir", mirror, "show", f"{release.commit}:{OPS_PIN}").text
