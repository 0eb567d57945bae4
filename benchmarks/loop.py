"""A kernel engineer's day, on the sample grown to 40 kernels, with real icpx and real ocloc."""

import itertools
import statistics

from harness import Tool, commit, copy_of_sample, ran, sh

from benchmarks.figure import Figure, beside_invoke, cpu_side_by_side, misses, seconds_of, timed
from benchmarks.upstream import Upstream
from xpubuild.workdir.cache_directory import claim_cache

KERNELS = 40
SHARED_HEADER = "src/ATen/xpu/Shared.h"
EDITED = "Negate"
KERNEL = """#include <ATen/xpu/Launch.h>
{includes}
struct {name} {{
  static float at(const float* input, int index, int) {{ return {factor} * input[index]; }}
}};

static bool added = xpu::add_kernel<{name}>("{name}");
"""
# No edit is made twice, so none can be a cache hit.
NEW_NUMBERS = itertools.count(1000)


def grow_sample(directory, cache):
    sample = copy_of_sample(directory, cache)
    kernels = sample / "ops/src/kernels"
    (sample / "ops" / SHARED_HEADER).write_text("constexpr int kShared = 1;\n")
    for number in range(KERNELS - len(list(kernels.iterdir()))):
        includes, factor = ("#include <ATen/xpu/Shared.h>\n", "kShared") if number < 2 else ("", number)
        name = f"Times{number}"
        (kernels / f"{name}.cpp").write_text(KERNEL.format(name=name, includes=includes, factor=factor))
    (sample / "main/third_party/xpu.txt").write_text(commit(sample / "ops") + "\n")
    commit(sample / "main")
    return sample


def edit_kernel(ops, name=EDITED):
    text = KERNEL.format(name=name, includes="", factor=next(NEW_NUMBERS))
    (ops / f"src/kernels/{name}.cpp").write_text(text)


def measure(directory):
    cache = directory / "cache"
    claim_cache(cache)
    sample = grow_sample(directory / "sample", cache)
    flags = ("--source", sample / "main", "--xpu-ops", sample / "ops", "--arch", "pvc", "--jobs", "2")
    release, quick, second, develop = (
        Tool(directory / name, cache, flags) for name in ("one", "quick", "two", "develop")
    )
    release.build("--until", "configure")
    upstream = Upstream(release, directory / "upstream")
    by_hand = Upstream(release, directory / "by-hand", BUILD_SEPARATE_OPS="1")

    yield cold(quick, upstream)
    release.build("--until", "compile")
    yield from further_gpu(release)
    yield warm(second, upstream)
    yield from second_python(second)
    develop.flags = (*flags, "--develop", "--until", "wheel")
    develop.build()
    yield kernel_edited(develop, sample / "ops", by_hand, upstream)
    yield from header_edited(develop, sample / "ops")
    for name in ("minitorch/__init__.py", "SAMPLE.md"):
        yield from no_code_edited(develop, sample / "main" / name)


def cold(tool, upstream):
    upstream.configure_anew()
    tool.build("--profile", "quick", "--until", "configure")
    ours, baseline = cpu_side_by_side(
        lambda: tool.build("--profile", "quick", "--target", "torch_xpu_ops", "--jobs", "1"),
        lambda: upstream.run("ninja", "-C", "build", "-j1", "torch_xpu_ops"),
    )
    detail = f"{ours:.0f} s / {baseline:.0f} s"
    return Figure(
        "Cold and quick, kernels and device link: CPU time / baseline's", ours / baseline, detail, at_most=0.8
    )


def further_gpu(tool):
    result = tool.build("--arch", "pvc,bmg", "--until", "compile")
    yield Figure("pvc, then pvc,bmg: kernels compiled", misses(result, "kernel"), at_most=0)
    reused = result["cache"]["aot"]["hits"]
    yield Figure("pvc, then pvc,bmg: runs of ocloc", misses(result, "aot"), f"{reused} images reused", at_most=KERNELS)

    build = tool.work / "pytorch/build"
    commands = sh(tool.work / "venv/bin/ninja", "-t", "commands", "torch_xpu_ops", cwd=build).stdout.splitlines()
    [link] = [line for line in commands if "-fsycl-link" in line and "unary" in line]
    [device_object] = build.glob("**/*unary*device_obj.o")
    joined = device_object.read_bytes()
    device_object.unlink()
    icpx = tool.cache / "toolchains/dpcpp-2024.2.1/bin/icpx"
    tool.run("shell", "--command", link.replace(str(tool.work / "env/wrappers/sycl"), str(icpx)))
    yield Figure("pvc, then pvc,bmg: equal to an uncached link", joined == device_object.read_bytes(), at_least=1)


def warm(tool, upstream):
    upstream.run("python", "setup.py", "bdist_wheel")  # The rest of its ccache is filled.
    baseline = upstream.seconds_to_rebuild()
    ours = seconds_of(tool.build("--until", "compile"), "compile")
    return Figure("A new workdir: baseline / compile", baseline / ours, f"{baseline:.0f} s / {ours:.1f} s", at_least=30)


def second_python(tool):
    prefix = tool.directory / "python"
    sh("micromamba", "create", "--yes", "--prefix", prefix, "--channel", "conda-forge", "python=3.12")
    tool.run("clean")
    result = tool.build("--python", prefix / "bin/python", "--until", "compile")
    reused = f"{result['cache']['kernel']['hits']} reused"
    yield Figure("A second Python: kernels compiled", misses(result, "kernel"), reused, at_most=0)
    yield Figure("A second Python: runs of ocloc", misses(result, "aot"), at_most=0)


def kernel_edited(tool, ops, by_hand, upstream):
    by_hand.configure_anew()
    steps = by_hand.run("ninja", "-C", "build", "-t", "commands", f"torch-xpu-ops-sycl-{EDITED}").stdout.splitlines()
    script = "\n".join(f"(cd build && {step})" for step in steps)
    upstream.run("python", "setup.py", "develop")

    def after_an_edit(directory, build):
        edit_kernel(directory)
        return timed(build).seconds

    sides = (
        (ops, tool.build),
        (by_hand.tree / "third_party/torch-xpu-ops", lambda: by_hand.run("sh", "-ec", script)),
        (upstream.tree / "third_party/torch-xpu-ops", lambda: upstream.run("python", "setup.py", "develop")),
    )
    rounds = [[after_an_edit(*side) for side in sides] for _ in range(5)]
    ours, limit, theirs = map(statistics.median, zip(*rounds, strict=True))
    detail = f"{ours:.1f} s / {limit:.1f} s; setup.py develop takes {theirs:.1f} s"
    return Figure("One kernel edited: build / its steps by hand", ours / limit, detail, at_most=1.25)


def header_edited(tool, ops):
    (ops / SHARED_HEADER).write_text(f"constexpr int kShared = {next(NEW_NUMBERS)};\n")
    result = tool.build()
    compiled = sum(result["cache"]["kernel"].values())
    yield Figure("A header of 2 kernels edited: kernels compiled or fetched", compiled, at_least=2, at_most=2)
    yield Figure("A header of 2 kernels edited: runs of configure", "configure" in ran(result), at_most=0)


def no_code_edited(tool, file):
    stages = set()

    def edit_and_build():
        file.write_text(f"{file.read_text()}# {next(NEW_NUMBERS)}\n")
        stages.update(ran(tool.build()))

    yield beside_invoke(tool, f"{file.name} edited", edit_and_build, at_most=4)
    with_cmake = stages & {"configure", "compile", "wheel"}
    yield Figure(f"{file.name} edited: stages that start CMake", len(with_cmake), at_most=0)
