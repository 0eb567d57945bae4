"""The one place that chooses between building a copy and building in place."""

from xpubuild.config.layout import Layout
from xpubuild.source.checkout_workspace import CheckoutWorkspace
from xpubuild.source.copy_workspace import CopyWorkspace
from xpubuild.source.workspace import Workspace


def workspace_of(layout: Layout) -> Workspace:
    if layout.checkout:
        return CheckoutWorkspace(layout)
    return CopyWorkspace(layout)
