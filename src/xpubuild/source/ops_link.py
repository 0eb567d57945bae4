"""With `--develop --xpu-ops DIR`, third_party/torch-xpu-ops is a link to that directory.

A link, because torch-xpu-ops and PyTorch's packaging spell that path out in several places.
"""

import os
import shutil
from pathlib import Path

from xpubuild.config.layout import Layout
from xpubuild.config.places import OPS_DIRECTORY
from xpubuild.engine.stage import Attempt
from xpubuild.files import write_atomically
from xpubuild.source.backups import unused_place
from xpubuild.vcs.git import git, try_git

# In the checkout's git config: where our link points. A link of the user's own is left alone.
_MARK = "xpubuild.ops"


def has_our_link(checkout: Path) -> bool:
    link = checkout / OPS_DIRECTORY
    return link.is_symlink() and os.readlink(link) in _marks(checkout)


def _marks(checkout: Path) -> list[str]:
    # Several, since a repository's work trees share one config.
    return try_git("-C", checkout, "config", "--local", "--get-all", _MARK).text.splitlines()


def is_linked_as_asked(layout: Layout) -> bool:
    if layout.ops_checkout is None:
        return not has_our_link(layout.source)
    return (layout.source / OPS_DIRECTORY).resolve() == layout.ops_checkout.resolve()


def link_as_asked(layout: Layout, attempt: Attempt) -> None:
    link = layout.source / OPS_DIRECTORY
    if is_linked_as_asked(layout):
        return
    if has_our_link(layout.source):
        link.unlink()
    if layout.ops_checkout is None:
        return
    if os.path.lexists(link):
        place = unused_place(layout, link.name)
        place.parent.mkdir(exist_ok=True)
        shutil.move(link, place)
        attempt.note(f"The clone in {OPS_DIRECTORY} was moved to {place}, to make room for a link to --xpu-ops.")
    _hide_from_git(layout.source)
    if str(layout.ops_checkout) not in _marks(layout.source):
        git("-C", layout.source, "config", "--add", _MARK, layout.ops_checkout)
    link.symlink_to(layout.ops_checkout)


def mounts_in_place_of_the_link(layout: Layout) -> list[str]:
    """Options for bubblewrap. The ops' tests reach PyTorch's through `..`, which leaves a link's target elsewhere."""
    link = layout.source.resolve() / OPS_DIRECTORY
    if not (layout.ops_checkout and link.is_symlink() and (link / "test").is_dir()):
        return []
    # A link cannot be mounted over, so its directory is made anew.
    options = ["--tmpfs", str(link.parent)]
    for entry in link.parent.iterdir():
        options += ["--bind-try", str(entry.resolve()), str(entry)]
    return [*options, "--remount-ro", str(link.parent)]


def _hide_from_git(checkout: Path) -> None:
    """A .gitignore that names the directory with a final slash does not cover a link."""
    file = checkout / git("-C", checkout, "rev-parse", "--git-path", "info/exclude").text
    rules = file.read_bytes() if file.is_file() else b""
    rule = f"/{OPS_DIRECTORY}".encode()
    if rule not in rules.splitlines():
        write_atomically(file, b"\n".join([*rules.splitlines(), rule, b""]))
