"""A 2025 toolchain with the scikit-build-core route, portable wheels, companions and --develop."""

import json
import os
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from harness import Tool, commit, edit, git, one_kernel, ran, require, script, sh, unavailable
from tiny_source import make_tiny

from xpubuild.provision.pip_libraries import unpack

# They are gigabytes, and test_compilers.py builds with them.
WITHOUT_LIBRARIES = ("--set", "USE_ONEMKL_XPU=0", "--set", "USE_XCCL=0")


def emulator_of(tool):
    """The program that gives a command the emulated device."""
    return Path(tool.run("shell", "--emulate", "--command", 'echo "${LD_LIBRARY_PATH%%:*}"').stdout.strip(), "emulate")


def asking_opencl(directory=""):
    """A command that prints where the loader looks for drivers."""
    load = f"ctypes.CDLL('{os.path.join(directory, 'libOpenCL.so.1')}')"
    return f'OCL_ICD_DEBUG=7 python3 -c "import ctypes; {load}.clGetPlatformIDs(0, 0, bytes(4))" 2>&1'


def test_condas_opencl_loader_finds_the_gpus_driver(toolchain, cache, tmp_path):
    """oneDNN makes its kernels through OpenCL."""
    if not Path("/etc/OpenCL/vendors/intel.icd").exists():
        unavailable("intel-opencl-icd is not installed")
    tool = Tool(tmp_path, cache, ("--source", "sample"))
    tool.build("--until", "env")
    said = sh("bash", "-c", f"source {tool.work}/env/runtime.sh; {asking_opencl()}").stdout
    assert "libigdrcl.so" in said and "libintelocl.so" in said


@pytest.mark.long
def test_a_portable_wheel_from_dpcpp_2025_and_scikit_build_core(toolchain, cache, copy_sample, tmp_path):
    require("bwrap")
    sample = copy_sample(tmp_path / "sample")
    source = ("--source", sample / "main", "--ref", "scikit-build-core", "--xpu-ops", one_kernel(sample))
    flags = (*source, "--torch", "2.8", "--portable", *WITHOUT_LIBRARIES)
    tool = Tool(tmp_path / "user", cache, flags)
    tool.build("--until", "configure")
    assert not list(tool.work.glob("pytorch/build/**/*.cpp.o"))
    result = tool.build("--until", "wheel")
    assert ran(result) == ["compile", "wheel"] and "setup.py" not in tool.run("logs").stdout
    assert json.loads(Path(result["lock"]).read_text())["compilers"]["sycl"]["version"].startswith("2025.1")
    with zipfile.ZipFile(result["wheel"]) as wheel:
        wheel.extractall(tmp_path / "site")
    bundled = {path.name for path in (tmp_path / "site/minitorch/lib").iterdir()}
    assert "libsycl.so.8" in bundled and not [
        name for name in bundled if name.startswith(("libze", "libigc", "libintelocl"))
    ]

    # A root with the system's /usr and nothing else; then with the emulated device, which brings no SYCL library.
    bare = ["bwrap", "--clearenv", "--ro-bind", "/usr", "/usr", "--ro-bind", tmp_path / "site", "/site"]
    bare += ["--dev", "/dev", "--proc", "/proc"]
    bare += [word for name in ("lib", "lib64") for word in ("--symlink", f"usr/{name}", f"/{name}")]
    bare += ["--ro-bind", "/sys", "/sys", "--tmpfs", "/tmp", "--chdir", "/site"]
    assert (
        sh(*bare, "/usr/bin/python3", "-c", "import minitorch; print(repr(minitorch.device_name()))").stdout == "''\n"
    )
    assert "from '/etc/OpenCL/vendors'" in sh("sh", "-c", asking_opencl(tmp_path / "site/minitorch/lib/")).stdout
    launcher = emulator_of(tool)
    for directory in (launcher.parent, *cache.glob("toolchains/cpu-runtime-*/")):
        bare += ["--ro-bind", directory, directory]
    bare += ["--symlink", "usr/bin", "/bin", launcher, "/usr/bin/python3", "-c"]
    assert sh(*bare, "import minitorch; print(minitorch.run('negate', [2]))").stdout == "[-2.0]\n"


@pytest.mark.long
@pytest.mark.parametrize(("version", "core"), [("0.17.0", "libpti.so"), ("1.0.1", "pti/libpti.so")])
def test_a_portable_wheel_has_the_library_that_pti_opens(toolchain, cache, copy_sample, tmp_path, version, core):
    own = tmp_path / "toolchain"
    sh("cp", "--archive", "--reflink=auto", toolchain, own)
    sh(sys.executable, "-m", "pip", "download", "--no-deps", "--dest", tmp_path, f"intel-pti=={version}")
    unpack(list(tmp_path.glob("*.whl")), own)
    checkout = make_tiny(copy_sample(tmp_path / "sample"))
    with (checkout / "caffe2/CMakeLists.txt").open("a") as file:
        file.write(f"target_link_libraries(minitorch_xpu -Wl,--no-as-needed {own}/lib/libpti_view.so)\n")
    tool = Tool(tmp_path / "user", cache, ("--source", checkout, "--toolchain", own, "--portable", "--until", "wheel"))
    zipfile.ZipFile(tool.build()["wheel"]).extractall(tmp_path / "site")
    shutil.rmtree(own)

    directory = tmp_path / "site/minitorch/lib"
    code = f"import ctypes; ctypes.CDLL('{directory}/libminitorch_xpu.so').ptiViewGPULocalAvailable()"
    # Level Zero's loader comes with a driver. Without a GPU, PTI may abort once it has loaded its core.
    env = {"LD_DEBUG": "libs", "LD_PRELOAD": str(toolchain / "lib/libze_loader.so.1")}
    loaded = sh(sys.executable, "-c", code, env=env, check=False).stderr
    assert f"calling init: {directory}/{core}" in loaded


