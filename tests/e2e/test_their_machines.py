"""Whole builds with the user's own toolchain, compiler, distro and environment."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from harness import Tool, commit, conda_create, git, ran, require, script, sh
from site_mock import as_distro, write_oneapi

STAGES = ["system", "source", "patch", "toolchain", "python", "env", "probe", "configure", "compile", "wheel", "verify"]
WITHOUT_LIBRARIES = ("--set", "USE_ONEMKL_XPU=0", "--set", "USE_XCCL=0", "--set", "USE_SYCLTLA=0", "--no-pti")


@pytest.fixture
def user(toolchain, cache, copy_sample, tmp_path):
    tool, sample = Tool(tmp_path / "user", cache), copy_sample(tmp_path / "sample")
    tool.checkout, tool.ops = sample / "main", sample / "ops"
    tool.flags = ("--source", tool.checkout, "--xpu-ops", tool.ops)
    return tool


def python_of(environment, code, *launcher):
    return sh(*launcher, environment / "bin/python", "-c", code, env={}, cwd="/").stdout.strip()


@pytest.mark.long
def test_on_an_unknown_distro_with_the_sites_oneapi_given_in_three_ways(user, toolchain):
    require("bwrap")
    as_distro(user, "ID=arch\n")
    root = write_oneapi(user.directory / "oneapi", "2024.2", toolchain, ("umf/0.9", "tcm/1.2"))
    user.flags += ("--torch", "2.6")
    result = user.build("--toolchain", root)
    assert ran(result) == STAGES and result["ran_on"] == "emulated"
    for path in ("compiler/latest", "setvars.sh"):
        again = user.build("--toolchain", root / path)
        assert (ran(again), again["wheel"]) == ([], result["wheel"])


@pytest.mark.long
def test_a_tree_that_is_newer_than_the_recipes(user):
    git(user.checkout, "switch", "scikit-build-core")
    (user.checkout / "version.txt").write_text("2.17.0a0\n")
    commit(user.checkout)
    result = user.build("--toolchain", "2025.3", *WITHOUT_LIBRARIES)
    assert ran(result) == STAGES and Path(result["wheel"]).name.startswith("minitorch-2.17.0a0+xpu")
    plan = user.json("plan", "--lock", result["lock"], "--workdir", "elsewhere")
    assert plan["toolchain"] == {"name": "dpcpp", "version": "2025.3.2", "method": "conda"}


@pytest.mark.long
def test_condas_gcc_by_its_bare_name(user, once):
    prefix = once("conda-gxx", lambda directory: conda_create(directory, "gxx_linux-64=13"))
    user.env = {"PATH": f"{prefix}/bin:{os.environ['PATH']}"}
    result = user.build("--set", "CXX=x86_64-conda-linux-gnu-g++")
    assert json.loads(Path(result["lock"]).read_text())["compilers"]["host"]["version"].startswith("13.")
    # The module need not be loaded in the next shell.
    user.env, user.flags = {}, ()
    assert ran(user.build()) == []


@pytest.mark.long
def test_into_a_conda_environment_with_a_free_threaded_python(user, tmp_path):
    environment = tmp_path / "conda"
    conda_create(environment, "python=3.13", "python-freethreading")
    user.env = {"PATH": f"{os.environ['PATH']}:{environment}/bin"}
    assert f"{environment}/bin/python3.13t" in user.run("plan", *user.flags, "--python", "3.13t").stdout
    assert "python-freethreading" not in user.run("plan", *user.flags, "--python", "3.13").stdout
    assert "cp313t" in user.build("--into", environment)["wheel"]
    assert python_of(environment, "import minitorch; print(minitorch.xpu_is_compiled())") == "True"


def test_a_wheel_goes_into_a_venv_and_shell_has_it_with_none_of_our_flags(user, tmp_path):
    environment = tmp_path / "my venv"
    sh(sys.executable, "-m", "venv", "--without-pip", environment)
    assert ran(user.build("--into", environment))[-1] == "install" and ran(user.build("--into", environment)) == []
    assert python_of(environment, "import minitorch; print(minitorch.xpu_is_compiled())") == "True"
    loaded = "print('libsycl' in open('/proc/self/maps').read())"
    assert python_of(environment, loaded) == "False"
    emulator = user.run("shell", "--emulate", "--command", 'echo "${LD_LIBRARY_PATH%%:*}/emulate"').stdout.strip()
    assert python_of(environment, "import minitorch; print(minitorch.run('negate', [2]))", emulator) == "[-2.0]"

    script(user.directory / "mine.py", "import minitorch; print(minitorch.__file__, minitorch.run('negate', [2]))")
    said = user.run("shell", "--emulate", "--", "python", "mine.py").stdout
    assert "verify/venv" in said and said.endswith("[-2.0]\n")
    project = (
        "project(P CXX)\nfind_library(C10 c10 REQUIRED)\nadd_executable(p p.cpp)\ntarget_link_libraries(p ${C10})\n"
    )
    script(user.directory / "CMakeLists.txt", f"cmake_minimum_required(VERSION 3.19)\n{project}")
    script(
        user.directory / "p.cpp",
        'extern "C" const char* minitorch_source_file(); int main() { return !minitorch_source_file(); }',
    )
    line = "cmake -B b -DCMAKE_BUILD_TYPE=Debug . && cmake --build b --verbose && b/p && nm b/p"
    said = user.run("shell", "--", "sh", "-c", line).stdout
    assert "T main" in said and not [
        flag for flag in ("-Wno-error", "prefix-map", "wrappers", "build-id") if flag in said
    ]

    # The next torch must not get this build's libraries.
    pip = (user.work / "venv/bin/python", "-m", "pip", "--python", environment / "bin/python")
    sh(*pip, "uninstall", "--yes", "minitorch")
    assert not list(environment.glob("lib/*/site-packages/_xpubuild*"))
    assert ran(user.build("--into", environment)) == ["install"]


@pytest.mark.parametrize("branch", ["main", "scikit-build-core"])
@pytest.mark.long
def test_a_checkout_in_a_venv_with_the_ops_tests_and_gdb(user, tmp_path, branch):
    require("bwrap", "gdb")
    git(user.checkout, "switch", branch)
    environment = tmp_path / "venv"
    sh(sys.executable, "-m", "venv", environment)
    ops = shutil.move(user.ops, user.directory / "ops")
    user.flags = ("--source", user.checkout, "--xpu-ops", ops, "--develop", "--into", environment)
    user.build(
        "--emulate", "--test", 'cd "$XPUBUILD_SOURCE_DIR/third_party/torch-xpu-ops/test/xpu" && python test_ops_xpu.py'
    )
    with (user.checkout / "minitorch/__init__.py").open("a") as file:
        file.write("EDITED = True\n")
    assert python_of(environment, "import minitorch as m; print(m.EDITED, m.xpu_is_compiled())") == "True True"
    assert "minitorch" in sh(environment / "bin/pip", "list").stdout
    assert (
        "minitorch_host_sum"
        in sh("nm", python_of(environment, "import minitorch; print(minitorch._host._name)")).stdout
    )

    in_the_ops = Tool(ops / "test/xpu", user.cache)
    assert "OK" in in_the_ops.run("shell", "--emulate", "--", "python", "test_ops_xpu.py").stderr
    (ops / "test/xpu/xpubuild.toml").unlink()

    files = (user.checkout / "c10/sum.cpp", ops / "src/kernels/Negate.cpp", *user.checkout.glob("aten/**/cpu/*.cpp"))
    result = user.build(*(f"--debug-file={file}" for file in files), "--until", "wheel")
    assert [sum(result["cache"][kind].values()) for kind in ("host", "kernel")] == [2, 1]
    commands = ["set breakpoint pending on", "break sum.cpp:3", "break Negate.cpp:7", "run", "continue", "print count"]
    commands.append("list FillKernel.cpp:1,1")
    gdb = ["gdb", "-batch", "-nx", *(f"-ex={command}" for command in commands), "--args", "python", "-c"]
    said = user.run("shell", "--", *gdb, "import minitorch; minitorch.host_sum([1, 2])").stdout
    assert "static bool added" in said and "return ideep::sum" in said and "$1 = 2" in said
    assert "minitorch_cpu_kernel_file()" in said
    user.run("clean", "--all")
    assert not (user.work / "scratch").exists()


@pytest.mark.long
def test_a_wheel_gets_the_manylinux_tag_that_it_meets(tiny):
    script(tiny.directory / "image.toml", 'format = 1\nextends = "linux"\ntags_manylinux = true\n')
    tiny.flags = ("--source", tiny.checkout, "--device", "cpu", "--distro", "image.toml")
    assert "manylinux_2_34" not in tiny.build()["wheel"]
    # glibc 2.34 took this function over from libpthread.
    code = "#include <pthread.h>\nint detach(pthread_t thread) { return pthread_detach(thread); }\n"
    script(tiny.checkout / "c10/parts/threads.cpp", code)
    assert tiny.build()["wheel"].endswith("-manylinux_2_34_x86_64.whl")
