"""The caches are never stale. Real icpx and ocloc, on a copy of the sample with one or two kernels."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import Tool, cache_that_borrows, edit, free_port, listening, on_a_copy, require, script, sh, wait_for

from xpubuild.cache.depfiles import write_depfile
from xpubuild.wheels.gpu_images import native_images

KERNELS = "ops/src/kernels"
FETCHED = ("toolchains/ocloc-*", "toolchains/cpu-runtime-*")
DEBIANS_OCLOC = "/usr/bin/ocloc"


def counts(result, kind):
    return tuple(result["cache"].get(kind, {"hits": 0, "misses": 0}).values())


@pytest.fixture(scope="module")
def redis():
    require("redis-server")
    port = free_port()
    argv = ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--requirepass", "hunter2", "--save", ""]
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL) as server:
        wait_for(lambda: listening(port))
        yield f"redis://hunter2@127.0.0.1:{port}"
        server.terminate()


@pytest.fixture(scope="module")
def built(toolchain, ocloc, cpu_runtime, cache, copy_sample, redis, tmp_path_factory):
    """Only this build writes to Redis."""
    top = tmp_path_factory.mktemp("caches")
    sample = copy_sample(top / "sample")
    for kernel in (sample / KERNELS).iterdir():
        if kernel.name != "Scale.cpp":
            kernel.rename(top / kernel.name)
    source = ("--source", sample / "main", "--xpu-ops", sample / "ops", "--toolchain", toolchain)
    flags = (*source, "--arch", "pvc", "--until", "compile")
    own_cache = cache_that_borrows(top / "cache", cache, *FETCHED)
    tool = Tool(top / "first", own_cache, flags, {"PATH": f"{top / 'bin'}:{os.environ['PATH']}"})
    tool.top, tool.sample = top, sample
    result = tool.build("--remote-cache", redis)
    assert [counts(result, kind) for kind in ("kernel", "link", "aot")] == [(0, 1)] * 3
    return tool


@pytest.fixture
def project(built):
    """Its source, its workdir and its cache are the test's to change."""
    with on_a_copy(built.top):
        yield built


def test_the_ops_get_each_kernels_headers_from_our_reader(built, tmp_path):
    reader = built.work / "env/wrappers/read-depfile.cmake"
    [script] = built.work.glob("pytorch/build/**/*Scale.cpp.o.cmake")
    assert str(reader) in script.read_text()
    assert '/ScaleHost.h"\n' in script.with_suffix(".depend").read_text()

    headers = ["/z.h", "/with space/#a.h", "/costs/$5/${HOME}.h"]
    write_depfile(str(tmp_path / "a.d"), "a b.o", headers)
    show = 'include(a.depend)\nfile(WRITE shown "${SYCL_DEPEND}")\n'
    (tmp_path / "show.cmake").write_text(show)
    cmake = built.work / "venv/bin/cmake"
    sh(cmake, "-Dinput_file=a.d", "-Doutput_file=a.depend", "-P", reader, cwd=tmp_path)
    sh(cmake, "-P", "show.cmake", cwd=tmp_path)
    assert (tmp_path / "shown").read_text().split(";") == sorted(headers)


def test_onednn_is_limited_by_the_jobs_and_not_by_the_machines_load(built):
    rules = (built.work / "pytorch/build/build.ninja").read_text()
    assert re.search(r"xpu_mkldnn_proj-build && cmake --build \. -j \d+ &&", rules)


def test_another_workdir_with_an_empty_cache_hits_through_redis(built, cache, redis, tmp_path):
    empty_cache = cache_that_borrows(tmp_path / "cache", cache, *FETCHED)
    other = Tool(tmp_path / "a much longer päth", empty_cache, built.flags)
    result = other.build("--remote-cache", redis)
    # Nothing of the kind `aot`: with the whole link at hand, ocloc is not asked.
    assert {kind: counts(result, kind) for kind in result["cache"]} == {
        "host": (6, 0),
        "kernel": (1, 0),
        "nested": (1, 0),
        "link": (1, 0),
    }
    assert other.run_kernel("scale", [1, 2]) == [2, 4]
    assert not sh("grep", "-rl", "hunter2", "--exclude-dir=venv", other.work, check=False).stdout


