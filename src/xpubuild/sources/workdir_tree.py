"""The workdir's copy of the source, and the files in it that the build itself rewrites."""

import os
from collections.abc import Collection, Iterable, Mapping

import msgspec

from xpubuild.engine.stage import Attempt
from xpubuild.files import write_atomically
from xpubuild.host.git import Mirrors, point_at
from xpubuild.host.tree import Listing, Tree, files_in
from xpubuild.sources.displacing import repositories_with_own_commits, save_files, save_repository
from xpubuild.spec.places import OPS_FOLDER, Layout
from xpubuild.wording import some_of

# PyTorch's own packaging rewrites this file, and leaves it so when it is killed.
REWRITTEN_BY_PACKING = "LICENSE"
DELETED = ""


class _Generated(msgspec.Struct, frozen=True):
    version: str
    changed_ns: int


def source_tree(layout: Layout) -> Tree:
    return Tree(layout.source, layout.state / "tree.json")


def write_tree(layout: Layout, attempt: Attempt, listing: Listing, keep: Collection[str] = ()) -> None:
    """Brings the tree to `listing`, but for the files in `keep`. What the user changed there is saved first.

    Files that the build rewrote stay as they are, until `restore_generated`.
    """
    tree, edits = source_tree(layout), users_edits(layout)
    generated = (generated_names(layout) & listing.keys() & tree.written_names()) - edits.keys()
    lost = []
    for name, version in (edits | _own_files_in_the_way(tree, listing)).items():
        is_wanted = name in listing and listing[name].version == version
        if version != DELETED and name not in keep and not is_wanted:
            lost.append(name)
    if lost:
        folder = save_files(layout, lost, attempt.log_path.stem)
        attempt.note(
            f"Files edited in {layout.source} were restored ({some_of(lost)}); the edits are in {folder}. "
            "To build your own changes, use --source PATH or --patch."
        )
    tree.sync(listing, generated.union(keep))


def restore_generated(layout: Layout, listing: Listing) -> None:
    """So that configure generates from the source's own files, and not from its earlier work."""
    generated = generated_names(layout) - users_edits(layout).keys()
    if generated:
        source_tree(layout).sync(listing, listing.keys() - generated)


def generated_names(layout: Layout) -> set[str]:
    """The source's files that the build has ever rewritten."""
    return _read_generated(layout).keys() - {REWRITTEN_BY_PACKING}


def _own_files_in_the_way(tree: Tree, listing: Listing) -> dict[str, str]:
    """Those that stand where the source now has a file, with their versions."""
    written, found = tree.written_names(), set()
    for name in listing.keys() - written:
        path = tree.folder / name
        if path.is_symlink() or path.is_file():
            found.add(name)
        elif path.is_dir():
            found.update(f"{name}/{inner}" for inner in files_in(path))
    return {name: entry.version for name, entry in tree.on_disk(found - written).items()}


def write_repositories(
    layout: Layout, attempt: Attempt, mirrors: Mirrors, repositories: Iterable[tuple[str, str, str]]
) -> None:
    """PyTorch's build asks git about the top folder and about the ops, and about no submodule."""
    for path in repositories_with_own_commits(layout):
        folder = save_repository(layout, path, attempt.log_path.stem)
        attempt.note(f"The commits that were made in {layout.source / path} are now in {folder}.")
    for path, url, commit in repositories:
        if path in ("", OPS_FOLDER):
            point_at(layout.source / path, mirrors.path(url), commit)


def users_edits(layout: Layout) -> dict[str, str]:
    """The source's files that someone other than the build has changed, with their versions now."""
    generated = _read_generated(layout)
    edits = {}
    for name, version in source_tree(layout).changed_files().items():
        is_generated = name in generated and generated[name].version == version
        if not is_generated and name != REWRITTEN_BY_PACKING:
            edits[name] = version
    return edits


def record_as_generated(layout: Layout, versions: Mapping[str, str]) -> None:
    """These changes to the source's own files are the build's work."""
    generated = _read_generated(layout)
    for name, version in versions.items():
        generated[name] = _keep_time(layout, name, version, generated.get(name))
    write_atomically(layout.state / "generated-files.json", msgspec.json.encode(generated))


def _keep_time(layout: Layout, name: str, version: str, earlier: _Generated | None) -> _Generated:
    """The same content gets its earlier time back, so that ninja compiles nothing for it."""
    path = layout.source / name
    if not path.exists():
        return _Generated(version, 0)
    if earlier and earlier.version == version:
        os.utime(path, ns=(earlier.changed_ns, earlier.changed_ns))
        return earlier
    return _Generated(version, path.stat().st_mtime_ns)


def _read_generated(layout: Layout) -> dict[str, _Generated]:
    try:
        return msgspec.json.decode((layout.state / "generated-files.json").read_bytes(), type=dict[str, _Generated])
    except (FileNotFoundError, msgspec.DecodeError):
        return {}
