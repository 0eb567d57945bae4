"""A lock file may come from a stranger: refuses what poses as official, and lists what needs consent."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from xpubuild.config import recipe_data, recipes
from xpubuild.config.kinds import TOOLCHAIN_METHODS
from xpubuild.config.options import BUILD_FLAGS
from xpubuild.config.places import OPS_PIN
from xpubuild.config.schema import Release
from xpubuild.config.tables import as_list
from xpubuild.environment.fetcher import Fetcher
from xpubuild.errors import UsageError, XpubuildError
from xpubuild.files import printable, short_digest
from xpubuild.provision.toolchains.base import kind_named
from xpubuild.redact import Verbatim, without_hidden_login
from xpubuild.resolve.source import is_commit
from xpubuild.source.patches import SHIPPED, read_patch
from xpubuild.vcs.builtin import builtin_repository
from xpubuild.vcs.git import git, try_git
from xpubuild.workdir.cache_directory import use_cache
from xpubuild.workdir.lock import Lock, LockedSource, Package

_PLAIN = re.compile(r"[A-Za-z0-9_][\w.+!=-]*")
_OUR_OWN_SOURCES = ("sample", "distro")
_MOST_LINES = 200
OPS = "torch-xpu-ops"


def location_of(source: LockedSource) -> str:
    """A local checkout of the lock's author may not be here, but the place that it was cloned from may."""
    location = source.location
    if source.remote and not _has_commit(location, source.pin.identity):
        location = source.remote
    elif source.pin.commits and os.path.isabs(location) and not os.path.exists(location):
        # As an address, so that a bundle can have the commit.
        location = Path(location).as_uri()
    # The author's credentials were left out.
    return without_hidden_login(location)


def _has_commit(directory: str, commit: str) -> bool:
    return os.path.isdir(directory) and not try_git("-C", directory, "cat-file", "-e", "--", commit).code


def refuse_false_names(lock: Lock, path: Path) -> None:
    """Names, versions and commits go into command lines, where anything else could pass for an option."""
    words = [lock.version, str(lock.options.get("distro", "")), str(lock.options.get("torch", ""))]
    for name, package in [*lock.python_packages.items(), *_toolchain_packages(lock)]:
        words += [name, package.version]
    wrong = [word for word in words if not _PLAIN.fullmatch(word) or recipes.is_recipe_file(word)]
    wrong += [commit for commit in _commits(lock) if not is_commit(commit)]
    if wrong:
        raise UsageError(f"{path} holds {wrong[0]!r} where a name, version or commit belongs.", "Do not trust it.")
    for source in filter(None, (lock.source, lock.ops, lock.onednn)):
        # The first is shown for trust, and the second would be built.
        if source.pin.commits and source.pin.identity != source.pin.commits.get(""):
            raise UsageError(f"{path} names two commits for {printable(source.location)}.", "Do not trust it.")


def _toolchain_packages(lock: Lock) -> list[tuple[str, Package]]:
    """Those that the lock would make us install."""
    toolchain = lock.toolchain
    if toolchain is None or toolchain.method not in TOOLCHAIN_METHODS:
        return []
    if not kind_named(toolchain.method).installs_locked_packages:
        return []
    return [*toolchain.packages.items(), *toolchain.pti_packages.items()]


def _commits(lock: Lock) -> list[str]:
    commits = [*lock.source.pin.commits.values(), *(repository.commit for repository in lock.repositories)]
    if lock.ops:
        commits += lock.ops.pin.commits.values()
    if lock.onednn:
        commits.append(lock.onednn.pin.identity)
    return commits + [companion["commit"] for companion in lock.companions.values() if companion.get("commit")]


def release_of(lock: Lock) -> Release:
    return recipes.release(recipes.release_name(str(lock.options["torch"])))


def untrusted_inputs(lock: Lock, ops: LockedSource | None) -> list[str]:
    """All that is not the recipes' own. `ops` is the torch-xpu-ops that the lock would make us build."""
    release = release_of(lock)
    parts = list(_of_source("source", lock.source, release.url, release.commit))
    if ops:
        usual_commit = ""
        # The lock says that it is the source's own pin, which `ClaimChecker` checks.
        if not lock.ops:
            usual_commit = ops.pin.identity
        parts += _of_source("torch-xpu-ops", ops, release.ops_url, usual_commit)
    if lock.onednn:
        parts.append(f"oneDNN: {location_of(lock.onednn)} at {lock.onednn.pin.identity}")
    parts += [*_patches(lock), *_options(lock), *_suites(lock)]
    return [Verbatim(part) for part in (*parts, *_python_packages(lock, release), *_conda_packages(lock))]


def _of_source(label: str, source: LockedSource, usual_url: str, usual_commit: str) -> Iterator[str]:
    pin, location = source.pin, location_of(source)
    # On GitHub, a commit of any fork can be fetched through upstream's address.
    is_other_commit = bool(pin.commits) and pin.identity != usual_commit
    if is_other_commit or location not in (*_OUR_OWN_SOURCES, usual_url):
        yield f"{label}: {location} at {pin.identity}"
    for path, commit in pin.commits.items():
        if path:
            yield f"{label}: submodule {path} at {commit}"
    for name, edit in pin.edits.items():
        if edit.mode:
            yield f"{label}: an edit to {name}{_excerpt(edit.content)}"
        else:
            yield f"{label}: the removal of {name}"


def _patches(lock: Lock) -> list[str]:
    shipped = {read_patch(path).content for path in SHIPPED.glob("*/*.patch")}
    return [f"patch {patch.name}{_excerpt(patch.content)}" for patch in lock.patches if patch.content not in shipped]


def _options(lock: Lock) -> Iterator[str]:
    for flag in BUILD_FLAGS:
        if not flag.locked or flag.harmless or not lock.options.get(flag.name):
            continue
        label = "variable" if flag.by_name else f"--{flag.name}"
        for value in as_list(lock.options[flag.name]):
            yield printable(f"{label} {value}")


def _suites(lock: Lock) -> Iterator[str]:
    for suite in lock.suites:
        yield printable(f"suite {suite.name}: {suite.command}")
        for requirement in suite.requirements:
            yield printable(f"suite {suite.name}: the requirement {requirement}")


def _python_packages(lock: Lock, release: Release) -> list[str]:
    requirements = (*release.build_tools, *release.requirements, *release.mkl, *recipe_data.trust().python_packages)
    usual = {re.split(r"[^\w-]", requirement)[0] for requirement in requirements}
    others = sorted({name.replace("_", "-") for name in lock.python_packages} - usual)
    if not others:
        return []
    return [f"Python packages: {', '.join(others)}"]


def _conda_packages(lock: Lock) -> list[str]:
    conda = recipe_data.libraries().conda
    usual = {*conda.packages, *recipe_data.trust().conda_packages}
    for specs in conda.pti_packages.values():
        usual.update(spec.partition("=")[0] for spec in specs)
    others = sorted({name for name, _ in _toolchain_packages(lock)} - usual)
    if not others:
        return []
    return [f"conda packages: {', '.join(others)}"]


def _excerpt(content: bytes) -> str:
    lines = printable(content.decode(errors="replace")).splitlines()
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"... and {len(lines) - _MOST_LINES} more lines (digest {short_digest(content)})"]
    return "".join(f"\n    {line}" for line in lines)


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