@pytest.mark.long
def test_a_wheel_runs_on_intels_runtime_packages_alone(toolchain, cache, copy_sample, tmp_path):
    sample = copy_sample(tmp_path / "sample")
    source = ("--source", sample / "main", "--xpu-ops", one_kernel(sample))
    tool = Tool(tmp_path / "user", cache, (*source, "--torch", "2.8", "--pip-runtime", *WITHOUT_LIBRARIES))
    done = tool.run("build", "--yes", "--no-emulate", *tool.flags)
    assert "Before use" not in done.stdout

    # `verify` has installed it into an empty venv, with pip alone.
    venv = tool.work / "verify/venv"
    code = "import minitorch; print(minitorch.run('negate', [2])); print(open('/proc/self/maps').read())"
    output = sh(emulator_of(tool), venv / "bin/python", "-I", "-c", code, env={}).stdout
    assert output.startswith("[-2.0]\n") and f"{venv}/lib/libsycl.so.8" in output and "dpcpp-" not in output
    shutil.rmtree(venv)


def test_develop_builds_in_place_and_an_edit_skips_configure(toolchain, cache, copy_sample, tmp_path):
    sample = copy_sample(tmp_path / "sample")
    main, ops = sample / "main", one_kernel(sample)
    (main / "third_party/xpu.txt").write_text(commit(ops) + "\n")
    commit(main)
    git(main, "submodule", "deinit", "--all")
    tool = Tool(tmp_path / "user", cache, ("--source", main, "--develop", "--until", "wheel"))
    assert tool.build()["wheel"] is None
    assert git(main, "status", "--porcelain") == "" and not (tool.work / "pytorch").exists()
    assert tool.reruns() == {}
    edit(main / "third_party/torch-xpu-ops/src/kernels/Negate.cpp", "-input", "-3 * input")
    assert ran(tool.build()) == ["source", "patch", "compile"]
    use = "cd / && python -c \"import minitorch; print(minitorch.run('negate', [1]))\""
    assert tool.run("shell", "--emulate", "--command", use).stdout == "[-3.0]\n"
    (main / "c10/new.cpp").touch()
    assert "configure" in tool.reruns()
    tool.run("clean", "--all")
    assert not (main / "build").exists() and (main / "c10/new.cpp").exists()


@pytest.mark.long
def test_companions_are_built_checkpointed_and_locked(can_build, cache, tmp_path):
    """The sample stands in for torch, and a few lines for each companion."""
    vision = tmp_path / "vision"
    setup = "import os, setuptools\nprint('Building torchvision without JPEG support')\n"
    setup += "setuptools.setup(name='torchvision', version=os.environ['BUILD_VERSION'], "
    script(
        vision / "setup.py",
        setup + "py_modules=['torchvision', 'torch'], install_requires=['torch==' + os.environ['PYTORCH_VERSION']])\n",
    )
    script(vision / "torch.py", "import minitorch\nrand = lambda *size: size\n")
    script(vision / "torchvision.py", "class ops:\n    nms = print\n")
    git(tmp_path, "init", "--quiet", vision)
    released = commit(vision)
    tool = Tool(tmp_path / "user", cache, ("--source", "sample", "--device", "cpu", "--with", "triton,vision"))
    mirrors = {
        "https://github.com/pytorch/vision.git": vision,
        "https://download.pytorch.org/whl/xpu": tmp_path / "index",
    }
    tool.settings(mirrors)

    project = tmp_path / "index/pytorch-triton-xpu"
    wheel = "pytorch_triton_xpu-3.1.0-py3-none-any.whl"
    script(project / "index.html", f'<!DOCTYPE html><a href="{wheel}">{wheel}</a>')
    with zipfile.ZipFile(project / wheel, "w") as triton:
        triton.writestr("triton/backends.py", "backends = ['intel']\n")
        for name, text in (
            ("METADATA", "Metadata-Version: 2.1\nName: pytorch-triton-xpu\nVersion: 3.1.0\n"),
            ("WHEEL", "Wheel-Version: 1.0\n"),
            ("RECORD", ""),
        ):
            triton.writestr(f"pytorch_triton_xpu-3.1.0.dist-info/{name}", text)
    assert "no ref `v0.20.1`" in tool.build(code=1)["error"]
    git(vision, "tag", "v0.20.1")
    done = tool.run("build", *tool.flags, "--json")
    result = json.loads(done.stdout)
    assert ran(result) == ["companions"] and "pytorch-triton-xpu is up to date" in done.stderr
    lock = json.loads(Path(result["lock"]).read_text())["companions"]
    assert (lock["vision"]["commit"], lock["triton"]["version"]) == (released, "3.1.0")
    assert len(list(tool.work.glob("dist/*.whl.spdx.json"))) == 3
    assert "built without JPEG decoding" in done.stderr

    again = tool.run("build", *tool.flags, "--redo", "companions").stdout
    assert "built without JPEG" in again and "up to date" not in again
    tool.run("clean", "--stage", "companions")
    assert not (tool.work / "companions").exists()
