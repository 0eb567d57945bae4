"""The built-in sample from nothing to a verified wheel, and the tasks that read its workdir."""

import hashlib
import json
import os
import re
import shlex
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
from harness import STAGES, Tool, on_a_copy, ran, require, sh, snapshot

from xpubuild.files import sha256_of
from xpubuild.wheels.compression import compress


@pytest.fixture(scope="module")
def built(toolchain, cache, tmp_path_factory):
    stray = {"USE_XPU": "0", "CMPLR_ROOT": "/nowhere", "CXXFLAGS": "--no-such-flag", "CONDA_PREFIX": "/nowhere"}
    tool = Tool(tmp_path_factory.mktemp("sample"), cache, ("--source", "sample"), stray)
    tool.first = tool.build()
    return tool


@pytest.fixture
def copy(built):
    """For a test that changes the workdir."""
    with on_a_copy(built.directory):
        yield built


def test_it_ends_in_a_verified_wheel(built):
    result, wheel = built.first, Path(built.first["wheel"])
    assert (result["status"], result["findings"], ran(result)) == ("ok", [], STAGES)
    assert re.fullmatch(r"minitorch-2\.5\.1\+xpu\.b[0-9a-f]{8}-cp3.*-linux_x86_64\.whl", wheel.name)
    assert wheel.parent == built.work / "dist"
    assert Path(f"{wheel}.sha256").read_text().split() == [hashlib.sha256(wheel.read_bytes()).hexdigest(), wheel.name]
    log = built.run("logs").stdout
    assert result["ran_on"] == "emulated" and "7 SYCL kernels" in log and "Nothing ran on a GPU" in log


def test_without_aot_it_claims_no_gpus(built):
    assert "AOT Targets for pvc" in built.run("logs", "--stage", "configure").stdout
    assert (built.work / "pytorch/build/arch_list.txt").read_text() == ""


def test_its_kernels_are_in_libraries_of_their_own_and_the_ops_tests_reach_them(built):
    libraries = [name for name in zipfile.ZipFile(built.first["wheel"]).namelist() if name.endswith("_kernels.so")]
    assert len(libraries) == 2
    tests = built.work / "pytorch/third_party/torch-xpu-ops/test/xpu/test_ops_xpu.py"
    assert (
        "Ran 1 test" in built.run("shell", "--emulate", "--", built.work / "verify/venv/bin/python", "-B", tests).stderr
    )


def test_the_lock_records_the_inputs(built):
    lock = json.loads(Path(built.first["lock"]).read_text())
    paths = ["", "third_party/ideep", "third_party/ideep/mkl-dnn", "third_party/torch-xpu-ops"]
    assert [repository["path"] for repository in lock["repositories"]] == paths
    assert len(lock["system_packages"]["git"]["sha256"]) == 64
    assert lock["compilers"]["sycl"]["version"] == "2024.2.1"
    assert lock["python_packages"]["setuptools"]["version"] == "72.1.0"
    assert len(lock["toolchain"]["packages"]["intel-sycl-rt"]["sha256"]) == 64
    assert lock["python_packages"]["cmake"]["version"].startswith("3.")


def test_the_sbom_passes_the_spdx_validator(built):
    from spdx_tools.spdx.parser.parse_anything import parse_file
    from spdx_tools.spdx.validation.document_validator import validate_full_spdx_document

    document = parse_file(f"{built.first['wheel']}.spdx.json")
    assert validate_full_spdx_document(document) == []
    assert {"minitorch", "third_party/torch-xpu-ops", "cmake"} <= {package.name for package in document.packages}


def test_running_it_again_changes_nothing(built):
    before = snapshot(built.work / "state")
    again = built.json("build")
    assert (ran(again), again["wheel"]) == ([], built.first["wheel"])
    assert snapshot(built.work / "state") == before


AFTER_ENV = ["env", "probe", "configure", "compile", "wheel", "verify"]
AFTER_SOURCE = ["configure", "compile", "wheel", "verify"]


@pytest.mark.parametrize(
    ("flags", "stages", "stage", "reason"),
    [
        (["--jobs", "1"], [], None, None),
        (["--no-compiler-cache", "--cache-size", "1G"], [], None, None),
        (["--arch", "pvc"], AFTER_ENV, "configure", "arch changed from none to pvc"),
        (["--set", "USE_MPI=0"], AFTER_ENV, "configure", "USE_MPI changed from nothing to 0"),
        (["--test", "true"], ["verify"], "verify", "tests changed from nothing to true"),
        (["--redo", "wheel"], ["wheel", "verify"], "verify", "it builds on wheel"),
        (["--target", "c10"], ["compile"], "compile", "target changed from nothing to c10"),
        (["--python", sys.executable], ["python", *AFTER_ENV], "python", "python changed from /usr/bin/python3 to"),
        (
            ["--toolchain", "installer", "--no-pti"],
            ["toolchain", *AFTER_ENV],
            "toolchain",
            "toolchain changed from dpcpp 2024.2.1 (conda)",
        ),
    ],
)
def test_one_change_reruns_exactly(built, flags, stages, stage, reason):
    reruns = built.reruns(*flags)
    assert list(reruns) == stages
    assert stage is None or reruns[stage].startswith(reason)


