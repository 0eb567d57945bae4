"""What `explain` concludes from the names in a line, and from the install that the log shows."""

import io
import re
import shlex
from pathlib import Path

import pytest

from xpubuild.diagnose.explain import circumstances, versions
from xpubuild.diagnose.explain.advice import Facts, known_causes
from xpubuild.diagnose.explain.describe import in_full
from xpubuild.diagnose.explain.lookups import files, requirements, signals, sources, statuses, symbols
from xpubuild.diagnose.explain.root_cause import explain_stream
from xpubuild.diagnose.explain.rules import load_rules
from xpubuild.files import MEGABYTE

TABLES = [module.table for module in (files, requirements, signals, sources, statuses, symbols)]
NO_GPU = "RuntimeError: No XPU devices are available."
MISSING = "ImportError: {}: cannot open shared object file: No such file or directory"
SYMBOL = "ImportError: /v/lib/{}: undefined symbol: {}"


def explain(log):
    return explain_stream(io.BytesIO(log.encode()))


def first(log):
    return explain(log)[0]


@pytest.mark.parametrize(
    ("log", "kind", "words"),
    [
        (
            MISSING.format("libsycl.so.8"),
            "sycl-runtime-major-mismatch",
            ["oneAPI 2025", "2.6 to 2.12", "dpcpp-cpp-rt (pip)"],
        ),
        (
            MISSING.format("libmkl_sycl_dft.so.4"),
            "oneapi-runtime-lib-missing",
            ["oneMKL", "oneAPI 2024", "(apt, dnf, zypper)"],
        ),
        (MISSING.format("libhwloc.so.15"), "oneapi-runtime-lib-missing", ["TCM", "tcmlib (pip)", "hwloc-libs (dnf)"]),
        ("\tlibigdfcl.so.2 => not found", "igc-missing", ["IGC", "libigdfcl2"]),
        (
            "Cannot start because sycl7.dll was not found.",
            "sycl-runtime-major-mismatch",
            ["2024", "(pip) or", "setvars.bat"],
        ),
        (
            "a.cpp:1:10: fatal error: oneapi/ccl.hpp: No such file or directory",
            "oneapi-env-not-sourced",
            ["oneccl-devel"],
        ),
        ("m.c(1): fatal error C1083: Cannot open include file: 'crtdbg.h'", "msvc-missing", ["vcvars64"]),
        ("/usr/bin/ld: cannot find -lze_loader", "level-zero-headers-missing", ["libze-dev (apt)"]),
        ("bash: ocloc: command not found", "ocloc-missing", ["intel-ocloc"]),
        (MISSING.format("libother.so.3"), "library-missing", ["libother.so.3"]),
        ("ModuleNotFoundError: No module named 'triton.backends'", "triton-mismatch", ["triton.backends"]),
        (
            SYMBOL.format("libccl.so.1", "_ZN4sycl3_V15queue4waitEv"),
            "mixed-oneapi-versions",
            ["SYCL runtime", "libccl.so.1"],
        ),
        (SYMBOL.format("_C.so", "_ZN3c106detail4failEPKc"), "extension-abi-mismatch", ["belongs to torch", "_C.so"]),
        (SYMBOL.format("_C.so", "_ZN3c106detail4failERKSs"), "extension-abi-mismatch", ["C++11 ABI"]),
        (SYMBOL.format("libtorch_xpu.so", "_ZN2at6native3xpu3addEv"), "source-error", ["out of step"]),
        (SYMBOL.format("libigdrcl.so", "OpenSomething"), "driver-parts-mismatch", ["libigdrcl.so"]),
        (
            "a.so: /l/libc.so.6: version `GLIBC_2.38' not found (required by /v/b.so)",
            "glibc-too-old",
            ["b.so was built"],
        ),
        ("/lib64/libc.so.6: version `GLIBC_2.38' not found", "glibc-too-old", ["the program was built"]),
        ("x failed with error: 39 (UR_RESULT_ERROR_OUT_OF_DEVICE_MEMORY)", "gpu-out-of-memory", ["too little memory"]),
        ("RuntimeError: level_zero backend failed with error: 20", "device-lost", ["UR_RESULT_ERROR_DEVICE_LOST"]),
        (
            "InductorError: Triton Error [ZE]: 0x70000004",
            "kernel-build-failed",
            ["ZE_RESULT_ERROR_MODULE_BUILD_FAILURE"],
        ),
        ("zeInit error: 78000001", "no-xpu-device", ["ZE_RESULT_ERROR_UNINITIALIZED"]),
        ("onednn_verbose,error,level_zero,errcode 1879048193", "device-lost", ["ZE_RESULT_ERROR_DEVICE_LOST"]),
        ("Native API failed. Native API returns: -999 (Unknown PI error)", "driver-error", ["PI_ERROR_UNKNOWN"]),
        ("RuntimeError: An OpenCL error occurred: -5", "gpu-out-of-resources", ["CL_OUT_OF_RESOURCES"]),
        ("conv failed with status dnnl_unimplemented", "onednn-unsupported", ["no implementation"]),
        ("worker exited with code -9", "out-of-memory", ["memory"]),
        ("Process finished with exit code -1073741795 (0xC000001D)", "illegal-instruction", ["AVX"]),
        ("ERROR: exit status 139", "crash", ["bad address"]),
        ("Bus error (core dumped)", "bus-error", ["/dev/shm"]),
        ("ERROR: No matching distribution found for Oneccl_Bind_PT==2.1", "pip-no-distribution", ["Intel's index"]),
        (
            "× No solution found when resolving dependencies:\n╰─▶ Because a==1.0 depends on umf==0.9.1 and\n"
            "    torch==2.8.0+xpu depends on umf==0.10.0, we can conclude that they are incompatible.",
            "pip-conflict",
            ["a==1.0 needs umf==0.9.1, but torch==2.8.0+xpu needs umf==0.10.0"],
        ),
        (
            "/p/third_party/torch-xpu-ops/src/A.cpp:3:1: error: no matching function",
            "source-error",
            ["(1) PyTorch and torch-xpu-ops"],
        ),
        (r"C:\p\c10\xpu\A.cpp(3): error C2143: syntax error", "source-error", ["(1) This commit of PyTorch"]),
        ("/p/third_party/kineto/a.cpp:3:1: error: no matching function", "source-error", ["Kineto"]),
    ],
)
def test_a_name_is_looked_up(log, kind, words):
    finding = first(log)
    assert finding.kind == kind
    assert [word for word in words if word not in f"{finding.cause} {finding.fix}"] == []


