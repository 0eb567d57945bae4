"""On a full disk Python leaves half a .pyc behind, and from then on fails to import that module."""

from xpubuild.files import remove
from xpubuild.spec.places import Layout

_BLOCK_BYTES = 512


def drop_cut_bytecode(layout: Layout) -> None:
    """A write that ran out of space ends at a block's end. A whole file of such a size is merely written again."""
    for folder in (layout.venv, layout.source / "tools", layout.source / "torchgen"):
        for file in folder.glob("**/__pycache__/*.pyc"):
            if file.stat().st_size % _BLOCK_BYTES == 0:
                remove(file)