def test_a_checkout_with_its_own_ops_and_another_toolchain_path_shares_a_wheel_builds_results(
    project, moved_toolchain, tmp_path
):
    sample = shutil.copytree(project.sample, tmp_path / "sample", symlinks=True)
    source = ("--source", sample / "main", "--xpu-ops", sample / "ops", "--toolchain", moved_toolchain)
    other = Tool(tmp_path / "other", project.cache, (*source, "--develop", "--arch", "pvc", "--until", "compile"))
    result = other.build()
    assert [counts(result, kind) for kind in ("host", "kernel", "nested", "link")] == [(6, 0), (1, 0), (1, 0), (1, 0)]
    assert other.reruns() == {}

    # It is this toolchain's headers that count, whatever their times.
    header = moved_toolchain / "include/sycl/sycl.hpp"
    original = header.rename(header.with_suffix(".original"))
    try:
        header.write_text(f"{original.read_text()}\n#error edited\n")
        shutil.copystat(original, header)
        assert other.build(code=1)["failed_stage"] == "compile"
        assert "#error edited" in other.run("logs").stdout
    finally:
        original.replace(header)


@pytest.mark.parametrize(
    ("header", "old", "new", "expected"),
    [
        ("ScaleHost.h", "kHostOffset = 0", "kHostOffset = 100", [102, 104]),
        ("ScaleDevice.h", "kDeviceOffset = 0", "kDeviceOffset = 10", [12, 14]),
        ("ScaleFactor.h", "kFactor = 2", "kFactor = 3", [3, 6]),
    ],
)
def test_an_edit_to_any_header_changes_the_result(project, header, old, new, expected):
    edit(project.sample / "ops/src/ATen/xpu" / header, old, new)
    assert counts(project.build(), "kernel") == (0, 1)
    assert project.run_kernel("scale", [1, 2]) == expected


def test_a_new_kernel_and_a_nested_change_are_built_and_link_as_without_a_cache(project):
    shutil.copy(project.top / "Negate.cpp", project.sample / KERNELS)
    edit(project.sample / "main/third_party/ideep/mkl-dnn/src/prefix_sum.cpp", "+= values", "-= values")
    result = project.build()
    assert (counts(result, "kernel"), counts(result, "nested")) == ((0, 1), (0, 1))
    assert (project.run_kernel("negate", [1]), project.evaluate("minitorch.prefix_sum([1, 5])")) == ([-1], [1, 4])
    # Only the new kernel's image went to ocloc.
    assert counts(result, "aot") == (1, 1)

    device_object = next(project.work.glob("pytorch/build/**/*device_obj.o"))
    cached = device_object.read_bytes()
    assert len(list(native_images(cached))) == 2
    device_object.unlink()
    uncached = project.build("--no-compiler-cache", "--redo", "compile")
    assert counts(uncached, "link") == counts(uncached, "aot") == (0, 0)
    assert device_object.read_bytes() == cached


@pytest.mark.long
def test_kernels_from_two_workdirs_link_as_those_from_one(project, toolchain):
    """Scale.cpp comes from the cache. Negate.cpp is compiled here, in a workdir whose name sorts after the first's."""
    shutil.copy(project.top / "Negate.cpp", project.sample / KERNELS)
    second = Tool(project.top / "second", project.cache, project.flags)
    assert counts(second.build(), "kernel") == (1, 1)
    mixed = next(second.work.glob("pytorch/build/**/*device_obj.o")).read_bytes()
    project.build("--no-compiler-cache")
    assert mixed == next(project.work.glob("pytorch/build/**/*device_obj.o")).read_bytes()
    assert os.fsencode(toolchain) not in next(second.work.glob("pytorch/build/lib/*_kernels.so")).read_bytes()


