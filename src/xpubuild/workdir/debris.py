"""Half-written files that a kill or a full disk left in a workdir."""

from xpubuild.files import remove, remove_partials
from xpubuild.spec.places import Layout

_BLOCK_BYTES = 512


def clear_debris(layout: Layout) -> None:
    """Only for the workdir's holder."""
    written_to = [layout.workdir, layout.state, layout.state / "blobs", layout.build, layout.dist]
    written_to += [layout.env, layout.env / "wrappers", layout.env / "wrappers/aot", *layout.companions.glob("*")]
    for folder in written_to:
        remove_partials(folder)
    # On a full disk Python leaves half a .pyc, and from then on fails to import that module. Such a write ends
    # at a block's end; a whole file of that size is merely written again.
    for folder in (layout.venv, layout.source / "tools", layout.source / "torchgen"):
        for file in folder.glob("**/__pycache__/*.pyc"):
            if file.stat().st_size % _BLOCK_BYTES == 0:
                remove(file)
