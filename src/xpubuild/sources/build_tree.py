"""Decides what of an earlier build tree can be kept, where upstream's own tracking would keep too much."""

import json
from collections.abc import Iterable
from pathlib import Path

from xpubuild.buildenv.build import Build
from xpubuild.engine.planner import changes_between
from xpubuild.engine.stage import Attempt
from xpubuild.errors import XpubuildError
from xpubuild.files import remove, short_digest, write_atomically
from xpubuild.host.tree import Listing
from xpubuild.sources.kernels import remove_kernels, remove_kernels_that_read
from xpubuild.sources.listing import load_listing
from xpubuild.sources.ops_codegen import forget_generated_code
from xpubuild.sources.strangers import clear_by_products, installed_files
from xpubuild.sources.tree_owner import other_owner
from xpubuild.sources.workdir_tree import restore_generated
from xpubuild.spec.places import Layout

TREE_STAMP = "xpubuild-tree.json"
_LAUNCHER_STAMP = "xpubuild-launcher.json"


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
    if layout.checkout is None:
        restore_generated(layout, load_listing(layout, "patch"))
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
    if build.layout.ops_checkout:
        # ccache resolves the link to the ops in dependency files, which would go on naming the earlier checkout.
        basis["the ops' location"] = str(build.layout.ops_checkout.resolve())
    basis["the project"] = f"{build.release.package} with {build.spec.route}"
    return basis


def _nested_digest(build: Build) -> str:
    release, listing = build.release, load_listing(build.layout, "patch")
    prefixes = (f"{release.nested_source}/", release.nested_recipe or "/")
    sources = _digest(listing, (name for name in listing if name.startswith(prefixes)))
    # CMake reads these only when it first configures a project.
    flags = [build.options.variables.get(name) for name in ("CFLAGS", "CXXFLAGS")]
    return short_digest(sources, flags) if any(flags) else sources


def prepare_for_compile(build: Build) -> None:
    """The launcher changes what a kernel's command makes, which ninja cannot see."""
    stamp = build.layout.build / _LAUNCHER_STAMP
    habits = short_digest(build.results.env().programs["ocloc"].identity, build.spec.strips_aot, build.spec.is_lean)
    if _read(stamp).get("habits") != habits:
        remove_kernels(build)
        write_atomically(stamp, json.dumps({"habits": habits}))


def forget_untracked_results(build: Build, changed: list[str], doubtful: list[str]) -> None:
    """A new time on these files is not enough where upstream does not track what depends on them."""
    release = build.release
    remove_kernels_that_read(build, changed + doubtful)
    forget_generated_code(build.layout, release.ops_codegen, changed + doubtful)
    # For a file that has changed, `prepare_for_configure` does more than this.
    if release.nested_build and any(name.startswith(f"{release.nested_source}/") for name in doubtful):
        for stamp in list(build.layout.build.glob(f"{release.nested_build}/src/*-stamp/*-build")):
            remove(stamp)


def _digest(listing: Listing, names: Iterable[str]) -> str:
    return short_digest(sorted((name, listing[name].blob) for name in names))