def test_an_error_in_a_kernel_names_its_file_by_the_whole_path(project):
    script(project.sample / KERNELS / "Broken.cpp", '#include "Broken.h"\n')
    script(project.sample / KERNELS / "Broken.h", "#error unfinished\n")
    project.build(code=1)
    directory = project.work / "pytorch/third_party/torch-xpu-ops/src/kernels"
    log = project.run("logs").stdout
    assert f"from {directory}/Broken.cpp:1" in log and f"{directory}/Broken.h:1:2: error" in log


@pytest.mark.long
def test_a_further_gpu_is_compiled_for_alone_and_joined_as_ocloc_would(project, toolchain, ocloc):
    result = project.build("--arch", "pvc,bmg")
    assert [counts(result, kind) for kind in ("kernel", "link", "aot")] == [(0, 0), (0, 1), (1, 1)]

    build = project.work / "pytorch/build"
    link = sh(project.work / "venv/bin/ninja", "-t", "commands", "torch_xpu_ops", cwd=build).stdout
    [link] = [line for line in link.splitlines() if "-fsycl-link" in line]
    device_object = next(build.glob("**/*device_obj.o"))
    joined = device_object.read_bytes()
    device_object.unlink()
    plain_link = link.replace(str(project.work / "env/wrappers/sycl"), str(toolchain / "bin/icpx"))
    project.run("shell", "--command", plain_link)
    assert plain_link != link and device_object.read_bytes() == joined
    assert len(list(native_images(joined))) == 2
    # The compiler now drops its option for pvc, which is no reason to compile for bmg again.
    assert counts(project.build("--arch", "bmg"), "aot") == (1, 0)


def test_a_quick_build_emulates_fp64_only_for_a_gpu_without_it(project):
    def command():
        [record] = project.work.glob("pytorch/build/**/*Scale.cpp.o.json")
        return json.loads(record.read_text())["command"]

    result = project.build("--profile", "quick", "--until", "verify", "--no-emulate")
    assert "AOT images for pvc" in project.run("logs", "--stage", "verify").stdout and result["wheel"]
    assert project.run_kernel("scale", [1]) == [2]
    assert not list(project.work.glob("pytorch/build/lib.*"))
    assert any(word.startswith("-fsycl-host-compiler-options=") and " -O0" in word for word in command())
    assert "-fsycl-fp64-conv-emu" not in command()
    project.build("--arch", "pvc,dg2")
    assert "-fsycl-fp64-conv-emu" in command()


def test_only_a_quick_build_is_linked_by_lld_and_a_chosen_linker_stays(project):
    def by_lld(*flags):
        project.build(*flags)
        return {b"Linker: " in library.read_bytes() for library in project.work.glob("pytorch/build/lib/*.so")}

    assert by_lld() == {False}
    assert by_lld("--profile", "quick") == {True}
    assert by_lld("--set", "LDFLAGS=-fuse-ld=bfd") == {False}


def test_verify_finds_the_aot_images_and_misses_those_for_another_gpu(project, toolchain):
    # This build has only one of the kernels that verify would run.
    wheel = project.build("--until", "verify", "--no-emulate")["wheel"]
    log = project.run("logs", "--stage", "verify").stdout
    assert "AOT images for pvc" in log and "no executable stack" in log
    # For a wheel from elsewhere, the ocloc in the cache knows the GPUs by name. Without one, nothing passes.
    elsewhere = ("verify", "--wheel", wheel, "--toolchain", toolchain, "--arch", "dg2")
    assert "No library of the wheel holds an AOT image for" in project.json(*elsewhere, code=1)["error"]
    script(project.top / "bin/ocloc", "#!/bin/sh\nexit 1\n")
    assert "Cannot check whether the AOT images are for" in project.json(*elsewhere, code=1)["error"]