def test_a_harmless_name_hides_no_later_one():
    log = "\n".join([MISSING.format("libother.so.3"), MISSING.format("libsvml.so")])
    assert [finding.kind for finding in explain(log)] == ["library-missing", "oneapi-runtime-lib-missing"]


def test_a_line_with_several_causes_lists_them_each_with_its_check():
    finding = first(NO_GPU)
    assert not finding.sure and len(finding.causes) > 1
    for number, possible in enumerate(finding.causes, 1):
        assert f"({number}) {possible.cause}" in finding.cause
        assert f"({number}) {possible.check} {possible.fix}" in finding.fix
    text = in_full([finding])
    assert "  2. " in text and text.count("Check: ") == len(finding.causes)


@pytest.mark.parametrize(
    ("above", "likeliest"),
    [
        ("", "compute driver is missing"),
        ('File "/home/u/miniforge3/envs/x/lib/torch/xpu/__init__.py", line 1', "libstdc++"),
        ("$ docker run image", "render group"),
        ("ONEAPI_DEVICE_SELECTOR=level_zero:3", "variable hides"),
    ],
)
def test_the_rest_of_the_log_puts_the_causes_in_order(above, likeliest):
    far_away = "\n" + "a line between\n" * 100
    assert likeliest in first(above + far_away + NO_GPU).causes[0].cause


def test_windows_is_given_no_advice_for_linux():
    finding = first('File "C:\\conda\\envs\\x\\torch\\xpu\\__init__.py", line 1\n' + NO_GPU)
    assert re.findall(r"libstdc|/dev/dri|LD_LIBRARY_PATH|dmesg|grep", finding.cause + finding.fix) == []


def test_a_line_that_shows_no_system_is_given_the_advice_for_both():
    assert "libze1" in first(NO_GPU).fix and "On Windows: Install the newest graphics driver" in first(NO_GPU).fix
    assert "On Windows" not in first(f"/usr/bin/python3\n{NO_GPU}").fix


