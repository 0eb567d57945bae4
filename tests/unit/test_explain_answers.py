"""`explain` says the right thing first, is sure only of what the log proves, and says no more."""

import itertools
import json
import re
from pathlib import Path

import pytest
from log_forms import ENDING, GOOD, explain
from test_explain_reasoning import all_advice

from xpubuild.diagnose.explain import circumstances
from xpubuild.diagnose.explain.advice import Facts, finding_from, known_causes
from xpubuild.diagnose.explain.describe import headline, in_full, in_short
from xpubuild.diagnose.explain.own_build import explain_stage
from xpubuild.store import encode_stored
from xpubuild.vcs.checkout import Edit
from xpubuild.workdir.lock import Lock, LockedRepository, LockedSource
from xpubuild.workdir.pins import Patch, Pin

REPORTS = json.loads((Path(__file__).parents[1] / "reports/development.json").read_bytes())
NO_GPU = "RuntimeError: No XPU devices are available."
TYPO = """\
{}:12:20: error: expected ';' before 'return'
   12 |   float sum = a + b
      |                    ^
"""


@pytest.mark.parametrize("width", [40, 200])
def test_no_answer_is_longer_than_150_words(width):
    chatter = "a b c d e f g h i j k l m n o p q r s t u v w x y z " * 9
    for case in REPORTS[::7]:
        findings = explain(f"{chatter}\n{chatter}\n{case['log']} {chatter}\n{chatter}\n{NO_GPU}\n")
        answer = in_short(findings, width)
        assert len(answer.split()) <= 150
        assert not findings[0].fix or "Fix: " in answer


def test_the_short_answer_has_one_cause_whole_and_a_line_for_each_of_two_more():
    [finding] = explain(NO_GPU)
    short, full = in_short([finding]), in_full([finding])
    assert short.count("Fix: ") == 1 and "Check: " not in short
    assert re.findall(r"(?m)^Or: (.*)", short) == [headline(each.cause) for each in finding.causes[1:3]]
    assert full.count("Check: ") == len(finding.causes) > 3


def test_the_first_sentence_of_each_cause_fits_a_line():
    assert [name for name, cause in known_causes().items() if len(f"Or: {headline(cause.cause)}") > 80] == []


@pytest.mark.parametrize(
    "error",
    [
        "KeyError: 'x'",
        "RuntimeError: the profiler's queue is busy with a capture",
        "AttributeError: 'A' object has no attribute 'b'",
        "CMake Error at cmake/own.cmake:3 (message):",
        "a.cpp:4: void f(): Assertion `n == 8' failed.",
        TYPO.format("mine.cpp"),
        TYPO.format("/home/u/pytorch/third_party/torch-xpu-ops/src/Add.cpp"),
        "mine.cpp(12): error C2143: syntax error: missing ';' before 'return'",
    ],
)
def test_an_unknown_error_and_a_typo_get_their_lines_and_no_guesses(error):
    [finding] = explain(f"{GOOD}the line before\n{error}\n")
    assert (finding.kind, finding.sure, finding.causes, finding.fix) == ("unknown", False, [], "")
    _, excerpt = in_short([finding]).split("\n\n")
    assert all(line.strip() in excerpt for line in ["the line before", *error.splitlines()] if len(line) < 70)


@pytest.mark.parametrize(
    "line",
    [
        "Killed",
        "make[2]: *** [a.o] Error 137",
        "terminate called after throwing an instance of 'std::bad_alloc'",
        "error: inotify_add_watch: No space left on device",
        "gpg: no valid OpenPGP data found.",
        "E: Unable to locate package libze1",
        "ninja: error: 'gen.h', needed by 'a.o', missing and no known rule to make it",
        "ninja: error: manifest 'build.ninja' still dirty after 100 tries",
        "llvm-foreach: No such file or directory",
        "icpx: error: gen compiler command failed with exit code 226",
        "a.cpp:3:9: error: no member named 'qeue' in namespace 'sycl'",
        "a.cpp:3:9: error: unused variable 'n' [-Werror,-Wunused-variable]",
        "a.c:1:10: fatal error: cstdint: No such file or directory",
        "ld: a.o: undefined reference to `std::cout'",
        "ld: a.o: undefined reference to `sycl::_V1::queue::wait()'",
        "setup.py: ModuleNotFoundError: No module named 'tools.build_defs'",
        "FileNotFoundError: [Errno 2] No such file or directory: 'weights'\nError: the run has failed",
    ],
)
def test_a_line_that_arises_in_several_ways_is_not_sure(line):
    assert not explain(line)[0].sure


@pytest.mark.parametrize(
    ("log", "kind"),
    [
        (
            "-- Build files are in /home/u/b\nninja: error: manifest 'build.ninja' still dirty after 100 tries",
            "files-from",
        ),
        ("The virtual environment was not created because ensurepip is not available.", "system-package"),
        ("icpx: error: SYCL target is invalid: 'intel_gpu_xyz'", "aot-target"),
    ],
)
def test_a_line_like_anothers_has_its_own_cause(log, kind):
    assert explain(log)[0].kind.startswith(kind)