def test_a_new_header_that_hides_an_old_one_is_seen(project):
    hiding = project.sample / "main/third_party/ideep/include/first/ideep.h"
    edit(
        project.sample / "main/CMakeLists.txt",
        "PRIVATE third_party/ideep",
        "PRIVATE third_party/ideep/include/first third_party/ideep",
    )
    (hiding.parent).mkdir()
    (hiding.parent / "keep.txt").touch()
    project.build()
    hiding.write_text("namespace ideep { inline float sum(const float*, int) { return 42; } }\n")
    # Only the one file that includes it is compiled afresh, once its hit has proved stale, and only once.
    assert project.build("--target", "c10")["cache"] == {"host": {"hits": 1, "misses": 1}}
    (project.work / "pytorch/build/CMakeFiles/c10.dir/c10/sum.cpp.o").unlink()
    assert project.build()["cache"] == {"host": {"hits": 1, "misses": 0}}
    assert project.evaluate("minitorch.host_sum([1])") == 42


def test_a_header_that_hides_another_from_a_kernel_counts_through_the_shared_cache(project, cache, redis, tmp_path):
    """Every file that was read is as it was, so ccache alone would give the object that Redis has."""
    script(project.sample / "ops/src/sycl/sycl.hpp", "#error hidden\n")
    other = Tool(tmp_path / "other", cache_that_borrows(tmp_path / "cache", cache, *FETCHED), project.flags)
    assert other.build("--remote-cache", redis, code=1)["failed_stage"] == "compile"
    assert "#error hidden" in other.run("logs").stdout


def test_a_header_that_hides_another_from_onednn_counts(project):
    directory = project.sample / "main/third_party/ideep/mkl-dnn/src"
    source = directory / "prefix_sum.cpp"
    source.write_text('#include "stddef.h"\n' + source.read_text())
    project.build()
    script(directory / "stddef.h", '#include <stddef.h>\n[[gnu::used]] static const char* mark = "MARK:hiding";\n')
    assert counts(project.build(), "nested") == (1, 1)
    assert b"MARK:hiding" in (project.work / "pytorch/minitorch/lib/libminitorch_xpu.so").read_bytes()


def test_a_new_ocloc_misses_and_a_dead_server_does_no_harm(project, ocloc):
    own_ocloc = script(project.top / "bin/ocloc", f'#!/bin/sh\n# version 1\nexec {ocloc} "$@"\n')
    assert "ocloc changed" in project.reruns()["env"]
    result = project.build("--remote-cache", f"redis://127.0.0.1:{free_port()}")
    assert [counts(result, kind) for kind in ("kernel", "link", "aot")] == [(1, 0), (0, 1), (0, 1)]

    # Another one in the same place.
    edit(own_ocloc, "version 1", "version 1.1")
    assert "ocloc changed" in project.reruns()["env"]
    result = project.build()
    assert [counts(result, kind) for kind in ("kernel", "link", "aot")] == [(1, 0), (0, 1), (0, 1)]


def test_a_new_compiler_misses_and_a_damaged_entry_is_not_served(project):
    probe = ["shell", "--command", "cd ../probe && ../env/wrappers/nested icpx -MD -MF x.d -c x.cpp -o x.o && nm x.o"]
    (project.work / "probe/x.cpp").write_text("int answer() { return 42; }\n")
    statistics = project.work / "env/statistics/nested.log"

    def hit():
        statistics.unlink(missing_ok=True)
        assert "answer" in project.run(*probe).stdout
        return "direct_cache_hit" in statistics.read_text()

    assert [hit(), hit()] == [False, True]
    newest = max(project.cache.glob("ccache/*/*/*R"), key=lambda path: path.stat().st_mtime_ns)
    newest.write_bytes(newest.read_bytes()[:-40])
    assert [hit(), hit()] == [False, True]
    config = project.work / "env/wrappers/launcher.json"
    edit(config, json.loads(config.read_text())["identities"]["sycl"], "anothercompiler")
    assert [hit(), hit()] == [False, True]


