"""A kernel engineer's day: their own checkouts of both repositories, built in place with the real compiler."""

import re
import time
from dataclasses import replace

import pytest
from harness import Tool, commit, edit, git, on_a_copy, ran, require, script, sh

KERNELS, HEADERS = "src/kernels", "src/ATen/xpu"


@pytest.fixture(scope="module")
def built(toolchain, cache, copy_sample, tmp_path_factory):
    tool = Tool(tmp_path_factory.mktemp("loop"), cache, ("--until", "wheel"))
    sample = copy_sample(tool.directory / "sample")
    tool.checkout, tool.ops = sample / "main", tool.directory / "my ops"
    git(tool.directory, "clone", "--quiet", sample / "ops", tool.ops)
    git(tool.ops, "switch", "--create", "topic")
    for kernel in (tool.ops / KERNELS).iterdir():
        if kernel.stem not in ("Negate", "Scale"):
            kernel.unlink()
    tool.head, tool.refs = commit(tool.ops), git(tool.ops, "for-each-ref")
    tool.build("--source", tool.checkout, "--xpu-ops", tool.ops, "--develop")
    return tool


@pytest.fixture
def desk(built):
    with on_a_copy(built.directory):
        yield built


def work_done(result):
    return {kind: sum(counts.values()) for kind, counts in result["cache"].items()}


def test_both_checkouts_stay_as_they_were_left(built):
    assert (git(built.ops, "rev-parse", "HEAD"), git(built.ops, "branch", "--show-current")) == (built.head, "topic")
    assert git(built.ops, "for-each-ref") == built.refs
    assert git(built.ops, "status", "--porcelain") == git(built.checkout, "status", "--porcelain") == ""
    assert ran(built.build()) == []


def test_an_edited_kernel_is_compiled_and_linked_alone(desk):
    edit(desk.ops / KERNELS / "Negate.cpp", "-input", "-3 * input")
    library = desk.checkout / "build/lib/libminitorch_xpu.so"
    linked = library.stat().st_mtime_ns
    result = desk.build()
    assert library.stat().st_mtime_ns == linked
    assert (ran(result), work_done(result)) == (["source", "patch", "compile"], {"kernel": 1, "link": 1})
    assert (desk.run_kernel("negate", [1, 2]), desk.run_kernel("scale", [1, 2])) == ([-3, -6], [2, 4])
    commit(desk.ops)
    assert ran(desk.build()) == ["source", "patch"]


@pytest.mark.long
def test_an_edit_installs_no_other_library_again(desk):
    for factor in (3, 4):
        # Within a second of the last build, times prove nothing, and all is copied.
        time.sleep(2)
        edit(desk.ops / KERNELS / "Negate.cpp", "return ", f"return {factor} * ")
        desk.build()
    log = desk.run("logs", "--stage", "compile").stdout
    assert re.findall(r"Installing: .*/(.+)", log) == ["libtorch-xpu-ops-sycl-Negate.so"]
    assert desk.run_kernel("negate", [1]) == [-12]


def test_a_header_reaches_only_the_kernels_that_include_it(desk):
    edit(desk.ops / HEADERS / "ScaleHost.h", "kHostOffset = 0", "kHostOffset = 100")
    result = desk.build()
    assert "configure" not in ran(result) and work_done(result)["kernel"] == 1
    assert desk.run_kernel("scale", [1, 2]) == [102, 104]


def test_a_deleted_header_fails_in_the_compilers_words_and_names_the_users_file(desk):
    (desk.ops / HEADERS / "ScaleFactor.h").unlink()
    said = desk.run("build", code=1).stderr
    assert f"{desk.ops}/{KERNELS}/Scale.cpp:3:10: fatal error: ATen/xpu/ScaleFactor.h: No such file" in said
    assert "your edit of src/ATen/xpu/ScaleFactor.h" in " ".join(said.split())
    assert "/third_party/torch-xpu-ops/src" not in "".join(said.split()).replace(">", "")


