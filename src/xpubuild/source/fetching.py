"""Lists a git source with all its submodules, fetching each into the cache at its pinned commit."""

import posixpath
from pathlib import Path

from xpubuild.config.places import is_url
from xpubuild.errors import XpubuildError
from xpubuild.vcs.checkout import origin_of
from xpubuild.vcs.git import joined_url, submodule_urls
from xpubuild.vcs.mirrors import Mirrors
from xpubuild.vcs.tree import SUBMODULE, Listing, list_commit, moved_to
from xpubuild.workdir.pins import Pin
from xpubuild.workdir.results import GitRepository

PARALLEL_FETCHES = 8


def fetch_recursively(
    mirrors: Mirrors, top: GitRepository, pin: Pin | None = None
) -> tuple[Listing, list[GitRepository]]:
    """`pin` has what a checkout changed: the repositories that it moved to another commit, added or removed."""
    from concurrent.futures import ThreadPoolExecutor

    walk = _Walk(mirrors, top, pin or Pin(identity=top.commit))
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
            level = level or walk.added_repositories({repository.path for repository in repositories})
    return listing, repositories


class _Walk:
    def __init__(self, mirrors: Mirrors, top: GitRepository, pin: Pin) -> None:
        self.mirrors, self.top = mirrors, top
        self.commits, self.edits = pin.commits, pin.edits

    def fetch(self, repository: GitRepository) -> tuple[Listing, list[GitRepository]]:
        """Its own files, and its submodules."""
        mirror = self.mirrors.fetch(repository.url, repository.commit, self._local_clone(repository))
        entries = list_commit(mirror, repository.commit)
        links = {name: entry.blob for name, entry in entries.items() if entry.mode == SUBMODULE}
        files = {name: entry for name, entry in entries.items() if name not in links}
        return moved_to(repository.path, files), self._submodules(repository, mirror, links)

    def added_repositories(self, fetched: set[str]) -> list[GitRepository]:
        """The outermost of those that the checkout has and no commit records. Only its own directory can supply one."""
        added = sorted(self.commits.keys() - fetched)
        if not added:
            return []
        repository = GitRepository(added[0], str(Path(self.top.url, added[0])), self.commits[added[0]])
        if not self._local_clone(repository):
            raise XpubuildError(
                f"The source had a repository of its own at {repository.path}, which {self.top.url} lacks.",
                "Commit it as a submodule, and build that commit.",
            )
        return [repository]

    def _local_clone(self, repository: GitRepository) -> str:
        """The submodules of a local clone spare us the network."""
        directory = Path(self.top.url, repository.path)
        if is_url(self.top.url) or not (directory / ".git").exists():
            return ""
        return str(directory)

    def _submodules(self, parent: GitRepository, mirror: Path, links: dict[str, str]) -> list[GitRepository]:
        if not links:
            return []
        urls = submodule_urls("--git-dir", mirror, "config", "--blob", f"{parent.commit}:.gitmodules")
        base_url = self._base_url(parent)
        submodules = []
        for name, commit in links.items():
            path = posixpath.join(parent.path, name)
            # As in git, a link that .gitmodules does not name stays empty. An edit has deleted or replaced one.
            if name not in urls or path in self.edits:
                continue
            if urls[name].startswith("-"):
                raise XpubuildError(f"The submodule {name} has the address {urls[name]}.", "Do not trust it.")
            submodules.append(GitRepository(path, joined_url(base_url, urls[name]), self.commits.get(path, commit)))
        return submodules

    def _base_url(self, parent: GitRepository) -> str:
        """Where relative addresses start: for a local clone, at the place that it was cloned from."""
        if parent.path or is_url(parent.url):
            return parent.url
        return origin_of(Path(parent.url)) or parent.url