def test_only_our_own_build_is_told_to_run_xpubuild():
    killed = "c++: fatal error: Killed signal terminated program cc1plus"
    assert "xpubuild" not in first(killed).fix
    filler = "[1/2] Building\n" * (MEGABYTE // 10)
    assert "`xpubuild build --jobs 2`" in first(f"# compile: it has not run yet\n{filler}{killed}").fix


def test_the_traceback_names_the_suspect():
    log = 'File "/v/vllm/worker.py", line 1\nFile "/v/triton/compiler.py", line 2\nValueError: not supported: 3'
    assert "Triton for XPU or vLLM" in first(log).causes[0].cause


@pytest.mark.parametrize(
    ("listed", "sentence"),
    [
        ("intel_extension_for_pytorch 2.7.10+xpu", "goes with intel-extension-for-pytorch 2.8, not 2.7.10+xpu"),
        ("[pip3] torchvision==0.22.1+xpu", "goes with torchvision 0.23, not 0.22.1+xpu"),
        ("intel-sycl-rt==2025.2.1", "built with oneAPI 2025.1, but intel-sycl-rt is 2025.2.1"),
        ("loaded /opt/intel/oneapi/compiler/2025.0/lib/libsycl.so.8", "but the oneAPI in use is 2025.0"),
        ("pytorch-triton-xpu 3.4.0\ntriton 3.4.0", "both installed"),
    ],
)
def test_versions_that_do_not_belong_together_are_named(listed, sentence):
    packages = f"PyTorch version: 2.8.0+xpu\n{listed}\n"
    finding = explain(f"KeyError: 3\n{packages}")[-1]
    assert finding.kind == "versions-mismatch" and sentence in finding.cause
    assert finding.text == listed.splitlines()[-1] and finding.line == 2 + len(listed.splitlines())
    assert explain(packages) == []


@pytest.mark.parametrize("torch", ["2.8.0+xpu", "2.9.0.dev20250701+xpu", "2.7.0+xpu.b12345678"])
def test_versions_that_may_belong_together_are_not(torch):
    packages = f"torch {torch}\ntorchvision 0.23.0+xpu\nintel-sycl-rt 2025.1.1\npytorch-triton-xpu 3.4.0"
    assert [finding.kind for finding in explain(f"KeyError: 3\n{packages}")] == ["unknown"]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_the_fix_names_the_oneapi_of_the_listed_torch(end):
    assert "oneAPI 2025.2" in first(f"torch 2.9.1+xpu{end}{SYMBOL.format('libsycl.so.8', 'urQueueWait')}{end}").fix


@pytest.mark.parametrize(
    "ending",
    [
        "KeyboardInterrupt",
        "mypackage.Oops: FATAL: the plan is gone",
        "thread 'main' panicked at src/a.rs",
        "[rank3]: AssertionError",
        "Aborted",
        "E0101 12:00:00 run.cc:3] Check failed: size > 0",
        "Fatal Python error: init_fs_encoding",
    ],
)
def test_a_log_that_ends_badly_is_never_without_a_finding(ending):
    [finding] = explain(f"one\ntwo\n{ending}\n```\n\n")
    assert (finding.line, finding.text, finding.sure) == (3, ending, False)


@pytest.mark.parametrize(
    "ending",
    [
        "12 passed, 0 failed",
        "no errors found",
        "adding 'torch/include/c10/util/Exception.h'",
        "Successfully installed exceptiongroup-1.2.2 error-codes-1.0",
        "-- Installing: /p/include/error.h",
        "c++ -Werror -Wno-error=deprecated -fno-exceptions -c a.cpp",
        "warning: the first try failed",
    ],
)
def test_a_log_that_ends_well_has_none(ending):
    assert explain(f"one\n{ending}\n") == []


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("cumsum only supports float and int64 type", "dtype-unsupported"),
        ("this layout is not supported", "feature-unsupported"),
        ("libsvml.so is missing", "oneapi-runtime-lib-missing"),
        ("`level_zero/ze_api.h` not found", "level-zero-headers-missing"),
        ("icpx: not found", "oneapi-env-not-sourced"),
        ("Device not found", "unknown"),
        ("the device should be xpu, got cpu", "unknown"),
        ("the second step hangs", "unknown"),
        ("the warm-up failed" + "\nversion 1" * 6, "unknown"),
        ("the stride must be positive", "unknown"),
        ("a.cpp:4:2: warning: 'old' is deprecated [-Wdeprecated-declarations]", "compiler-warning"),
        ("a 1.0 requires b==2, but you have b 3 which is incompatible.", "pip-conflict"),
        ("a 1.0 requires torch==2.2.0, but you have torch 2.1.0 which is incompatible.", "versions-mismatch"),
        (">>> torch.xpu.is_available()\nFalse", "no-xpu-device"),
    ],
)
def test_a_line_that_is_pasted_alone_counts_but_not_in_a_whole_log(line, kind):
    assert first(line).kind == kind
    assert explain("a step went well\n" * 20 + line) == []
    assert explain(f"# patch: it has not run yet\n{line}") == []


