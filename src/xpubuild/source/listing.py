"""The list of source files that the source and patch stages hand on."""

from pathlib import Path

import msgspec

from xpubuild.config.layout import Layout
from xpubuild.engine.stage import Attempt
from xpubuild.errors import XpubuildError
from xpubuild.files import write_atomically
from xpubuild.store import read_stored
from xpubuild.vcs.tree import Entry, Listing, blob_id
from xpubuild.workdir.pins import Pin

# PyTorch's own packaging rewrites this file, and leaves it so when it is killed.
REWRITTEN_BY_PACKING = "LICENSE"


def listing_file(layout: Layout, stage: str) -> Path:
    return layout.state / f"{stage}-files.json"


def save_listing(layout: Layout, attempt: Attempt, listing: Listing) -> None:
    # Paths in the workdir are stored relative to it, so that it can move.
    top = str(layout.workdir)
    stored = dict(listing)
    for name, entry in listing.items():
        if entry.file.startswith((f"{top}/", f"{top}\\")):
            stored[name] = entry._replace(file="./" + entry.file[len(top) + 1 :])
    write_atomically(listing_file(layout, attempt.stage), msgspec.json.encode(stored))
    attempt.produced(listing_file(layout, attempt.stage), "size")


def load_listing(layout: Layout, stage: str) -> Listing:
    listing = read_stored(listing_file(layout, stage), Listing)
    if listing is None:
        raise XpubuildError(f"The {stage} stage's list of files is damaged.", f"Run again with --redo {stage}.")
    for name, entry in listing.items():
        if entry.file.startswith("./"):
            listing[name] = entry._replace(file=f"{layout.workdir}/{entry.file[2:]}")
    return listing


def stored_entry(layout: Layout, mode: str, content: bytes) -> Entry:
    """For content that is in no repository: an edit, or a patched file."""
    file = layout.state / "blobs" / blob_id(content)
    if not file.is_file() or file.read_bytes() != content:
        write_atomically(file, content)
    return Entry(mode, file.name, file=str(file))


def with_edits(layout: Layout, listing: Listing, pin: Pin) -> Listing:
    edited = dict(listing)
    for name, edit in pin.edits.items():
        if edit.mode:
            edited[name] = stored_entry(layout, edit.mode, edit.content)
        else:
            edited.pop(name, None)
    return edited
