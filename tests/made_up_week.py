"""Five recorded nights of the cells `main` and `stable`, which share the ops.

Night 2: a commit of PyTorch breaks the compile of `main`. Night 3: it is reverted.
Night 4: a commit of the ops breaks 30 tests in both cells.
Night 5: a known failure passes, and the test host reports for the first time, with one failure.
"""

import hashlib

from nightly_support import MadeUpServer

from xpubuild.bisect.causes import Cause
from xpubuild.diagnose.explain.finding import Finding
from xpubuild.nightly.results import Range
from xpubuild.vcs.commits import Commit

MATRIX = """
ref = ["main", "stable"]
source = "file:///absent/pytorch.git"
xpu-ops = "file:///absent/ops.git@main"
[[suite]]
name = "ops"
command = "pytest"
known-failures = ["*::test_known"]
hosts = ["build"]
"""
ON_THE_TEST_HOST = """
[[suite]]
name = "lab"
command = "pytest"
hosts = ["max1100"]
"""
MODULE = "third_party.torch-xpu-ops.test.xpu.test_ops_xpu.TestCommonXPU"
RELU = [f"{MODULE}::test_compare_cpu_relu_{number:02}_xpu_float32" for number in range(30)]
KNOWN, OTHER, ON_THE_GPU = (f"{MODULE}::test_{name}" for name in ("known", "other", "on_the_gpu"))
GPU = "Intel(R) Data Center GPU Max 1100 (Ponte Vecchio, 448 execution units)"


def night(number):
    return f"202601{number:02}"


def made_up_commit(repo, subject, author="Ida Innocent"):
    commit = hashlib.sha1(subject.encode()).hexdigest()
    return Commit(repo=repo, commit=commit, author=author, subject=subject, link=f"https://forge.invalid/{commit}")


BREAKS_THE_BUILD = made_up_commit("pytorch", "Use the new reduction header in sum (#151203)", "Reduction Author")
REVERT = made_up_commit("pytorch", f'Revert "{BREAKS_THE_BUILD.subject}"', "Merge Bot")
BREAKS_RELU = made_up_commit("xpu-ops", "Vectorize the ReLU kernel for half types (#1742)", "Kernel Author")
NEW_COMMITS = {
    1: [made_up_commit("pytorch", "Innocent start"), made_up_commit("xpu-ops", "Innocent start of the ops")],
    2: [BREAKS_THE_BUILD, made_up_commit("pytorch", "Innocent 2")],
    3: [REVERT, made_up_commit("pytorch", "Innocent 3")],
    4: [made_up_commit("pytorch", "Innocent 4"), BREAKS_RELU, made_up_commit("xpu-ops", "Innocent 4 of the ops")],
    5: [made_up_commit("pytorch", "Innocent 5")],
}
COMPILE_ERROR = "c10/sum.cpp:7:10: fatal error: reduction.h: No such file or directory"


class Week(MadeUpServer):
    def __init__(self, directory, top="", bisects=True):
        super().__init__(directory, top + MATRIX)
        self.public, self.top, self.bisects = self.history.directory, top, bisects

    def until(self, last):
        for number in range(len(self.history.nights()) + 1, last + 1):
            if number == 5:
                self.name_the_host()
            for cell in (0, 1):
                self.build(number, cell)
                if number == 5:
                    self.test(number, cell, failed=[ON_THE_GPU])
            self.publish()
        return self

    def name_the_host(self):
        self.set_matrix(self.top + MATRIX + ON_THE_TEST_HOST)

    def build(self, number, cell):
        failed = [KNOWN] * (number < 5) + RELU * (number >= 4)
        facts = {"passed": {KNOWN, OTHER, *RELU} - set(failed), "failed": failed, "ran_on": "emulated"}
        if (number, cell) == (2, 0):
            text = f"/srv/work/cells/main/pytorch/{COMPILE_ERROR}"
            context = ["FAILED: sum.cpp.o", text, "    7 | #include <reduction.h>"]
            finding = Finding("source-error", 7, text, "It may be an edit of your own.", "Undo it.", context)
            facts = {"stage": "compile", "findings": [finding]}
        self.record(
            night(number),
            cell=cell,
            version=f"2.9.0.dev{night(number)}+xpu.{'ab'[cell]}1f3c9e27d40",
            commit=_history("pytorch", number, cell)[-1].commit,
            xpu_ops_commit=_history("xpu-ops", number, cell)[-1].commit,
            new_commits=_new_commits(number, cell),
            seconds=3000 + 100 * number - 600 * cell,
            hit_rate=0.9 - number / 20 + cell / 10,
            **facts,
        )
        if self.bisects and (number, cell) == (2, 0):
            self.bisected(night(2), [Cause(outcome="commit", culprits=[BREAKS_THE_BUILD])])
        if self.bisects and number == 4:
            self.bisected(night(4), [Cause(outcome="commit", tests=RELU[:20], culprits=[BREAKS_RELU])], cell)

    def test(self, number, cell, failed=(), ran_on="gpu"):
        facts = {"gpu": GPU, "driver": "1.6.32567", "ran_on": ran_on}
        self.record(night(number), "max1100", {OTHER, ON_THE_GPU} - set(failed), failed, cell=cell, **facts)


def _history(repo, number, cell):
    """Oldest first. PyTorch's stable branch does not move."""
    last = 1 if cell and repo == "pytorch" else number
    return [commit for day in range(1, last + 1) for commit in NEW_COMMITS.get(day, []) if commit.repo == repo]


def _new_commits(number, cell):
    ranges = []
    for repo in ("pytorch", "xpu-ops") if number > 1 else ():
        old = _history(repo, number - 1, cell)
        if new := _history(repo, number, cell)[len(old) :]:
            ranges.append(Range(repo=repo, good=old[-1].commit, bad=new[-1].commit, count=len(new), commits=new[::-1]))
    return ranges