def test_debians_own_ocloc_is_blamed_by_the_probe_and_cached_on_spirv_that_it_accepts(project):
    require(DEBIANS_OCLOC)
    # Where it is, xpubuild passes it over. In a directory of the user's, it is the user's choice.
    (project.top / "bin").mkdir()
    (project.top / "bin/ocloc").symlink_to(DEBIANS_OCLOC)
    result = project.build(code=1)
    # It is too old for this compiler's SPIR-V, which the probe must find and blame on it.
    assert result["failed_stage"] == "probe" and "ocloc" in result["error"] and "--arch none" in result["fix"]
    assert result["findings"][0]["kind"] == "aot-compiler-crash"
    directory = project.work / "probe"
    (directory / "k.cl").write_text("kernel void twice(global float* x) { x[get_global_id(0)] *= 2; }\n")
    sh(DEBIANS_OCLOC, "-file", "k.cl", "-device", "pvc", "-output", "k", "-output_no_suffix", cwd=directory)
    statistics = project.work / "env/statistics/aot.log"
    statistics.unlink()
    line = (
        "cd ../probe && for out in a b; do ../env/wrappers/aot/ocloc -output $out "
        "-file k.spv -output_no_suffix -spirv_input -device pvc; done"
    )
    project.run("shell", "--command", line)
    sh(
        DEBIANS_OCLOC,
        "-output",
        "c",
        "-file",
        "k.spv",
        "-output_no_suffix",
        "-spirv_input",
        "-device",
        "pvc,",
        cwd=directory,
    )
    assert statistics.read_text().count("direct_cache_hit") == 1
    assert (directory / "a").read_bytes() == (directory / "b").read_bytes() == (directory / "c").read_bytes()


@pytest.fixture
def on_cpu(can_build, cache, tmp_path):
    require("ccache")
    return Tool(tmp_path, cache, ("--source", "sample", "--device", "cpu", "--no-compiler-cache"))


def test_a_compiler_killed_for_memory_still_ends_in_a_wheel(on_cpu):
    # g++ runs the first cc1plus that -B offers; this one dies once, as under the OOM killer.
    real = sh("g++", "-print-prog-name=cc1plus").stdout.strip()
    mark = on_cpu.directory / "killed"
    script(
        on_cpu.directory / "oom/cc1plus",
        f'#!/bin/sh\ncase "$*" in *sum.cpp*) mkdir {mark} 2>/dev/null && kill -9 $$;; esac\nexec {real} "$@"\n',
    )
    result = on_cpu.build("--jobs", "2", "--set", f"CXXFLAGS=-B{on_cpu.directory}/oom", "--until", "wheel")
    assert mark.exists() and Path(result["wheel"]).exists() and result["jobs"] == 1
    assert "killed for memory" in on_cpu.run("logs", "--stage", "compile").stdout
    assert "MAX_JOBS='1'" in on_cpu.run("env").stdout


def test_a_real_distccd_takes_jobs_and_a_dead_one_does_no_harm(on_cpu):
    require("distcc", "distccd")
    port = free_port()
    argv = ["distccd", "--daemon", "--no-detach", "--listen", "127.0.0.1", "--allow", "127.0.0.1", "--port", str(port)]
    argv += ["--enable-tcp-insecure", "--log-stderr", "--log-level", "info"]
    flags = ("--distcc", f"127.0.0.1:{port}/2", "--until", "compile")
    with subprocess.Popen(argv, stderr=subprocess.PIPE, text=True) as server:
        try:
            wait_for(lambda: listening(port))
            on_cpu.build(*flags)
        finally:
            server.terminate()
        assert "COMPILE_OK" in server.stderr.read()
    on_cpu.run("clean")
    on_cpu.build(*flags)
    assert on_cpu.evaluate("minitorch.host_sum([1, 2])") == 3
