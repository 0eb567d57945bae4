"""torch-xpu-ops generates code with PyTorch's generator and templates, and keeps track of neither."""

import shutil
from collections.abc import Iterable

from xpubuild.config.layout import Layout
from xpubuild.config.schema import OpsCodegen
from xpubuild.files import remove, replacing


def forget_generated_code(layout: Layout, codegen: OpsCodegen, changed: Iterable[str]) -> None:
    if any(name.startswith(codegen.untracked_inputs) for name in changed):
        _remove_outputs(layout, codegen)


def lend_templates(layout: Layout, codegen: OpsCodegen) -> None:
    """Makes the templates in the ops those of this source.

    The ops' link may lead into another checkout, which used them last. On Windows they have a copy, which CMake makes
    and each build deletes, although the generator may run again in the next.
    """
    if not _borrows_templates(layout, codegen):
        return
    own, borrowed = layout.source / codegen.templates, layout.source / codegen.borrowed_templates
    if borrowed.is_symlink() and borrowed.resolve() != own.resolve():
        _remove_outputs(layout, codegen)
        borrowed.unlink()
    is_configured = (layout.build / "CMakeCache.txt").exists()
    if borrowed.exists() or not is_configured:
        return
    if layout.windows:
        with replacing(borrowed) as partial:
            shutil.copytree(own, partial)
    else:
        borrowed.symlink_to(own)


def _borrows_templates(layout: Layout, codegen: OpsCodegen) -> bool:
    file = layout.source / codegen.cmake_file
    if not (codegen.borrowed_templates and file.is_file() and (layout.source / codegen.templates).is_dir()):
        return False
    return codegen.templates in file.read_text(encoding="utf-8", errors="replace")


def _remove_outputs(layout: Layout, codegen: OpsCodegen) -> None:
    for pattern in codegen.outputs:
        for output in list(layout.build.glob(pattern)):
            remove(output)
