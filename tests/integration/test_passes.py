"""A kernel whose passes and link xpubuild runs is the kernel that the real compiler makes alone."""

import os
import subprocess

import pytest
from harness import sh

from xpubuild.cache import link_steps, running
from xpubuild.cache.link_steps import run_link
from xpubuild.cache.passes import plan_of, run_passes, steps_in
from xpubuild.config import recipes

EMULATION = "-fsycl-fp64-conv-emu"
# With the emulation, the first kernel needs no fp64 in its AOT image, and so shares no image with the second.
KERNELS = """#include <sycl/sycl.hpp>
struct Narrow { const double* in; float* out; void operator()(sycl::nd_item<1>) const { *out = float(*in); } };
struct Triple { double* value; void operator()(sycl::nd_item<1>) const { *value *= FACTOR; } };
void launch(sycl::handler& handler, double* wide, float* narrow) {
  handler.parallel_for<Narrow>(sycl::nd_range<1>(1, 1), Narrow{wide, narrow});
  handler.parallel_for<Triple>(sycl::nd_range<1>(1, 1), Triple{wide});
}
"""
BROKEN_IN_ONE_PASS = "#if {condition}\n#error it is broken\n#endif\n"


@pytest.fixture
def icpx(toolchain, tmp_path, monkeypatch):
    directory = tmp_path / "a b"
    directory.mkdir()
    monkeypatch.chdir(directory)
    monkeypatch.setattr(running, "HERE", str(tmp_path))
    return [str(toolchain / "bin/icpx"), "-fsycl", "-fsycl-targets=spir64_gen,spir64", "-fPIC"]


def compile_of(icpx, source, *flags):
    with open("k.cpp", "w") as file:
        file.write(source)
    host = ("-fsycl-host-compiler=g++", "-fsycl-host-compiler-options=-w -DFACTOR=3")
    return [*icpx, *flags, *host, "-DFACTOR=3", "-c", "k.cpp", "-MD", "-MF", "k.d", "-o", "k.o"]


def passes_in_turn(command):
    """Gives the exit code, and how many device passes did not run beside the others."""
    steps = []
    code = run_passes(command, lambda step: steps.append(step) or subprocess.call(step))
    assert sorted(set(os.listdir()) - {"k.d", "k.d.unused", "k.o", "linked.o"}) == ["k.cpp"]
    return code, sum("-fsycl-is-device" in step for step in steps)


@pytest.mark.parametrize(
    ("flags", "idle_jobs", "passes"),
    [([], 0, 1), ([EMULATION], 1, 1), pytest.param([EMULATION], 0, 2, marks=pytest.mark.long)],
)
def test_the_images_and_the_hosts_code_are_the_compilers_own(icpx, ocloc, monkeypatch, flags, idle_jobs, passes):
    monkeypatch.setenv("PATH", f"{ocloc.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("_XPUBUILD_SLOTS", str(idle_jobs))

    def result(link):
        assert link([*icpx, *flags, "-fsycl-link", "k.o", "-Xs", "-device pvc", "-o", "linked.o"]) == 0
        made = [sh("sha256sum", "linked.o", "k.d").stdout, sh("objdump", "--disassemble", "--reloc", "k.o").stdout]
        sh("rm", "k.o", "k.d", "linked.o")
        return made

    icpx.append("-w")
    command = compile_of(icpx, KERNELS, *flags)
    sh(*command)
    expected = result(subprocess.call)
    assert passes_in_turn(command) == (0, passes)
    monkeypatch.setenv("_XPUBUILD_SLOTS", "2")
    assert result(run_link) == expected


def test_a_link_runs_no_busy_loop_and_stops_at_an_error_of_ocloc(icpx, ocloc, monkeypatch, capfd):
    monkeypatch.setenv("PATH", f"{ocloc.parent}:{os.environ['PATH']}")
    ran = []
    monkeypatch.setattr(link_steps, "call", lambda step: ran.append(os.path.basename(step[0])) or running.call(step))
    assert passes_in_turn(compile_of([*icpx, "-w"], KERNELS))[0] == 0
    assert run_link([*icpx, "-fsycl-link", "k.o", "-Xs", "-device no-such-gpu", "-o", "linked.o"]) != 0
    assert "ocloc" in ran and {"llvm-foreach", "clang-offload-wrapper"}.isdisjoint(ran)
    assert "icpx: error: gen compiler command failed" in capfd.readouterr().err and not os.path.exists("linked.o")


@pytest.mark.parametrize("condition", ["1", "defined __SYCL_DEVICE_ONLY__", "!defined __SYCL_DEVICE_ONLY__"])
@pytest.mark.parametrize("flags", [[], [EMULATION]])
def test_an_error_is_shown_once_and_leaves_no_object(icpx, capfd, condition, flags):
    code, _ = passes_in_turn(compile_of(icpx, BROKEN_IN_ONE_PASS.format(condition=condition), *flags))
    assert code == 1 and not os.path.exists("k.o")
    assert capfd.readouterr().err.count("k.cpp:2:2: error") == 1


def test_an_error_of_the_pass_beside_the_others_is_shown(icpx, capfd):
    only_for_aot = ("-Xsycl-target-frontend=spir64_gen", "-DAOT")
    code, _ = passes_in_turn(compile_of(icpx, BROKEN_IN_ONE_PASS.format(condition="AOT"), *only_for_aot))
    assert code == 1 and "error: it is broken" in capfd.readouterr().err


@pytest.mark.parametrize(("flag", "outcome"), [("-fno-such-option", (1, 0)), ("-lunused", (0, 1))])
def test_what_the_driver_says_of_an_option_is_shown_once(icpx, capfd, flag, outcome):
    assert passes_in_turn(compile_of(icpx, "", flag)) == outcome
    assert capfd.readouterr().err.count(flag) == 1


def test_an_argument_comes_back_from_the_plan_as_it_was_given(icpx):
    macro = r'TEXT="a $b `c` é"'
    assert macro in steps_in(plan_of(compile_of(icpx, "", f"-D{macro}"), os.getcwd()))[1]


def test_the_recipes_know_which_gpus_have_fp64(ocloc, tmp_path):
    said = {}
    for gpu in recipes.gpus().gpus:
        query = ("query", "CL_DEVICE_EXTENSIONS", "-device", gpu.targets[0])
        answer = subprocess.run([ocloc, *query], cwd=tmp_path, capture_output=True, text=True)
        if answer.returncode == 0:
            said[gpu] = "cl_khr_fp64" in answer.stdout
    assert set(said.values()) == {True, False}
    assert [gpu.family for gpu, has_fp64 in said.items() if gpu.fp64 != has_fp64] == []
