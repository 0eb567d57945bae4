"""The sample's kernels on the emulated device, which is Intel's real OpenCL runtime."""

import math
import os
import re
import zipfile
from pathlib import Path

import pytest
from harness import Tool, cache_that_borrows, edit, on_a_copy, ran, require, sh

from xpubuild.templates import TEMPLATES

SEES_THE_DEVICE = "python -I -c \"import minitorch; exit(minitorch.device_name() != 'Emulated XPU')\""


@pytest.fixture(scope="module")
def built(toolchain, cpu_runtime, cache, copy_sample, tmp_path_factory):
    """With upstream's AOT options, for which the runtime itself refuses a kernel."""
    top = tmp_path_factory.mktemp("emulation")
    sample = copy_sample(top / "sample")
    (cache / "ccache").mkdir(exist_ok=True)
    own_cache = cache_that_borrows(top / "a cache", cache, "ccache", "toolchains/ocloc-*", "toolchains/cpu-runtime-*")
    flags = ("--source", sample / "main", "--xpu-ops", sample / "ops", "--toolchain", toolchain, "--arch", "pvc")
    tool = Tool(top / "user", own_cache, flags)
    tool.top, tool.ops, tool.first = top, sample / "ops", tool.build()
    return tool


@pytest.fixture
def copy(built):
    with on_a_copy(built.top):
        yield built


def kept_kernels(tool):
    return {path: path.stat().st_ino for path in tool.cache.glob("emulated-kernels/*/*")}


def test_verify_runs_the_kernels_and_never_calls_that_a_gpu(built):
    assert built.first["ran_on"] == "emulated"
    again = built.run("build")
    assert "Everything is up to date" in again.stdout and "emulated device. Nothing ran on a GPU." in again.stdout
    assert built.json("build")["ran_on"] == "emulated"
    assert "ran on     an emulated device, and no GPU" in built.run("report", "--dry").stdout


def test_each_kernel_is_compiled_alone_and_kept_and_a_damaged_one_is_compiled_again(copy):
    kept = kept_kernels(copy)
    # These two share an image.
    [softmax] = [code for code in map(Path.read_bytes, kept) if b"7Softmax" in code]
    assert len(kept) == 7 and b"6Square" not in softmax
    assert copy.run_kernel("softmax", [0, math.log(3)]) == pytest.approx([0.25, 0.75])
    assert kept_kernels(copy) == kept

    for path in kept:
        path.write_bytes(path.read_bytes()[:-100] + bytes(100))
    assert copy.run_kernel("square", [3]) == [9]
    assert len(kept.items() - kept_kernels(copy).items()) == 1


def test_only_a_kernel_whose_work_items_cooperate_is_vectorised_and_as_wide_as_on_a_gpu(built):
    # Such a name is that of a function's vector form, with its width.
    found = [re.findall(rb"_ZGV\wN(\d+)u+_(\w+)", path.read_bytes()) for path in kept_kernels(built)]
    assert {name for names in found for name in names} == {(b"16", b"_ZTS7Softmax")}


def test_a_kernel_that_was_not_used_for_a_month_is_dropped(copy):
    for path in kept_kernels(copy):
        os.utime(path, (0, 0))
    copy.run_kernel("negate", [1])
    assert len(kept_kernels(copy)) == 1


def test_only_the_flag_gives_the_device_to_tests_and_it_changes_no_wheel(copy):
    rejected = copy.build("--test", SEES_THE_DEVICE, code=1)
    assert (rejected["rejected"]["by"], rejected["ran_on"]) == ("test", "emulated")
    result = copy.build("--test", SEES_THE_DEVICE, "--emulate")
    assert (ran(result), result["wheel"], result["ran_on"]) == (["verify"], copy.first["wheel"], "emulated")


def test_a_kernel_that_is_wrong_only_in_a_full_work_group_fails_verify(copy):
    edit(copy.ops / "src/kernels/Negate.cpp", "-input[index]", "index == 63 ? 0 : -input[index]")
    result = copy.build(code=1)
    assert (result["failed_stage"], result["wheel"], result["ran_on"]) == ("verify", None, "nothing")
    assert "The kernel negate gives 0.0" in copy.run("logs").stdout


def test_a_kernel_may_write_a_little_past_its_local_memory_as_on_a_gpu(copy):
    spill = "for (int past = 0; past < 200; ++past) (&sums[0])[sums.size() + past] = -1;"
    edit(copy.ops / "src/kernels/Powers.cpp", "float total = 0;", f"{spill} float total = 0;")
    assert copy.build()["ran_on"] == "emulated"


def verify(tool, wheel, *flags, code=0):
    return tool.json("verify", "--wheel", wheel, "--toolchain", tool.flags[5], *flags, code=code)


def test_a_wheel_without_spirv_passes_with_nothing_run_unless_emulation_is_asked_for(built, tmp_path):
    require("objcopy")
    wheel = tmp_path / Path(built.first["wheel"]).name
    with zipfile.ZipFile(built.first["wheel"]) as whole, zipfile.ZipFile(wheel, "w") as changed:
        for name in whole.namelist():
            file = whole.extract(name, tmp_path / "files")
            if name.endswith(".so"):
                sh("objcopy", "--rename-section", "__CLANG_OFFLOAD_BUNDLE__sycl-spir64=.other", file)
            changed.write(file, name)
    verdict = verify(built, wheel)
    assert (verdict["status"], verdict["ran_on"], verdict["gpu"]) == ("ok", "nothing", "")
    assert "no SPIR-V" in verify(built, wheel, "--emulate", code=1)["error"]


def test_a_device_that_fails_its_proof_does_not_fail_the_wheel(copy):
    [launcher] = copy.cache.glob("toolchains/emulator-*/emulate")
    # The runtime then ignores the size of the kernel's work-groups, and computes wrongly without a word.
    edit(launcher, 'exec "$@"', 'CL_CONFIG_CPU_FORCE_WORK_GROUP_SIZE=32 exec "$@"')
    done = copy.run("build", "--redo", "verify")
    assert "fails on a kernel whose answer is known" in " ".join(done.stdout.split())
    assert copy.json("build")["ran_on"] == "nothing"
    assert "The device computes exp(" in copy.run("shell", "--emulate", "--", "true", code=3).stderr


def test_a_runtime_that_cannot_be_fetched_does_not_fail_the_wheel(built, tmp_path):
    offline = Tool(tmp_path / "user", tmp_path / "cache", built.flags, {"PIP_FIND_LINKS": str(tmp_path)})
    verdict = verify(offline, built.first["wheel"], "--offline")
    assert (verdict["status"], verdict["ran_on"]) == ("ok", "nothing")


def test_the_toolchains_own_cpu_device_computes_rightly_in_a_plain_shell(built):
    """On a processor that it does not know, it gives about 98,000 for exp(1) unless it is told what to assume."""
    assert built.run("shell", "--", "python", TEMPLATES / "emulator/proof.py").stdout == ""


def test_it_is_refused_for_windows(tool):
    assert "--emulate is for Linux" in tool.run("plan", "--distro", "windows", "--emulate", code=2).stderr
