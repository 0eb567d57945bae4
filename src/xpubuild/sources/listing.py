"""The list of source files that the source and patch stages hand on."""

from pathlib import Path

import msgspec

from xpubuild.engine.stage import Attempt
from xpubuild.errors import XpubuildError
from xpubuild.files import write_atomically
from xpubuild.host.tree import Entry, Listing, Tree, blob_id, list_folder
from xpubuild.spec.places import Layout


def listing_file(layout: Layout, stage: str) -> Path:
    return layout.state / f"{stage}-files.json"


def save_listing(layout: Layout, attempt: Attempt, listing: Listing) -> None:
    stored = {name: entry._replace(file=_relative(entry.file, layout)) for name, entry in listing.items()}
    write_atomically(listing_file(layout, attempt.stage), msgspec.json.encode(stored))
    attempt.produced(listing_file(layout, attempt.stage), "size")


def load_listing(layout: Layout, stage: str) -> Listing:
    try:
        stored = msgspec.json.decode(listing_file(layout, stage).read_bytes(), type=Listing)
    except (FileNotFoundError, msgspec.DecodeError) as error:
        raise XpubuildError(
            f"The {stage} stage's list of files is damaged.", f"Run again with --redo {stage}."
        ) from error
    return {
        name: entry._replace(file=f"{layout.workdir}/{entry.file[2:]}") if entry.file.startswith("./") else entry
        for name, entry in stored.items()
    }


def _relative(file: str, layout: Layout) -> str:
    """So that the workdir can move."""
    top = str(layout.workdir)
    return "./" + file[len(top) + 1 :] if file.startswith((f"{top}/", f"{top}\\")) else file


def stored_entry(layout: Layout, mode: str, content: bytes) -> Entry:
    """For content that is in no repository: an edit, or a patched file."""
    file = layout.state / "blobs" / blob_id(content)
    if not file.is_file() or file.read_bytes() != content:
        write_atomically(file, content)
    return Entry(mode, file.name, file=str(file))


def source_tree(layout: Layout) -> Tree:
    return Tree(layout.source, layout.state / "tree.json")


def write_tree(layout: Layout, attempt: Attempt, listing: Listing, keep: frozenset[str] = frozenset()) -> None:
    displaced = layout.workdir / "displaced" / attempt.log_path.stem
    # PyTorch's own packaging rewrites LICENSE, and leaves it so when it is killed.
    if edited := [name for name in source_tree(layout).sync(listing, displaced, keep) if name != "LICENSE"]:
        attempt.note(
            f"Files edited in {layout.source} were restored ({', '.join(edited[:3])}); the edits are in {displaced}. "
            "To build your own changes, use --source PATH or --patch."
        )


def list_plain_folder(top: Path, layout: Layout) -> Listing:
    return list_folder(top, (top / "build", top / "dist", layout.workdir, layout.cache))
