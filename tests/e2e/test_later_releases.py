"""Copies of the tiny source that have the habits of later releases."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
import tomli_w
from harness import commit, edit, git, ran, script, sh

from xpubuild.wheels.libtorch import cut_libtorch

EIGEN, TLA = "https://gitlab.com/libeigen/eigen", "https://github.com/intel/sycl-tla.git"
# After project(), the environment is copied into the cache (pytorch#177640), from 2.14 on by force (pytorch#188242).
FORWARDING = """
foreach(name CMAKE_PROJECT_INCLUDE CMAKE_CXX_COMPILER_LAUNCHER)
  if(DEFINED ENV{${name}})
    set(${name} "$ENV{${name}}" CACHE STRING "" FORCE)
  endif()
endforeach()
"""


def own_recipe(tool, **keys):
    """The tiny source's venv serves any recipe that has the same packages."""
    return script(tool.directory / "own.toml", tomli_w.dumps({"extends": "2.5.1", **keys}))


def as_pytorch(tool, **keys):
    """A recipe that takes the tiny source, at its present commit, for a release of PyTorch itself."""
    (tool.checkout / "SAMPLE.md").unlink()
    like_the_sample = {"package": "minitorch", "checks": "sample", "patches": "", "disk_gigabytes": 1}
    lean = {"requirements": [], "runtime_pins": [], "mkl": [], "when": {"always": {"expect": []}}}
    return own_recipe(tool, commit=commit(tool.checkout), **like_the_sample, **lean, **keys)


def tagged_repository(directory, tag, files):
    for name, text in files.items():
        script(directory / name, text)
    git(directory, "init", "--quiet")
    tagged = commit(directory)
    git(directory, "tag", tag)
    return tagged


@pytest.mark.parametrize("knows_it", [False, True])
def test_variables_that_are_forwarded_late_reach_the_top_project(tiny, knows_it):
    edit(tiny.checkout / "setup.py", '("USE_", "BUILD_", "CMAKE_")', '("USE_", "BUILD_")')
    script(tiny.checkout / "third_party/other/CMakeLists.txt", "project(other NONE)\n")
    more = f"{FORWARDING}add_subdirectory(third_party/other)\n"
    edit(tiny.checkout / "CMakeLists.txt", "set(CMAKE_CXX_STANDARD 17)", f"{more}set(CMAKE_CXX_STANDARD 17)")
    tiny.build("--torch", own_recipe(tiny, forwards_variables_late=knows_it), "--until", "configure")
    assert ("-ffile-prefix-map" in (tiny.work / "pytorch/build/build.ninja").read_text()) == knows_it


def test_the_environments_launcher_does_not_replace_ccache(tiny):
    edit(tiny.checkout / "CMakeLists.txt", "VERSION 3.19", "VERSION 3.27")
    edit(tiny.checkout / "CMakeLists.txt", "set(CMAKE_CXX_STANDARD 17)", f"{FORWARDING}set(CMAKE_CXX_STANDARD 17)")
    tiny.build("--set", "CMAKE_CXX_COMPILER_LAUNCHER=/usr/bin/nice", "--until", "configure")
    commands = (tiny.work / "pytorch/build/build.ninja").read_text()
    assert "wrappers/host-launcher" in commands and "/usr/bin/nice" not in commands


def test_a_lost_feature_fails_the_release_and_is_named_for_another_commit(tiny):
    edit(tiny.checkout / "CMakeLists.txt", "option(USE_XPU", 'set(USE_MKLDNN OFF CACHE BOOL "" FORCE)\noption(USE_XPU')
    flags = ("--torch", as_pytorch(tiny), "--until", "configure")
    failed = tiny.build(*flags, code=1)
    assert "left out oneDNN" in failed["error"] and "USE_MKLDNN=0" in failed["fix"]

    commit(tiny.checkout)
    for result in (tiny.build(*flags), tiny.build(*flags), tiny.json("plan", *tiny.flags, *flags)):
        onednn = result["features"][0]
        assert (onednn["official"], onednn["built"]) == (True, False) and "CMake left it out" in onednn["reason"]