@pytest.mark.parametrize(
    ("warning", "kind"),
    [
        ("Not compiling with XPU.  Could NOT find SYCL.", "built-without-xpu"),
        ("MKL could not be found.  Defaulting to Eigen", "built-without-mkl"),
        ("NumPy could not be found.  Not building with NumPy.", "built-without-numpy"),
        ("Not compiling with OpenMP.  Suppress this warning with -DUSE_OPENMP=OFF", "built-without-openmp"),
        ("OneCCL library not found!!", "built-without-xccl"),
    ],
)
def test_a_warning_that_loses_a_feature_is_a_finding_but_comes_after_a_failure(warning, kind):
    log = f"{GOOD}CMake Warning at cmake/Dependencies.cmake:9 (message):\n  {warning}\n{GOOD}"
    assert [finding.kind for finding in explain(log)] == [kind]
    assert [finding.kind for finding in explain(log + TYPO.format("a.cpp") + ENDING)] == ["unknown", kind]


def test_a_crash_in_a_build_is_the_compilers_and_elsewhere_is_not():
    crash = "Segmentation fault (core dumped)"
    for build in (f"[5/9] Building CXX object a.o\n{crash}", f"# compile: it has not run yet\n{GOOD * 2}x\n{crash}"):
        causes = " ".join(each.cause for each in explain(build)[0].causes)
        assert causes.startswith("This version of the compiler") and "integrated GPU" not in causes
    assert "version of the compiler" not in explain("[5/9] Building CXX object a.o\n" + "ok\n" * 20 + crash)[0].cause


def test_a_build_that_sees_no_gpu_has_not_failed_of_that():
    log = "running build_ext\na.py:1: UserWarning: XPU device count is zero!\nKeyError: 'arch'"
    assert [finding.text for finding in explain(log)] == ["KeyError: 'arch'"]


@pytest.mark.parametrize(
    "sign",
    [
        "PyTorch version: 2.9.0a0+git1234567",
        '  File "/work/pytorch/torch/xpu/__init__.py", line 1',
        "# verify: the wheel has changed",
    ],
)
def test_a_source_build_is_recognised(sign):
    error = "AssertionError: Torch not compiled with XPU enabled"
    assert "pip install torch" in explain(error)[0].fix
    finding = explain(f"{sign}\n{error}")[0]
    assert "pip install torch" not in finding.fix and "built without the SYCL compiler" in finding.causes[0].cause


def test_no_advice_tells_a_source_build_to_install_a_wheel_of_torch():
    programs = circumstances.table()
    updates = [programs.programs["torch"], programs.programs["kernels"], programs.unnamed_program]
    texts = [program.update_own_torch for program in updates]
    # pip's own failures are about whatever it was asked to install.
    for advice, more in itertools.product(all_advice(), ([], ["in-build"], ["windows"], ["xpubuild"])):
        if not advice.kind.startswith(("pip-", "index-")):
            texts.append(finding_from(advice, Facts(frozenset(["own-torch", *more])), 1, "").fix)
    wheel = r"XPU index|whl/xpu|nightly torch|[iI]nstall torch|[wW]ith a wheel from pip"
    assert {found for text in texts for found in re.findall(rf"[^.]*(?:{wheel})[^.]*", text)} == set()


def explain_ours(tmp_path, file, edits=(), patches=()):
    (tmp_path / "log").write_text(f"# compile: x\nFAILED: a.o\n/w/pytorch/{file}:3:9: error: no member named 'a'\n")
    pin = Pin(identity="a" * 40, commits={"": "a" * 40}, edits=dict.fromkeys(edits, Edit("100644")))
    lock = Lock(
        version="2.5.1",
        options={},
        source=LockedSource(location="/src", pin=pin),
        repositories=[LockedRepository("third_party/torch-xpu-ops", "", "b" * 40)],
        patches=[Patch(name, f"--- a/{path}\n+++ b/{path}\n".encode()) for name, path in patches],
    )
    (tmp_path / "lock").write_bytes(encode_stored(lock))
    [finding] = explain_stage(tmp_path / "log", tmp_path / "lock")
    assert finding.causes == []
    return f"{finding.cause} {finding.fix}"


def test_our_own_failure_is_told_by_what_was_built(tmp_path):
    commits = f"PyTorch {'a' * 12} with torch-xpu-ops {'b' * 12}"
    assert "that you have edited" in explain_ours(tmp_path, "c10/A.cpp", edits=["c10/A.cpp"])
    assert "that fix.patch changes" in explain_ours(tmp_path, "c10/A.cpp", patches=[("fix.patch", "c10/A.cpp")])
    assert f"{commits}, and your edit of c10/A.h." in explain_ours(tmp_path, "c10/A.cpp", edits=["c10/A.h"])
    assert f"{commits}, without edits. `xpubuild bisect" in explain_ours(tmp_path, "c10/A.cpp")


def test_the_link_that_the_ops_make_at_each_configure_is_not_blamed_for_an_error():
    again = "ln: failed to create symbolic link '/p/third_party/torch-xpu-ops/yaml/templates': File exists\n"
    for start, error in (("", "/p/a.cpp:3:1: error: expected ';'"), ("# compile: it has not run yet\n", "error: odd")):
        assert explain(f"{start}{again}{GOOD}{error}\n")[0].text == error
