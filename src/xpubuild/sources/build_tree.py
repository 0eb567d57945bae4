"""Decides what of an earlier build tree can be kept, where upstream's own tracking would keep too much."""

import json
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path

from xpubuild.buildenv.build import Build
from xpubuild.buildenv.runner import Runner
from xpubuild.engine.planner import changes_between
from xpubuild.engine.stage import Attempt
from xpubuild.errors import XpubuildError
from xpubuild.files import remove, short_digest, write_atomically
from xpubuild.host.tree import Listing
from xpubuild.sources.hidden_headers import NewHeaders, files_read_by_object, namesakes
from xpubuild.sources.listing import load_listing
from xpubuild.sources.strangers import clear_by_products, installed_files
from xpubuild.sources.tree_owner import other_owner
from xpubuild.spec.places import Layout

TREE_STAMP = "xpubuild-tree.json"
_SOURCES_STAMP = "xpubuild-sources.json"
_HEADER_SUFFIXES = (".h", ".hpp", ".hh", ".inc", ".inl")


def _read(stamp: Path) -> dict[str, str]:
    try:
        return dict(json.loads(stamp.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def wipe(layout: Layout) -> None:
    """The build tree, and what builds installed into the source."""
    if layout.checkout is None:
        clear_by_products(layout)
        remove(layout.build)
    elif (layout.build / TREE_STAMP).exists():
        remove_installed(layout)
        remove(layout.build)


def remove_installed(layout: Layout) -> None:
    """CMake never uninstalls, so a file that the source no longer has would stay in the wheel."""
    try:
        source_files = load_listing(layout, "source")
    except XpubuildError:
        return
    for name in installed_files(layout) - source_files.keys():
        path = layout.source / name
        is_behind_a_link = not path.parent.resolve().is_relative_to(layout.source.resolve())
        if not (is_behind_a_link or path.is_dir()):
            remove(path)


def prepare_for_configure(build: Build, attempt: Attempt) -> None:
    layout = build.layout
    basis, nested = _basis(build), _nested_digest(build)
    old_basis = _read(layout.build / TREE_STAMP)
    old_nested = old_basis.pop("nested", "")
    changes = changes_between(old_basis, basis)
    if layout.build.exists() and changes:
        what = " and ".join(change.name for change in changes)
        if not old_basis:
            what = "its record"
        attempt.note(f"Starting the build tree afresh: {what} changed.")
        wipe(layout)
    elif owner := other_owner(layout):
        attempt.note(f"Starting the build tree afresh: it holds the build of {owner}.")
        wipe(layout)
    elif nested != old_nested and build.release.nested_build:
        # Upstream does not rebuild the nested project when its source changes.
        remove(layout.build / build.release.nested_build)
    remove_installed(layout)
    remove(layout.build / "CMakeCache.txt")
    write_atomically(layout.build / TREE_STAMP, json.dumps({**basis, "nested": nested}))


def _basis(build: Build) -> dict[str, str]:
    """What a build tree cannot outlive."""
    basis = {}
    programs = build.results.env().programs
    for name in ("sycl", "host"):
        if name in programs:
            program = programs[name]
            basis[f"the {name} compiler"] = f"{program.version} {program.identity} {program.path}"
    basis["Python"] = f"{build.results.python().version} {build.python.path}"
    basis["the source's location"] = str(build.layout.source)
    basis["the project"] = f"{build.release.package} with {build.spec.route}"
    return basis


def _nested_digest(build: Build) -> str:
    release, listing = build.release, load_listing(build.layout, "patch")
    prefixes = (f"{release.nested_source}/", release.nested_recipe or "/")
    sources = _digest(listing, (name for name in listing if name.startswith(prefixes)))
    # CMake reads these only when it first configures a project.
    flags = [build.options.variables.get(name) for name in ("CFLAGS", "CXXFLAGS")]
    return short_digest(sources, flags) if any(flags) else sources


def prepare_for_compile(runner: Runner, attempt: Attempt) -> bool:
    """True if the compiler cache must not be believed in this compile."""
    build = runner.build
    listing, stamp = load_listing(build.layout, "patch"), build.layout.build / _SOURCES_STAMP
    before = _read(stamp)
    distrust = bool(before.get("distrust"))
    kernels = _kernels_digest(build, listing)
    if before.get("kernels") == kernels:
        return distrust

    headers = sorted(name for name in listing if name.endswith(_HEADER_SUFFIXES))
    hiding = namesakes(before.get("headers", "").splitlines(), headers)
    if hiding and _remove_users_of(runner, hiding):
        attempt.note(f"A new {', '.join(hiding[:3])} may hide an older header; its users are compiled afresh.")
        distrust = True
    # torch-xpu-ops loses header dependencies, so ninja cannot be trusted with kernels. The cache can.
    _remove_all(build.layout.build, build.release.kernel_objects)
    record = {"kernels": kernels, "headers": "\n".join(headers), "distrust": "yes" if distrust else ""}
    write_atomically(stamp, json.dumps(record))
    return distrust


def forget_untracked_results(build: Build, doubtful: list[str]) -> None:
    """A new time on these files is not enough where upstream does not track what depends on them."""
    release = build.release
    if any(_may_reach_a_kernel(build, name) for name in doubtful):
        _remove_all(build.layout.build, release.kernel_objects)
    if release.nested_build and any(name.startswith(f"{release.nested_source}/") for name in doubtful):
        _remove_all(build.layout.build, [f"{release.nested_build}/src/*-stamp/*-build"])


def _remove_all(folder: Path, patterns: Iterable[str]) -> None:
    for pattern in patterns:
        for path in list(folder.glob(pattern)):
            remove(path)


def compile_finished(layout: Layout) -> None:
    stamp = layout.build / _SOURCES_STAMP
    write_atomically(stamp, json.dumps({**_read(stamp), "distrust": ""}))


def _may_reach_a_kernel(build: Build, name: str) -> bool:
    """The package's own Python files, tests and prose do not."""
    is_python = name.endswith((".py", ".pyi")) and name.startswith((f"{build.release.package}/", "test/"))
    return not (is_python or name.endswith((".md", ".rst")))


def _kernels_digest(build: Build, listing: Listing) -> str:
    sources = _digest(listing, (name for name in listing if _may_reach_a_kernel(build, name)))
    return short_digest(sources, build.results.env().programs["ocloc"].identity, bool(build.spec.targets))


def _remove_users_of(runner: Runner, new_headers: list[str]) -> bool:
    """True if a compile may now find one of them in the place of an older header."""
    folder, machine = runner.build.layout.build, runner.build.machine

    def read(name: str) -> str:
        path = machine.path(folder / name)
        # ninja compiles the users of a missing file again by itself.
        if not path.is_file():
            return ""
        return path.read_text(errors="replace")

    headers = NewHeaders(new_headers, read)
    recorded = machine.capture(["ninja", "-t", "deps"], runner.environment("build"), folder).text
    objects = [name for name, files in files_read_by_object(recorded).items() if headers.may_change(files)]
    for name in objects:
        remove(folder / name)
    return bool(objects) or _reach_a_kernel(folder, new_headers)


def _reach_a_kernel(folder: Path, new_headers: list[str]) -> bool:
    names = "|".join(re.escape(posixpath.basename(path)) for path in new_headers)
    mention = re.compile(rf"[/\\](?:{names})(?![\w.])")
    return any(mention.search(file.read_text(errors="replace")) for file in folder.glob("caffe2/**/*.depend"))


def _digest(listing: Listing, names: Iterable[str]) -> str:
    return short_digest(sorted((name, listing[name].blob) for name in names))
