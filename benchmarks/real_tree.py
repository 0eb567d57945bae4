"""Debian 13's PyTorch 2.6 in the sandbox, up to c10_xpu, with cold caches."""

from harness import Tool

from benchmarks.figure import Figure, no_change, timed

FLAGS = (
    "--distro debian13 --sandbox --torch 2.6.0 --source distro --toolchain conda --xpu-ops sample --arch none --jobs 2"
)
# The same tree, toolchain and build variables, less all that xpubuild adds.
BASELINE = """
unset CMAKE_PROJECT_INCLUDE CMAKE_C_COMPILER_LAUNCHER CMAKE_CXX_COMPILER_LAUNCHER ${!CCACHE_*}
export CCACHE_DIR=$PWD/../scratch/baseline-cache
python setup.py build --cmake-only && cmake --build build --target c10_xpu --parallel 2
"""


def measure(directory):
    tool = Tool(directory / "user", directory / "cache", tuple(FLAGS.split()))
    tool.build("--until", "probe")
    ours = timed(lambda: tool.build("--target", "c10_xpu")).cpu_seconds
    tool.settings(target="c10_xpu")
    yield no_change(tool, "Real tree")
    tool.run("clean")
    flatc = "(cd torch/csrc/jit/serialization && flatc --cpp --gen-mutable --scoped-enums mobile_bytecode.fbs)"
    baseline = timed(lambda: tool.run("shell", "--command", flatc + BASELINE)).cpu_seconds
    yield Figure(
        "Real tree, cold c10_xpu: CPU time / baseline",
        ours / baseline,
        f"{ours:.0f} s / {baseline:.0f} s",
        at_most=1.05,
    )
