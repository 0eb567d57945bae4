"""A lock file may come from a stranger: refuses what poses as a name, and lists what would run as code."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from xpubuild.errors import UsageError
from xpubuild.files import DATA, printable, short_digest
from xpubuild.formats.lock import Lock, LockedSource
from xpubuild.host.git import try_git
from xpubuild.sources.patches import read_patch
from xpubuild.spec import recipes
from xpubuild.spec.source import is_commit

_PLAIN = re.compile(r"[A-Za-z0-9_][\w.+!=-]*")
_KEYWORDS = ("sample", "distro")
_MOST_LINES = 200
# What the recipes' own requirements bring along.
_DEPENDENCIES = (
    *("certifi", "charset-normalizer", "exceptiongroup", "idna", "markupsafe", "mpmath", "patchelf"),
    *("pathspec", "pip", "scikit-build-core", "tomli", "urllib3"),
)


def location_of(source: LockedSource) -> str:
    """A local checkout of the lock's author may not be here, but the place that it was cloned from may."""
    location = source.location
    if source.remote and not _has_commit(location, source.pin.identity):
        location = source.remote
    # The author's credentials were left out.
    return location.replace("://***@", "://")


def _has_commit(folder: str, commit: str) -> bool:
    return os.path.isdir(folder) and not try_git("-C", folder, "cat-file", "-e", "--", commit).code


def refuse_false_names(lock: Lock, path: Path) -> None:
    """Names, versions and commits go into command lines, where anything else could pass for an option."""
    conda_packages = lock.toolchain.packages if lock.toolchain and lock.toolchain.method == "conda" else {}
    packages = lock.python_packages | conda_packages
    words = [lock.version, *packages, *(package.version for package in packages.values())]
    words += [str(lock.options.get("distro", "")), str(lock.options.get("torch", ""))]
    commits = [commit for source in (lock.source, lock.ops) if source for commit in source.pin.commits.values()]
    commits += [repository.commit for repository in lock.repositories]
    commits += filter(None, (companion.get("commit") for companion in lock.companions.values()))
    wrong = [word for word in words if not _PLAIN.fullmatch(word) or recipes.is_recipe_file(word)]
    if wrong := wrong + [commit for commit in commits if not is_commit(commit)]:
        raise UsageError(f"{path} holds {wrong[0]!r} where a name, version or commit belongs.", "Do not trust it.")


def strange_parts(lock: Lock, ops: LockedSource | None) -> Iterator[str]:
    """All that is not the recipes' own."""
    release = recipes.release(recipes.release_name(str(lock.options["torch"])))
    for label, source, usual in (("source", lock.source, release.url), ("torch-xpu-ops", ops, release.ops_url)):
        if source is None:
            continue
        pin = source.pin
        as_pinned_by_source = label != "source" and not lock.ops and source.location == usual
        # On GitHub, a commit of any fork can be fetched through upstream's address.
        other_commit = pin.commits and pin.identity != release.commit and not as_pinned_by_source
        if (location := location_of(source)) not in (*_KEYWORDS, usual) or other_commit:
            yield f"{label}: {location} at {pin.identity}"
        yield from (f"{label}: submodule {path} at {commit}" for path, commit in pin.commits.items() if path)
        for name, edit in pin.edits.items():
            yield f"{label}: {'an edit to' if edit.mode else 'the removal of'} {name}" + _excerpt(edit.content)

    shipped = {read_patch(path).content for path in (DATA / "patches").glob("*/*.patch")}
    yield from (f"patch {item.name}" + _excerpt(item.content) for item in lock.patches if item.content not in shipped)
    variables = lock.options.get("set", [])
    yield from (printable(f"variable {item}") for item in (variables if isinstance(variables, list) else [variables]))
    requirements = (*release.build_tools, *release.requirements, *release.mkl, *_DEPENDENCIES)
    usual_packages = {re.split(r"[^\w-]", name)[0] for name in requirements}
    if others := sorted({name.replace("_", "-") for name in lock.python_packages} - usual_packages):
        yield f"Python packages: {', '.join(others)}"


def _excerpt(content: bytes) -> str:
    lines = printable(content.decode(errors="replace")).splitlines()
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"... and {len(lines) - _MOST_LINES} more lines (digest {short_digest(content)})"]
    return "".join(f"\n    {line}" for line in lines)