@pytest.mark.parametrize(
    "paste",
    [
        ">>> torch.xpu.is_available()\nTrue",
        "-- Could NOT find MKL\n-- Configuring done",
        "-- Generating done\nCMake Warning: Manually-specified variables were not used",
        "Successfully installed a-1\nWARNING: Running pip as the 'root' user can result in broken permissions",
        "test_a.py::test_raises_ValueError PASSED",
        "copying c10/util/TypeError.h -> build/lib",
        "A restart is required",
        "The wheel should be in dist/",
    ],
)
def test_a_paste_that_shows_no_trouble_has_no_finding(paste):
    assert explain(paste) == []


def test_a_remark_does_not_hide_a_bad_ending():
    assert first("a.py:1: UserWarning: slow\nAborted").line == 2
    assert first("a.py:1: UserWarning: slow\nthe run has failed").line == 2


@pytest.mark.parametrize(
    ("log", "suspect"),
    [
        ("ValueError: not supported: a MoE layer without experts", "from vLLM's or SGLang's XPU code."),
        ("sglang: ValueError: not supported: a MoE layer without experts", "from SGLang's XPU code."),
        ("ValueError: not supported: NULL pointer argument", "or your program."),
        ("ValueError: not supported: this DPAS layout", "from Triton for XPU."),
        ("starting the prefill\nValueError: not supported: 3", "from vLLM's or SGLang's XPU code."),
        ('File "/v/torch/xpu/memory.py"\n  f()\nValueError: not supported: 3', "from PyTorch (with torch-xpu-ops)."),
    ],
)
def test_the_wording_of_a_line_names_the_suspect(log, suspect):
    assert suspect in first(log).causes[0].cause


@pytest.mark.parametrize(
    ("log", "likeliest"),
    [
        ("Segmentation fault\n#0  0x7f10 in ?? () from /usr/lib64/libigc.so.2", "IGC, the GPU driver's compiler"),
        ("/v/lib/libdnnl.so.3(+0x51f2a0) [0x7f3a]", "oneDNN"),
        ("Segmentation fault\n#0  0x7f10 in urEventWait () from /v/libur_loader.so.0", "SYCL runtime"),
        ("#0 wait ()\n#1 urEventWait() [libur_loader.so.0]", "SYCL runtime"),
        ("Segmentation fault\n#0  0x00000000 in ?? ()\n#1  0x7f10 in urQueueFinish ()", "lacks this function"),
        ("RuntimeError: could not locate the library /v/lib/libmkl_core.so.2", "not on the library path"),
        ("error: undefined reference to `fancy'\nin function: 'fancy' called by kernel: 'k'", "GPU driver"),
        ("    from torch._C import *\nSegmentation fault", "two oneAPI releases"),
        ("FAILED test_conv2d_xpu\nAssertionError: Tensor-likes are not close!", "oneDNN"),
        ("UR_L0_USE_IMMEDIATE_COMMANDLISTS=1\nRuntimeError: UR_RESULT_ERROR_DEVICE_LOST", "command lists"),
        ("[opencl:cpu:0] Intel(R) OpenCL", "compute driver"),
        ("RuntimeError: Failed to infer device type", "built for CUDA"),
        ("Failed to find a kernel that can implement the ScaledMM linear layer.", "is quantised"),
        ("error: HTTP Error 409: no public access\nERROR: Failed building wheel for a", "not at that address"),
        ("x failed: ZE_RESULT_ERROR_MODULE_LINK_FAILURE", "calls a function"),
        (
            "/tmp/tmpab12/main.cpp:9:3: error: no matching function for call to PyFloat_Pack2",
            "Triton or Inductor writes",
        ),
        ("torch 2.9.0+xpu\nxpu device count: 0", "compute driver"),
    ],
)
def test_evidence_puts_a_cause_before_the_usual_ones(log, likeliest):
    assert likeliest in first(log).causes[0].cause


def test_a_cause_that_needs_evidence_is_left_out_without_it():
    assert "oneDNN" not in first("Segmentation fault").cause


def test_a_cause_with_evidence_is_listed_once():
    assert first("    from torch._C import *\nSegmentation fault").cause.count("two oneAPI releases") == 1


def test_a_bare_refusal_is_not_put_down_to_the_compiler():
    assert "is not supported on XPU" in first("this layout is not supported").causes[0].cause


def test_a_package_that_no_table_lists_is_named_from_its_frame():
    frame = '  File "/v/site-packages/{}/ops.py", line 3, in run\nValueError: not supported: 3'
    assert "from the package fastnorm." in first(frame.format("fastnorm")).causes[0].cause
    assert "uvicorn" not in first(frame.format("uvicorn")).cause