@pytest.mark.parametrize(
    ("output", "stages"),
    [
        ("venv", ["python", *AFTER_ENV]),
        ("pytorch/build/lib/libc10.so", ["compile", "wheel", "verify"]),
        ("pytorch/build", AFTER_SOURCE),
        ("pytorch/third_party/ideep", ["source", "patch", *AFTER_SOURCE]),
        ("dist", ["wheel", "verify"]),
    ],
)
def test_a_deleted_output_reruns_its_stage(built, output, stages):
    (built.work / output).rename(built.directory / "aside")
    try:
        reruns = built.reruns()
    finally:
        (built.directory / "aside").rename(built.work / output)
    assert list(reruns) == stages
    assert re.match(rf"{output}\S* is missing", reruns[stages[0]])


def test_a_plain_build_or_doctor_says_that_it_is_still_about_the_sample(built):
    for words in (["build"], ["doctor", "--offline"]):
        assert "As this workdir last had it: --source sample\n" in built.run(*words).stderr
    assert built.run("build", *built.flags).stderr == ""


def test_status_and_shell_need_only_the_workdir(built):
    status = built.json("status")
    assert not status["running"] and {stage["state"] for stage in status["stages"]} == {"done"}
    compile_stage = status["stages"][STAGES.index("compile")]
    assert compile_stage["done"] == compile_stage["total"] > 10
    seen = built.run(
        "shell", "--command", 'echo "$USE_XPU ${CONDA_PREFIX-none} $CXXFLAGS"; which python; exit 7', code=7
    )
    assert seen.stdout.splitlines() == ["1 none -Wno-error=maybe-uninitialized", str(built.work / "venv/bin/python")]


def test_the_script_is_the_one_that_the_build_used(built):
    require("shellcheck")
    jobs = re.search(r"MAX_JOBS='(\d+)'", (built.work / "env/env.sh").read_text())[1]
    assert built.run("env", "--jobs", jobs).stdout == (built.work / "env/env.sh").read_text()
    sh("shellcheck", built.work / "env/env.sh", built.work / "env/runtime.sh", built.work / "env/wrappers/nested")
    sh("shellcheck", built.work / "env/wrappers/host-launcher")


def test_verify_alone_accepts_the_wheel_and_rejects_a_broken_one(built, tmp_path):
    wheel = Path(built.first["wheel"])
    verdict = built.json("verify", "--wheel", wheel)
    assert verdict["status"] == "ok" and "prefix_sum" in verdict["passed"]
    with zipfile.ZipFile(wheel) as whole, zipfile.ZipFile(tmp_path / wheel.name, "w") as broken:
        for name in whole.namelist():
            if not name.endswith("libc10.so"):
                broken.writestr(name, whole.read(name))
    assert "libc10.so" in built.json("verify", "--wheel", tmp_path / wheel.name, code=1)["error"]


def test_verify_rejects_the_real_wheel_without_xpu(tool, torch_251_wheel):
    assert "built without XPU" in tool.json("verify", "--wheel", torch_251_wheel, code=1)["error"]


def test_the_plans_commands_build_it_by_hand(copy):
    copy.run("clean")
    assert not (copy.work / "pytorch/build").exists() and not (copy.work / "pytorch/minitorch/lib").exists()
    stages = copy.json("plan")["stages"]
    commands = [
        line for stage in stages if stage["name"] in ("configure", "compile", "wheel") for line in stage["commands"]
    ]
    shutil.rmtree(copy.work / "wheel")
    (copy.directory / "env.sh").write_text(copy.run("env").stdout)
    lines = ["set -eu", f". {shlex.quote(str(copy.directory / 'env.sh'))}", *commands]
    sh("bash", "-c", "\n".join(lines), env={"PATH": "/usr/bin:/bin", "HOME": os.environ["HOME"]})
    wheel = next((copy.work / "wheel").glob("*.whl"))
    compress(wheel, jobs=1)
    # By digest, since pytest would take hours to show how two wheels differ.
    assert sha256_of(wheel) == sha256_of(Path(copy.first["wheel"]))


def test_configure_fails_when_cmake_turns_a_feature_off(copy):
    result = copy.build("--set", "USE_NUMPY=1", code=1)
    assert (result["failed_stage"], result["wheel"]) == ("configure", None)
    assert "turned off --set USE_NUMPY=1" in result["error"]
    assert result["fix"].endswith("To do without it: drop its --set.")
    hide_sycl = copy.directory / "hide.cmake"
    hide_sycl.write_text("unset(ENV{CMPLR_ROOT})\n")
    result = copy.build("--set", f"CMAKE_PROJECT_INCLUDE_BEFORE={hide_sycl}", code=1)
    assert result["findings"][0]["kind"] == "built-without-xpu"
    assert copy.states()["configure"] == "failed" and Path(copy.first["wheel"]).exists()


def test_clean_all_leaves_the_users_files(copy):
    (copy.work / "notes.txt").write_text("mine")
    assert "would delete" in copy.run("clean", "--all", "--dry").stdout and (copy.work / "venv").exists()
    copy.run("clean", "--all")
    assert [path.name for path in copy.work.iterdir() if not path.name.startswith(".")] == ["notes.txt"]
