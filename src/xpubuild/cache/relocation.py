"""Gives a directory that lies elsewhere on each machine, such as the toolchain, one path that holds on all of them.

ccache knows a header by its path. So the build tree has a link to each such directory, and ccache is shown the relative
path through that link. It then reads and compares this machine's own headers, wherever the result was compiled.
"""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable, Mapping

# In the build tree.
LINKS = "xpubuild-links"

_real_path = functools.lru_cache(maxsize=None)(os.path.realpath)


class Relocation:
    def __init__(self, links: Mapping[str, str]) -> None:
        """`links` has the directory that each is to lead to, inner directories first. One that does not is ignored."""
        self._start = os.getcwd()
        self._link_to: dict[str, str] = {}
        self._way_to = {link: os.path.relpath(link) for link in links}
        for link, directory in links.items():
            if _real_path(link) == _real_path(directory):
                for spelling in (link, directory, _real_path(directory)):
                    self._link_to.setdefault(spelling, link)

    def portable(self, path: str) -> str:
        """From the current directory. A path that is in none of the directories stays as it is."""
        whole = tidy(os.path.join(self._start, path))
        for directory, link in self._link_to.items():
            if whole.startswith(f"{directory}/"):
                return self._way_to[link] + whole[len(directory) :]
        return path

    def through_links(self, text: str) -> str:
        if not self._link_to:
            return text
        any_directory = "|".join(map(re.escape, self._link_to))
        return re.sub(rf"({any_directory})(?![\w.-])", lambda found: self._link_to[found[1]], text)


def whole_paths_from(start: str) -> Callable[[str], str]:
    """Gives a function that turns a portable path into the file's own on this machine."""
    followed: Callable[[str], str] = functools.lru_cache(maxsize=None)(os.path.realpath)

    def whole_path(path: str) -> str:
        whole = os.path.normpath(os.path.join(start, path))
        build_tree, links, rest = whole.partition(f"/{LINKS}/")
        if not links:
            return whole
        name, slash, below = rest.partition("/")
        return followed(build_tree + links + name) + slash + below

    return whole_path


def tidy(path: str) -> str:
    # Dropping "x/.." from the text is right only where x is no link, so the file system is asked.
    # A later link stays in the path: the one to the ops may lead to another checkout next time.
    way_up, parent, rest = path.rpartition("/../")
    if parent:
        return os.path.join(_real_path(way_up + parent), rest)
    return path
