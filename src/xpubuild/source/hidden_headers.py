"""Finds the objects for which a new header may come before the one that they were compiled with.

Neither ninja nor ccache notices such a header. Sharing a file name is not enough to suspect one, since PyTorch has
dozens of `utils.h`: some `#include` must also spell a path that the new header's ends with.
"""

import functools
import posixpath
import re
from collections.abc import Callable, Iterable, Sequence


def namesakes(old_paths: Iterable[str], new_paths: Iterable[str]) -> list[str]:
    """The new headers whose file name an older header has too."""
    old = set(old_paths)
    old_names = {posixpath.basename(path) for path in old}
    return sorted(path for path in set(new_paths) - old if posixpath.basename(path) in old_names)


def files_read_by_object(ninja_deps: str) -> dict[str, list[str]]:
    """From the output of `ninja -t deps`."""
    files = {}
    for block in re.split(r"\r?\n\r?\n", ninja_deps.strip()):
        heading, *lines = block.splitlines() or [""]
        files[heading.partition(": #deps")[0]] = [line.strip().replace("\\", "/") for line in lines]
    return files


class NewHeaders:
    def __init__(self, paths: Sequence[str], read: Callable[[str], str]) -> None:
        """`read` gives the text of a file that ninja names."""
        self._paths = [f"/{path}" for path in paths]
        self._names = {posixpath.basename(path) for path in paths}
        names = "|".join(map(re.escape, self._names))
        self._spelling = re.compile(rf'["<]((?:[^"<>\s]*[/\\])?(?:{names}))[">]')
        self._spellings_in = functools.cache(lambda file: self._spelling.findall(read(file)))

    def may_change(self, files_read: Sequence[str]) -> bool:
        names_used = self._names & set(map(posixpath.basename, files_read))
        if not names_used:
            return False
        spellings: set[str] = set()
        for file in files_read:
            spellings.update(spelling.replace("\\", "/") for spelling in self._spellings_in(file))
        # A name that no file spells came from a macro or from the command line, and could be found anywhere.
        if not names_used.issubset(map(posixpath.basename, spellings)):
            return True
        return any(map(self._could_be_found_by, spellings))

    def _could_be_found_by(self, spelling: str) -> bool:
        ending = "/" + re.sub(r"^(\.\./|/)+", "", posixpath.normpath(spelling))
        # The spelling is the longer one if it starts above the source tree.
        return any(path.endswith(ending) or ending.endswith(path) for path in self._paths)