def test_clones_are_mirrored_locked_and_listed(tiny, tmp_path):
    eigen = tagged_repository(tmp_path / "eigen", "3.4.0", {"Eigen/Core": "// 3.4.0\n"})
    tla = tagged_repository(tmp_path / "tla", "v0.6", {"include/tla.h": ""})
    tiny.settings({EIGEN: tmp_path / "eigen", TLA: tmp_path / "tla"})
    script(tiny.checkout / "third_party/eigen_pin.txt", "3.4.0\n")
    # As torch-xpu-ops and PyTorch's cmake/Dependencies.cmake do. Without that directory, setup.py would clone NCCL.
    script(
        tiny.checkout / "cmake/TLA.cmake",
        f"include(FetchContent)\nFetchContent_Declare(tla GIT_REPOSITORY {TLA} GIT_TAG v0.6 GIT_SHALLOW OFF)\n"
        "FetchContent_MakeAvailable(tla)\n"
        "foreach(path third_party/eigen/Eigen/Core third_party/nccl)\n"
        '  if(NOT EXISTS "${PROJECT_SOURCE_DIR}/${path}")\n    message(FATAL_ERROR "cloning ${path}")\n  endif()\n'
        "endforeach()\n",
    )
    edit(tiny.checkout / "CMakeLists.txt", "option(USE_XPU", "include(cmake/TLA.cmake)\noption(USE_XPU")
    clones = {"tla": {"file": "cmake/TLA.cmake", "feature": ""}}
    flags = ("--torch", own_recipe(tiny, clones=clones, unwanted_clones=["third_party/nccl"]))
    tiny.build(*flags, "--until", "source")
    shutil.rmtree(tmp_path / "tla")
    result = tiny.build(*flags)
    assert json.loads(Path(result["lock"]).read_text())["clones"] == {EIGEN: eigen, TLA: tla}
    parts = json.loads(Path(f"{result['wheel']}.spdx.json").read_text())["packages"]
    assert {f"git+{EIGEN}@{eigen}", f"git+{TLA}@{tla}"} <= {part["downloadLocation"] for part in parts}

    # The tag is found in the mirror, as it is in a bundle's.
    assert tiny.build(*flags, "--offline", "--redo", "source")["wheel"] == result["wheel"]


def test_a_companion_without_a_release_is_built_at_the_trees_pin(tiny, tmp_path):
    setup = "import os, setuptools\n"
    setup += (
        "setuptools.setup(name='torchvision', version=os.environ['BUILD_VERSION'], py_modules=['torchvision', 'torch'])"
    )
    files = {"setup.py": setup, "torch.py": "rand = print\n", "torchvision.py": "class ops:\n    nms = print\n"}
    pinned = tagged_repository(tmp_path / "vision", "old", {**files, "version.txt": "0.21.0a0\n"})
    commit(tmp_path / "vision")
    tiny.settings({"https://github.com/pytorch/vision.git": tmp_path / "vision"})
    script(tiny.checkout / ".github/ci_commit_pins/vision.txt", f"{pinned}\n")
    recipe = own_recipe(tiny, companions={"vision": {"version": ""}})
    result = tiny.build("--torch", recipe, "--with", "vision", "--until", "companions")
    vision = json.loads(Path(result["lock"]).read_text())["companions"]["vision"]
    assert (vision["commit"], vision["version"]) == (pinned, "0.21.0a0")
    assert vision["wheel"].startswith("torchvision-0.21.0a0+cpu.")


def test_a_program_links_to_the_libtorch_zip(tiny, tmp_path):
    flags = ("--with", "libtorch", "--until", "companions")
    result = tiny.build(*flags)
    archive = tiny.work / f"dist/libtorch-{result['version']}.zip"
    zipfile.ZipFile(archive).extractall(tmp_path)
    sh("sha256sum", "--check", f"{archive}.sha256", cwd=archive.parent)
    assert (tmp_path / "libtorch/build-hash").read_text().strip() == git(tiny.checkout, "rev-parse", "HEAD")
    code = "float minitorch_host_sum(float*, int); int main() { float x[] = {3, 4}; return minitorch_host_sum(x, 2); }"
    libraries = tmp_path / "libtorch/lib"
    sh("gcc", "-o", tmp_path / "sum", "-xc", "-", f"-L{libraries}", "-lc10", f"-Wl,-rpath,{libraries}", input=code)
    assert sh(tmp_path / "sum", check=False).returncode == 7
    assert ran(tiny.build(*flags)) == []
    tiny.run("clean", "--all")
    assert not archive.parent.exists()


def test_the_zip_of_a_real_wheel_has_all_for_cpp_and_nothing_for_python(torch_251_wheel, tmp_path):
    cut_libtorch(torch_251_wheel, "torch", {}, tmp_path / "libtorch.zip")
    names = {name.removeprefix("libtorch/") for name in zipfile.ZipFile(tmp_path / "libtorch.zip").namelist()}
    assert {"share/cmake/Torch/TorchConfig.cmake", "include/ATen/ATen.h", "lib/libtorch_cpu.dylib"} <= names
    assert not [name for name in names if name.endswith(".py") or "libtorch_python" in name]


@pytest.mark.parametrize("switch", ["0", "1"])
def test_a_switch_that_the_source_hard_codes_can_be_turned_off(tiny, switch):
    # As torch-xpu-ops does, in a directory of its own.
    script(
        tiny.checkout / "ops/CMakeLists.txt",
        "set(USE_SYCLTLA ON)\nif(USE_SYCLTLA)\n  add_custom_target(tla)\nendif()\n",
    )
    edit(tiny.checkout / "CMakeLists.txt", "add_library(c10", "add_subdirectory(ops)\nadd_library(c10")
    recipe = own_recipe(tiny, hard_coded_switches=["USE_SYCLTLA"])
    tiny.build("--torch", recipe, "--set", f"USE_SYCLTLA={switch}", "--until", "configure")
    assert ("build tla:" in (tiny.work / "pytorch/build/build.ninja").read_text()) == (switch == "1")
