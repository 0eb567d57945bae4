"""Lists a git source with all its submodules, fetching each into the cache at its pinned commit."""

from pathlib import Path
from typing import NamedTuple

from xpubuild.errors import XpubuildError
from xpubuild.formats.pins import Pin
from xpubuild.host.git import Mirrors, joined_url, submodule_urls
from xpubuild.host.tree import SUBMODULE, Listing, list_commit

PARALLEL_FETCHES = 8


class Repository(NamedTuple):
    path: str  # "" for the top one
    url: str
    commit: str


def fetch_recursively(
    mirrors: Mirrors, top: Repository, pin: Pin | None = None, checkout: Path | None = None, base_url: str = ""
) -> tuple[Listing, list[Repository]]:
    """`checkout` is a local clone, whose submodules spare us the network. Relative URLs start at `base_url`."""
    from concurrent.futures import ThreadPoolExecutor

    def fetch(repository: Repository) -> tuple[Listing, list[Repository]]:
        local = checkout / repository.path if checkout else None
        also_at = str(local) if local and (local / ".git").exists() else ""
        mirror = mirrors.fetch(repository.url, repository.commit, also_at)
        entries = list_commit(mirror, repository.commit)
        prefix = f"{repository.path}/" if repository.path else ""
        links = {name: entry.blob for name, entry in entries.items() if entry.mode == SUBMODULE}
        urls = (
            submodule_urls("--git-dir", mirror, "config", "--blob", f"{repository.commit}:.gitmodules") if links else {}
        )
        parent_url = repository.url if repository.path else base_url or repository.url
        children = []
        for name, commit in links.items():
            # As in git, a link that .gitmodules does not name stays empty.
            if name in urls:
                if urls[name].startswith("-"):
                    raise XpubuildError(f"The submodule {name} has the address {urls[name]}.", "Do not trust it.")
                commit = pin.commits.get(prefix + name, commit) if pin else commit
                children.append(Repository(prefix + name, joined_url(parent_url, urls[name]), commit))
        return {prefix + name: entry for name, entry in entries.items() if name not in links}, children

    listing: Listing = {}
    repositories, level = [], [top]
    with ThreadPoolExecutor(PARALLEL_FETCHES) as pool:
        while level:
            repositories += level
            results = list(pool.map(fetch, level))
            level = [child for _, children in results for child in children]
            for entries, _ in results:
                listing |= entries
    return listing, repositories