def test_a_frame_that_only_passes_a_call_on_is_not_blamed():
    log = 'File "/v/sglang/a.py", line 1\nFile "/v/torch/nn/modules/module.py", line 2\nValueError: not supported: 3'
    assert "from SGLang's XPU code." in first(log).causes[0].cause


def test_a_wrong_call_is_put_down_to_the_caller():
    log = 'File "/v/sglang/a.py", line 1\nFile "/v/triton/jit.py", line 2\nTypeError: f() got multiple values for x'
    assert "It is in SGLang's XPU code, and" in first(log).cause


def test_a_pasted_warning_is_read_for_the_error_in_it():
    warning = "a.py:1: UserWarning: no plug-in: libsvml.so: cannot open shared object file"
    assert first(warning).kind == "oneapi-runtime-lib-missing"
    assert explain("a step went well\n" * 20 + warning) == []


def test_the_narrowest_remark_counts_wherever_it_stands():
    assert first('File "a.py", line 1\na.py:1: UserWarning: slow\nthis layout is not supported').line == 3


@pytest.mark.parametrize("echo", ["RuntimeError: invalid device ordinal", "RuntimeError: No CUDA GPUs are available"])
def test_what_follows_from_a_missing_gpu_does_not_hide_it(echo):
    assert first(f"a.py:1: UserWarning: XPU device count is zero!\n{echo}").kind == "no-xpu-device"


def test_a_status_without_a_number_is_not_blamed_on_the_linux_kernel():
    assert "Linux kernel" not in first("RuntimeError: UR error").cause


def test_onemkl_short_of_memory_is_not_taken_for_a_full_machine():
    finding = first("oneapi::mkl::blas::gemm: cannot allocate memory on host")
    assert (finding.kind, finding.sure) == ("onemkl-failed", False)


def test_text_from_the_log_stays_text_in_a_command():
    name = "a b; rm -r $HOME"
    text = Facts(values={"file": name}).text("{file}: `find / -name {file}`")
    assert text.startswith(f"{name}: ") and shlex.split(text.split("`")[1]) == ["find", "/", "-name", name]


def all_advice():
    yield versions.table().advice
    for rule in (*load_rules().rules, *load_rules().remarks):
        yield rule.advice
    for table in TABLES:
        yield from table().advice.values()


def test_every_name_in_the_tables_is_defined_and_used():
    for table in TABLES:
        assert {row.advice for row in table().row} | {"conflict"} == {*table().advice, "conflict"}
    assert {name for advice in all_advice() for name in advice.every_cause} == set(known_causes())

    conditions = [condition for advice in all_advice() for condition in (*advice.fix_if, *advice.causes_if)]
    for cause in known_causes().values():
        conditions += [*cause.only_if, *cause.likelier_if, *cause.check_if, *cause.fix_if]
    used = set(re.findall(r"[\w-]+", " ".join(conditions)))
    from_code = {"other-torch", "two-tritons", "odd-companion", "odd-oneapi", "in-build"}
    # The code itself asks for these two.
    assert (used | {"linux", "build-stage"}) - set(circumstances.table().programs) - from_code == set(
        circumstances.table().signs
    )


def test_every_cause_has_a_command_that_checks_it():
    checks = [check for cause in known_causes().values() for check in (cause.check, *cause.check_if.values())]
    assert [check for check in checks if "`" not in check] == []


def names_in(advice):
    texts = [advice.cause, advice.fix, *advice.fix_if.values()]
    for cause in map(known_causes().get, advice.every_cause):
        texts += [cause.cause, cause.check, cause.fix, *cause.check_if.values(), *cause.fix_if.values()]
    return set(re.findall(r"\{(\w+)\}", " ".join(texts)))


def test_every_text_can_be_filled_in():
    always = {"program", "update", "caller", "update_caller", *circumstances.Circumstances([]).facts.values}
    for rule in (*load_rules().rules, *load_rules().remarks):
        for pattern in rule.patterns:
            assert names_in(rule.advice) <= always | set(pattern.regex.groupindex), pattern.source

    manual = (Path(__file__).parents[2] / "docs/maintainers/failure-rules.md").read_text()
    for table in TABLES:
        name = table.__module__.rpartition(".")[2]
        [row] = re.findall(rf"(?m)^\| `{name}` \|.*", manual)
        described = always | set(re.findall(r"`\{?(\w+)\}?`", row))
        assert [advice.cause for advice in table().advice.values() if not names_in(advice) <= described] == []
