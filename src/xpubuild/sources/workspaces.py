"""The one place that chooses between building a copy and building in place."""

from xpubuild.sources.checkout_workspace import CheckoutWorkspace
from xpubuild.sources.copy_workspace import CopyWorkspace
from xpubuild.sources.workspace import Workspace
from xpubuild.spec.places import Layout


def workspace_of(layout: Layout) -> Workspace:
    if layout.checkout:
        return CheckoutWorkspace(layout)
    return CopyWorkspace(layout)