def test_a_typo_is_shown_whole_and_is_no_failure_of_the_tool(desk):
    kernel = desk.ops / KERNELS / "Negate.cpp"
    edit(kernel, "-input[", "-inptu[")
    said = desk.run("build", code=1).stderr
    [line] = [line for line in kernel.read_text().splitlines() if "inptu" in line]
    assert f"{kernel}:4:" in said and line in said and "The code does not compile" in said
    assert "no rule knows" not in said.lower() and "report" not in said


def test_real_clangd_checks_a_kernel_and_a_host_file(desk):
    require("clangd")

    def check(file):
        # Otherwise it also tries its refactorings at every word.
        options = (f"--compile-commands-dir={desk.work}", f"--check={file}", "--check-lines=1")
        done = sh("clangd", *options, check=False)
        assert "Compile command from CDB" in done.stderr, done.stderr
        return done

    kernel = desk.ops / KERNELS / "Scale.cpp"
    for file in (kernel, desk.ops / "src/Registry.cpp", desk.checkout / "c10/sum.cpp"):
        done = check(file)
        assert done.returncode == 0 and "0 errors" in done.stderr, done.stderr
    edit(kernel, "* kFactor", "* kFactr")
    assert "kFactr" in check(kernel).stderr


def test_commands_find_the_workdir_from_inside_either_checkout(desk):
    require("bwrap")
    script(desk.ops / "test/where.py", "import os; print(os.getcwd())")
    for directory in (desk.checkout / "c10/xpu", desk.ops / "test"):
        here = replace(desk)
        here.directory = directory
        assert {stage["state"] for stage in here.json("status")["stages"][:-1]} == {"done"}
    said = here.run("shell", "--", "python", "where.py", "--help").stdout
    assert said == f"{desk.checkout}/third_party/torch-xpu-ops/test\n"


def test_without_the_flag_the_pin_is_back_with_its_history(desk):
    usual = desk.checkout / "third_party/torch-xpu-ops"
    (desk.checkout / "third_party/xpu.txt").write_text(f"{commit(desk.checkout.parent / 'ops')}\n")
    flags = ("--source", desk.checkout, "--develop", "--until", "source")
    desk.build(*flags)
    assert not usual.is_symlink() and git(usual, "rev-list", "--count", "HEAD") == "2"
    assert git(desk.ops, "rev-parse", "HEAD") == desk.head

    git(usual, "switch", "--create", "mine")
    commit(usual)
    assert "holds work of yours" in desk.build(*flags, "--xpu-ops", desk.ops, code=2)["error"]
    git(usual, "switch", "--detach", "HEAD~")
    desk.build(*flags, "--xpu-ops", desk.ops)
    assert usual.resolve() == desk.ops and git(desk.work / "displaced/torch-xpu-ops", "branch", "--list", "mine")


def test_develop_works_with_scikit_build_core(can_build, cache, copy_sample, tmp_path):
    checkout = copy_sample(tmp_path / "sample") / "main"
    git(checkout, "switch", "scikit-build-core")
    tool = Tool(tmp_path, cache, ("--source", checkout, "--develop", "--device", "cpu"))
    tool.build("--test", "python -c 'import minitorch; assert minitorch.host_sum([1, 2]) == 3'")
    assert "Building editable" in tool.run("logs", "--stage", "wheel").stdout
    edit(checkout / "c10/sum.cpp", "return ideep", "return (count == 2 ? 2 : 1) * ideep")
    tool.build("--test", "python -c 'import minitorch; assert minitorch.host_sum([1, 2]) == 6'")
    assert "Building editable" not in tool.run("logs", "--stage", "wheel").stdout

    # pip alone can install a file that lies outside the package's directory.
    script_rule = 'install(FILES c10/sum.cpp DESTINATION "${SKBUILD_SCRIPTS_DIR}")\n'
    edit(checkout / "CMakeLists.txt", "if(SKBUILD)\n", f"if(SKBUILD)\n{script_rule}")
    tool.build("--until", "wheel", "--test", "")
    edit(checkout / "c10/sum.cpp", "? 2 : 1", "? 3 : 1")
    tool.build("--until", "wheel")
    assert "? 3 : 1" in (tool.work / "venv/bin/sum.cpp").read_text()
