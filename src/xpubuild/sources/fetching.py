"""Lists a git source with all its submodules, fetching each into the cache at its pinned commit."""

import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from xpubuild.errors import XpubuildError
from xpubuild.host.checkout import origin_of
from xpubuild.host.git import Mirrors, joined_url, submodule_urls
from xpubuild.host.tree import SUBMODULE, Listing, list_commit, moved_to
from xpubuild.spec.places import is_url

PARALLEL_FETCHES = 8


class GitRepository(NamedTuple):
    path: str  # "" for the top one
    url: str
    commit: str


def fetch_recursively(
    mirrors: Mirrors, top: GitRepository, commits: Mapping[str, str] | None = None
) -> tuple[Listing, list[GitRepository]]:
    """`commits` names the submodules, by path, that are wanted at another commit than their parent records."""
    from concurrent.futures import ThreadPoolExecutor

    walk = _Walk(mirrors, top, commits or {})
    listing: Listing = {}
    repositories = []
    level = [top]
    with ThreadPoolExecutor(PARALLEL_FETCHES) as pool:
        while level:
            repositories += level
            results = list(pool.map(walk.fetch, level))
            level = []
            for files, submodules in results:
                listing |= files
                level += submodules
    return listing, repositories


class _Walk:
    def __init__(self, mirrors: Mirrors, top: GitRepository, commits: Mapping[str, str]) -> None:
        self.mirrors, self.top, self.commits = mirrors, top, commits

    def fetch(self, repository: GitRepository) -> tuple[Listing, list[GitRepository]]:
        """Its own files, and its submodules."""
        mirror = self.mirrors.fetch(repository.url, repository.commit, self._local_clone(repository))
        entries = list_commit(mirror, repository.commit)
        links = {name: entry.blob for name, entry in entries.items() if entry.mode == SUBMODULE}
        files = {name: entry for name, entry in entries.items() if name not in links}
        return moved_to(repository.path, files), self._submodules(repository, mirror, links)

    def _local_clone(self, repository: GitRepository) -> str:
        """The submodules of a local clone spare us the network."""
        folder = Path(self.top.url, repository.path)
        if is_url(self.top.url) or not (folder / ".git").exists():
            return ""
        return str(folder)

    def _submodules(self, parent: GitRepository, mirror: Path, links: dict[str, str]) -> list[GitRepository]:
        if not links:
            return []
        urls = submodule_urls("--git-dir", mirror, "config", "--blob", f"{parent.commit}:.gitmodules")
        base_url = self._base_url(parent)
        submodules = []
        for name, commit in links.items():
            # As in git, a link that .gitmodules does not name stays empty.
            if name not in urls:
                continue
            if urls[name].startswith("-"):
                raise XpubuildError(f"The submodule {name} has the address {urls[name]}.", "Do not trust it.")
            path = posixpath.join(parent.path, name)
            submodules.append(GitRepository(path, joined_url(base_url, urls[name]), self.commits.get(path, commit)))
        return submodules

    def _base_url(self, parent: GitRepository) -> str:
        """Where relative addresses start: for a local clone, at the place that it was cloned from."""
        if parent.path or is_url(parent.url):
            return parent.url
        return origin_of(Path(parent.url)) or parent.url
