"""The sample with each compiler that conda-forge has, under the matching release's recipe and habits."""

import json
from pathlib import Path

import pytest
from harness import Tool, one_kernel, require, sh

USE_THE_LIBRARIES = """
import ctypes, pathlib, minitorch
library = ctypes.CDLL(str(pathlib.Path(minitorch.__file__).parent / "lib/libminitorch_xpu.so"))
library.minitorch_onemkl_sum.restype = ctypes.c_float
print(library.minitorch_onemkl_sum((ctypes.c_float * 2)(3, -4), 2))
"""


def built_features(result):
    return {feature["name"] for feature in result["features"] if feature["built"]}


def in_the_wheels_venv(tool, code):
    (tool.directory / "use.py").write_text(code)
    python = tool.work / "verify/venv/bin/python"
    return tool.run("shell", "--emulate", "--", python, "-I", tool.directory / "use.py").stdout


def builds_again_from_the_cache(tool, first):
    tool.run("clean")
    second = tool.build("--until", "compile")
    for kind in ("kernel", "link"):
        assert second["cache"][kind] == {"hits": sum(first["cache"][kind].values()), "misses": 0}
    assert "aot" not in second["cache"], "a link from the cache has its images in it"


@pytest.mark.long
@pytest.mark.parametrize(
    ("release", "compiler", "features"),
    [
        ("2.5.1", "2024.2", set()),
        ("2.8", "2025.1", {"onemkl", "xccl"}),
        ("2.9", "2025.2", {"onemkl", "xccl"}),
        ("2.12", "2025.3", {"onemkl", "xccl"}),
    ],
)
def test_it_builds_verifies_and_is_cached(toolchain, cache, copy_sample, tmp_path, release, compiler, features):
    sample = copy_sample(tmp_path / "sample")
    source = ("--source", sample / "main", "--xpu-ops", one_kernel(sample))
    tool = Tool(tmp_path / "user", cache, (*source, "--torch", release, "--arch", "pvc"))
    # This build has only one of the kernels that verify would run.
    result = tool.build("--no-emulate")
    assert json.loads(Path(result["lock"]).read_text())["compilers"]["sycl"]["version"].startswith(compiler)
    assert built_features(result) == features
    proved = tool.run("logs", "--stage", "verify").stdout
    assert "AOT images for pvc" in proved
    assert in_the_wheels_venv(tool, "import minitorch; print(minitorch.run('negate', [2]))") == "[-2.0]\n"
    if features:
        assert "oneMKL on the GPU" in proved and "XCCL" in proved
        assert in_the_wheels_venv(tool, USE_THE_LIBRARIES + "print(library.minitorch_oneccl_year())") == "7.0\n2021\n"
    library = tool.work / "pytorch/minitorch/lib/libminitorch_xpu.so"
    assert "runpath: [$ORIGIN]" in sh("readelf", "--dynamic", library).stdout
    assert "-ffile-prefix-map" in (tool.work / "pytorch/build/build.ninja").read_text()
    builds_again_from_the_cache(tool, result)


@pytest.mark.long
def test_with_gcc_14_it_clones_sycl_tla_and_links_it_for_two_gpus(cache, copy_sample, tmp_path):
    require("mmdebstrap", "bwrap", "ccache")
    sample = copy_sample(tmp_path / "sample")
    source = ("--source", sample / "main", "--xpu-ops", one_kernel(sample), "--torch", "2.10", "--arch", "none")
    flags = (*source, "--distro", "debian13", "--sandbox", "--set", "USE_XCCL=0", "--set", "USE_ONEMKL_XPU=0")
    tool = Tool(tmp_path / "user", cache, flags)
    result = tool.build("--no-emulate")
    assert built_features(result) == {"sycl-tla"} and sum(result["cache"]["link"].values()) == 2
    assert list(json.loads(Path(result["lock"]).read_text())["clones"]) == ["https://github.com/intel/sycl-tla.git"]
    assert "SYCL-TLA" in tool.run("logs", "--stage", "verify").stdout
    builds_again_from_the_cache(tool, result)
    assert built_features(tool.build("--set", "USE_SYCLTLA=0", "--until", "configure")) == set()
    assert "sycltla" not in (tool.work / "pytorch/build/build.ninja").read_text()


def test_under_2_14s_habits_host_code_still_goes_to_ccache(can_build, cache, tmp_path):
    tool = Tool(tmp_path / "user", cache, ("--source", "sample", "--torch", "2.14", "--device", "cpu"))
    tool.build("--set", "CMAKE_CXX_COMPILER_LAUNCHER=/usr/bin/nice", "--until", "configure")
    commands = (tool.work / "pytorch/build/build.ninja").read_text()
    assert "wrappers/host-launcher" in commands and "/usr/bin/nice" not in commands
