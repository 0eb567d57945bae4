"""Decides what of an earlier build tree can be kept, where upstream's own tracking would keep too much."""

import json
import posixpath
import re
from collections.abc import Callable
from pathlib import Path

from xpubuild.buildenv.build import Build
from xpubuild.engine.planner import changes_between
from xpubuild.engine.stage import Attempt
from xpubuild.errors import XpubuildError
from xpubuild.files import remove, short_digest, write_atomically
from xpubuild.host.tree import Listing
from xpubuild.sources.listing import load_listing, source_tree
from xpubuild.spec.places import Layout

TREE_STAMP = "xpubuild-tree.json"
_SOURCES_STAMP = "xpubuild-sources.json"
_HEADER = (".h", ".hpp", ".hh", ".inc", ".inl")


def _read(stamp: Path) -> dict[str, str]:
    try:
        return dict(json.loads(stamp.read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}


def wipe(layout: Layout) -> None:
    """The build tree, and what builds installed into the source."""
    if layout.checkout is None:
        remove(layout.build)
        source_tree(layout).remove_strangers()
    elif (layout.build / TREE_STAMP).exists():
        remove_installed(layout)
        remove(layout.build)


def remove_installed(layout: Layout) -> None:
    """CMake never uninstalls, so a file that the source no longer has would stay in the wheel."""
    manifest = layout.build / "install_manifest.txt"
    try:
        lines, own = manifest.read_text(errors="replace").splitlines(), load_listing(layout, "source")
    except (FileNotFoundError, XpubuildError):
        return
    for path in map(Path, lines):
        inside = path.parent.resolve().is_relative_to(layout.source.resolve()) and path.is_relative_to(layout.source)
        if inside and path.relative_to(layout.source).as_posix() not in own and not path.is_dir():
            remove(path)


def prepare_for_configure(build: Build, attempt: Attempt) -> None:
    layout, release = build.layout, build.release
    programs, listing = build.environment.tools.programs, load_listing(layout, "patch")
    basis = {
        **{
            f"the {name} compiler": f"{programs[name].version} {programs[name].identity} {programs[name].path}"
            for name in ("sycl", "host")
            if name in programs
        },
        "Python": f"{build.checkpoints.result('python').get('version')} {build.python.path}",
        "the source's location": str(layout.source),
        "the project": f"{release.package} with {build.spec.route}",
    }
    before = _read(layout.build / TREE_STAMP)
    nested = _digest(listing, lambda name: name.startswith((f"{release.nested_source}/", release.nested_recipe or "/")))
    old_nested = before.pop("nested", "")
    if layout.build.exists() and (changes := changes_between(before, basis)):
        names = [change.partition(" changed")[0] for change in changes]
        attempt.note(f"Starting the build tree afresh: {' and '.join(names) if before else 'its record'} changed.")
        wipe(layout)
    elif nested != old_nested and release.nested_build:
        remove(layout.build / release.nested_build)
    remove_installed(layout)
    remove(layout.build / "CMakeCache.txt")
    write_atomically(layout.build / TREE_STAMP, json.dumps({**basis, "nested": nested}))


def prepare_for_compile(build: Build, attempt: Attempt) -> bool:
    """True if the compiler cache must not be believed in this compile."""
    layout, release = build.layout, build.release
    listing, stamp = load_listing(layout, "patch"), layout.build / _SOURCES_STAMP
    # The package's own Python files, tests and prose reach no kernel.
    inert = re.compile(rf"({release.package}|test)/.*\.pyi?$|.*\.(md|rst)$")
    ocloc = build.environment.tools.programs["ocloc"].identity
    now = {
        "kernels": short_digest(_digest(listing, lambda name: not inert.match(name)), ocloc, bool(build.spec.targets)),
        "headers": "\n".join(sorted(name for name in listing if name.endswith(_HEADER))),
    }
    before = _read(stamp)
    distrust = bool(before.get("distrust"))
    if before.get("kernels") != now["kernels"]:
        old_headers = set(before.get("headers", now["headers"]).splitlines())
        old_names = set(map(posixpath.basename, old_headers))
        shadowing = {posixpath.basename(name) for name in set(now["headers"].splitlines()) - old_headers} & old_names
        if shadowing and _remove_users_of(build, shadowing):
            attempt.note(
                f"A new {', '.join(sorted(shadowing)[:3])} may hide an older header; its users are compiled afresh."
            )
            distrust = True
        # torch-xpu-ops loses header dependencies, so ninja cannot be trusted with kernels. The cache can.
        for path in [path for pattern in release.kernel_objects for path in layout.build.glob(pattern)]:
            remove(path)
        write_atomically(stamp, json.dumps({**now, "distrust": "yes" if distrust else ""}))
    return distrust


def compile_finished(layout: Layout) -> None:
    stamp = layout.build / _SOURCES_STAMP
    write_atomically(stamp, json.dumps({**_read(stamp), "distrust": ""}))


def _remove_users_of(build: Build, header_names: set[str]) -> bool:
    """Neither ninja nor ccache notices a new header that comes earlier on the include path than a known one."""
    folder = build.layout.build
    mention = re.compile(rf"[/\\](?:{'|'.join(map(re.escape, header_names))})(?![\w.])")
    recorded = build.machine.capture(["ninja", "-t", "deps"], build.environment.captured("build"), folder).text
    objects = [block.partition(": #deps")[0] for block in re.split(r"\r?\n\r?\n", recorded) if mention.search(block)]
    for name in objects:
        remove(folder / name)
    return bool(objects) or any(
        mention.search(file.read_text(errors="replace")) for file in folder.glob("caffe2/**/*.depend")
    )


def _digest(listing: Listing, wanted: Callable[[str], object]) -> str:
    return short_digest(sorted((name, entry.blob) for name, entry in listing.items() if wanted(name)))
