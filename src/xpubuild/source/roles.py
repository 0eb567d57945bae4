"""Tells by a file's name which parts of a build may read it. A file of no known kind may be read by all."""

from collections.abc import Collection, Iterable, Mapping

from xpubuild.config.places import OPS_DIRECTORY, OPS_PIN
from xpubuild.config.schema import Release
from xpubuild.files import short_digest
from xpubuild.vcs.tree import LINK, Listing

_COMPILED_SUFFIXES = (".h", ".hpp", ".hh", ".inc", ".inl", ".c", ".cc", ".cpp", ".cu", ".cuh")
# Test programs that CMake compiles, and the templates of PyTorch's code generators.
_GENERATORS_DIRECTORIES = ("cmake/", "tools/", "torchgen/", f"{OPS_DIRECTORY}/cmake/", f"{OPS_DIRECTORY}/yaml/")


def is_prose(name: str) -> bool:
    return name.endswith((".md", ".rst"))


def may_be_built(release: Release, name: str) -> bool:
    """Prose, tests and the package's own Python files are used as they stand."""
    plain_python = (f"{release.package}/", "test/", f"{OPS_DIRECTORY}/test/")
    return not (is_prose(name) or (name.endswith((".py", ".pyi")) and name.startswith(plain_python)))


def may_be_read_by_cmake(release: Release, name: str) -> bool:
    """Of the other files that are built, CMake needs only the names. The nested project is all configure's concern."""
    if not may_be_built(release, name):
        return False
    is_for_generators = name.startswith(_GENERATORS_DIRECTORIES) or "/templates/" in name
    return is_for_generators or name.startswith(f"{release.nested_source}/") or not name.endswith(_COMPILED_SUFFIXES)


def digest_of(listing: Listing, names: Iterable[str]) -> str:
    return short_digest("\0".join(name + listing[name].version for name in sorted(names)))


def digests_of_parts(
    release: Release, listing: Listing, commits: Mapping[str, str], rewritten: Collection[str]
) -> dict[str, str]:
    """The parts of a source that the later stages read. `commits` are those that CMake sees, by repository."""
    built = sorted(name for name in listing if may_be_built(release, name))
    # The pin only names the ops, whose files are in the listing themselves.
    globbed = [name for name in built if name != OPS_PIN]
    read = {name for name in globbed if listing[name].mode == LINK or may_be_read_by_cmake(release, name)}
    read.update(rewritten)
    return {
        "build_files": short_digest("\0".join(globbed), digest_of(listing, read), sorted(commits.items())),
        "compiled": digest_of(listing, built),
        "compiled_outside_ops": digest_of(
            listing, (name for name in built if not name.startswith(f"{OPS_DIRECTORY}/"))
        ),
        "code": digest_of(listing, (name for name in listing if not is_prose(name))),
    }
