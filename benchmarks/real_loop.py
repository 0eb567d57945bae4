"""The edits of loop.py in Debian 13's PyTorch 2.6, whose build ends at the mock's four kernels."""

import difflib
import shutil

from harness import Tool, edit, ran

from benchmarks.figure import Figure, misses, timed
from xpubuild.vcs.builtin import TORCH_OPS, builtin_repository
from xpubuild.workdir.cache_directory import claim_cache

FLAGS = (
    "--distro debian13 --sandbox --torch 2.6.0 --source distro --toolchain conda --arch pvc --jobs 2"
    " --target torch_xpu_ops --set BUILD_SEPARATE_OPS=1"
)
INCLUDE = "#include <Elementwise.h>\n"


def rebuilt(tool, label, kernels, *flags, configures=False):
    seconds, _, result = timed(lambda: tool.build(*flags))
    detail = f"{seconds:.1f} s, with {misses(result, 'aot')} runs of ocloc"
    yield Figure(f"Real tree, {label}: kernels compiled", misses(result, "kernel"), detail, kernels, kernels)
    if not configures:
        yield Figure(f"Real tree, {label}: runs of configure", "configure" in ran(result), at_most=0)


def patch_that_appends(tool, name):
    """A distro's source is no checkout, so an edit to it is a patch."""
    lines = (tool.work / "pytorch" / name).read_text().splitlines(keepends=True)
    patch = tool.directory / f"{name.replace('/', '-')}.patch"
    patch.write_text("".join(difflib.unified_diff(lines, [*lines, "# An edit\n"], f"a/{name}", f"b/{name}")))
    return "--patch", patch


def measure(directory):
    claim_cache(directory / "cache")
    ops = shutil.copytree(builtin_repository(directory / "cache", TORCH_OPS), directory / "ops")
    header = ops / "src/Shared.h"
    header.write_text("constexpr int kShared = 1;\n")
    for name in ("Fill", "Relu"):
        edit(ops / f"src/kernels/{name}.cpp", INCLUDE, f"{INCLUDE}#include <Shared.h>\n")
    tool = Tool(directory / "user", directory / "cache", (*FLAGS.split(), "--xpu-ops", ops))
    tool.build()

    edit(ops / "src/kernels/Negate.cpp", "-input[index]", "-2 * input[index]")
    yield from rebuilt(tool, "one kernel edited", 1)
    edit(header, "1", "2")
    yield from rebuilt(tool, "a header of 2 kernels edited", 2)
    for name in ("torch/xpu/__init__.py", "README.md"):
        tool.flags += patch_that_appends(tool, name)
        yield from rebuilt(tool, f"{name} edited", 0)
    yield from rebuilt(tool, "pvc, then pvc,bmg", 0, "--arch", "pvc,bmg", configures=True)
