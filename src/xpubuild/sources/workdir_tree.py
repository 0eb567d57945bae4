"""The workdir's copy of the source, and the files in it that the build itself rewrites."""

import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import msgspec

from xpubuild.engine.stage import Attempt
from xpubuild.files import write_atomically
from xpubuild.host.tree import Listing, Tree, version_of
from xpubuild.spec.places import Layout

# PyTorch's own packaging rewrites this file, and leaves it so when it is killed.
REWRITTEN_BY_PACKING = "LICENSE"


class _Generated(msgspec.Struct, frozen=True):
    version: str
    changed_ns: int


def source_tree(layout: Layout) -> Tree:
    return Tree(layout.source, layout.state / "tree.json")


def write_tree(layout: Layout, attempt: Attempt, listing: Listing, keep: Collection[str] = ()) -> None:
    """Brings the tree to `listing`, but for the files in `keep`. What the user changed there is saved first."""
    tree = source_tree(layout)
    edited = users_edits(layout, keep)
    if edited:
        displaced = layout.workdir / "displaced" / attempt.log_path.stem
        tree.copy_out(edited, displaced)
        attempt.note(
            f"Files edited in {layout.source} were restored ({', '.join(edited[:3])}); the edits are in {displaced}. "
            "To build your own changes, use --source PATH or --patch."
        )
    tree.sync(listing, keep)


def users_edits(layout: Layout, ignored: Collection[str] = ()) -> list[str]:
    generated = _read_generated(layout)
    edited = []
    for name, version in source_tree(layout).changed_files().items():
        is_generated = name in generated and generated[name].version == version
        if version and not is_generated and name != REWRITTEN_BY_PACKING and name not in ignored:
            edited.append(name)
    return sorted(edited)


@contextmanager
def generating(layout: Layout) -> Iterator[None]:
    """What the block writes over the source's own files is the build's work, and no edit of the user's."""
    tree, generated = source_tree(layout), _read_generated(layout)
    edited_before = set(users_edits(layout))
    try:
        yield
    finally:
        for name, version in tree.changed_files().items():
            if version and name not in edited_before:
                generated[name] = _keep_time(layout, name, generated.get(name))
        write_atomically(layout.state / "generated-files.json", msgspec.json.encode(generated))


def _keep_time(layout: Layout, name: str, earlier: _Generated | None) -> _Generated:
    """The same content gets its earlier time back, so that ninja compiles nothing for it."""
    path = layout.source / name
    version = version_of(path)
    if earlier and earlier.version == version:
        os.utime(path, ns=(earlier.changed_ns, earlier.changed_ns))
        return earlier
    return _Generated(version, path.stat().st_mtime_ns)


def _read_generated(layout: Layout) -> dict[str, _Generated]:
    try:
        return msgspec.json.decode((layout.state / "generated-files.json").read_bytes(), type=dict[str, _Generated])
    except (FileNotFoundError, msgspec.DecodeError):
        return {}
