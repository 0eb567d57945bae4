"""Debian 13's PyTorch 2.6 source, in the sandbox, with the real SYCL compiler, oneDNN, PTI and ocloc."""

import json
import re

import pytest
from harness import Tool, require, sh

from xpubuild.diagnose.explain.root_cause import explain_file

FLAGS = "--distro debian13 --sandbox --torch 2.6.0 --source distro --xpu-ops sample --arch pvc --pti --profile quick"
ATEN = "caffe2/CMakeFiles/torch_xpu.dir/__/aten/src/ATen"
TORCH_XPU_OBJECTS = [f"{ATEN}/xpu/XPUContext.cpp.o", f"{ATEN}/native/mkldnn/xpu/detail/oneDNNContext.cpp.o"]
# The one file of torch_python that needs torch-xpu-ops.
GUARDS_OBJECT = "caffe2/torch/CMakeFiles/torch_python.dir/csrc/dynamo/guards.cpp.o"
ONEDNN = "xpu_mkldnn_proj-prefix/src/xpu_mkldnn_proj"
ONEDNN_OBJECTS = [
    "src/gpu/intel/sycl/CMakeFiles/dnnl_gpu_intel_sycl.dir/engine.cpp.o",
    "src/gpu/intel/ocl/CMakeFiles/dnnl_gpu_intel_ocl.dir/ref_eltwise.cpp.o",
]


def compile_alone(tool, directory, objects):
    """With ninja's own command for each, but without the hours of work that ninja would do first."""
    for name in objects:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        tool.run("shell", "--command", f"cd '{directory}' && ninja -t commands -s {name} | sh -e")
    return sh("nm", "--demangle", "--defined-only", *objects, cwd=directory).stdout


@pytest.mark.long
def test_the_real_tree_is_configured_with_onednn_and_pti_and_their_files_compile(toolchain, cache, tmp_path):
    require("mmdebstrap", "bwrap")
    tool = Tool(tmp_path, cache, tuple(FLAGS.split()))
    build = tool.work / "pytorch/build"

    configured = tool.build("--until", "configure")
    settings = (build / "CMakeCache.txt").read_text()
    for name in ("USE_XPU", "USE_MKLDNN", "USE_KINETO"):
        assert re.search(rf"(?m)^{name}:BOOL=(1|ON)$", settings)
    assert re.search(r"(?m)^OpenMP_libomp_LIBRARY:FILEPATH=/usr/.*/libgomp.so$", settings)
    assert tool.run("shell", "--command", "g++ -print-file-name=libstdc++.so").stdout.startswith("/usr/")
    lock = json.loads((tool.work / "xpubuild.lock.json").read_text())
    assert "mock's operators" in lock["notices"][0]
    assert lock["ocloc_packages"] and lock["toolchain"]["pti_packages"] and "onednn" in lock["source_packages"]
    # The very first build's version has the package's revision, and another revision gives another.
    assert lock["source_packages"]["pytorch"]["version"] in lock["source"]["pin"]["identity"]
    assert configured["version"] == tool.json("plan", *tool.flags)["version"]
    [description] = tool.work.glob("source-packages/pytorch/*.dsc")
    newer = description.rename(description.with_stem(f"{description.stem}+deb13u9"))
    assert tool.json("plan", *tool.flags)["version"] != configured["version"] and "source" in tool.reruns()
    newer.rename(description)
    assert tool.run("shell", "--command", ". /etc/os-release; echo $VERSION_ID").stdout == "13\n"
    pti = cache / "toolchains/pti-0.10.1/lib/libpti_view.so"
    loaded = tool.run("shell", "--command", f"ldd -r '{pti}' 2>&1").stdout
    assert "libspdlog" in loaded and "undefined symbol" not in loaded and "not found" not in loaded

    linked = tool.build("--target", "c10_xpu")
    assert "libsycl-preview.so.7" in sh("readelf", "--dynamic", build / "lib/libc10_xpu.so").stdout
    logs = [stage["log"] for stage in configured["stages"] + linked["stages"] if stage["action"] == "run"]
    assert [finding for log in logs for finding in explain_file(tool.work / log)] == []
    assert tool.reruns("--target", "c10_xpu") == {}

    factories = tool.work / "pytorch/torch/csrc/autograd/generated/variable_factories.h"
    generated = f"aten/src/ATen/Functions.h '{factories}' {ONEDNN}-stamp/xpu_mkldnn_proj-configure"
    tool.run("shell", "--command", f"ninja -C '{build}' {generated}")
    symbols = compile_alone(tool, build, TORCH_XPU_OBJECTS)
    assert "at::xpu::getDeviceProperties" in symbols and "GpuEngineManager" in symbols
    assert "torch::dynamo::torch_c_dynamo_guards_init" in compile_alone(tool, build, [GUARDS_OBJECT])
    symbols = compile_alone(tool, build / f"{ONEDNN}-build", ONEDNN_OBJECTS)
    assert "dnnl::impl::gpu::intel::sycl::" in symbols and "ref_eltwise_fwd_t" in symbols
    tool.run("clean", "--all")
