"""Tells by a file's name which parts of a build may read it. A file of no known kind may be read by all."""

from collections.abc import Iterable

from xpubuild.files import short_digest
from xpubuild.host.tree import LINK, Listing
from xpubuild.spec.model import Release
from xpubuild.spec.places import OPS_FOLDER, OPS_PIN

HEADER_SUFFIXES = (".h", ".hpp", ".hh", ".inc", ".inl")
_COMPILED_SUFFIXES = (*HEADER_SUFFIXES, ".c", ".cc", ".cpp", ".cu", ".cuh")
# Test programs that CMake compiles, and the templates of PyTorch's code generators.
_GENERATORS_FOLDERS = ("cmake/", "tools/", "torchgen/", f"{OPS_FOLDER}/cmake/", f"{OPS_FOLDER}/yaml/")


def is_prose(name: str) -> bool:
    return name.endswith((".md", ".rst"))


def may_be_built(release: Release, name: str) -> bool:
    """Prose, tests and the package's own Python files are used as they stand."""
    plain_python = (f"{release.package}/", "test/", f"{OPS_FOLDER}/test/")
    return not (is_prose(name) or (name.endswith((".py", ".pyi")) and name.startswith(plain_python)))


def may_be_read_by_cmake(release: Release, name: str) -> bool:
    """Of the other files that are built, CMake needs only the names. The nested project is all configure's concern."""
    if not may_be_built(release, name):
        return False
    is_for_generators = name.startswith(_GENERATORS_FOLDERS) or "/templates/" in name
    return is_for_generators or name.startswith(f"{release.nested_source}/") or not name.endswith(_COMPILED_SUFFIXES)


def digest_of(listing: Listing, names: Iterable[str]) -> str:
    return short_digest("\0".join(name + listing[name].version for name in sorted(names)))


def digest_for_compilers(release: Release, listing: Listing, without: str = "/") -> str:
    """`without` is a folder to leave out."""
    built = (name for name in listing if may_be_built(release, name) and not name.startswith(without))
    return digest_of(listing, built)


def digest_for_cmake(release: Release, listing: Listing, also_read: Iterable[str]) -> str:
    # The pin only names the ops, whose files are in the listing themselves.
    names = sorted(name for name in listing if may_be_built(release, name) and name != OPS_PIN)
    read = {name for name in names if listing[name].mode == LINK or may_be_read_by_cmake(release, name)}
    return short_digest("\0".join(names), digest_of(listing, read.union(listing.keys() & also_read)))
