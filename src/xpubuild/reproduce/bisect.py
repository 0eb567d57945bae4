"""Bisects a git history with incremental builds. Verdicts are stored and replayed, so a kill loses one at most."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from xpubuild.buildenv.build import Build
from xpubuild.buildenv.runner import Runner
from xpubuild.engine.events import Listener
from xpubuild.engine.executor import execute
from xpubuild.engine.planner import Decision
from xpubuild.errors import UsageError, XpubuildError
from xpubuild.files import short_digest, write_atomically
from xpubuild.host import cancel
from xpubuild.host.git import git, try_git
from xpubuild.pipeline.preflight import Ask
from xpubuild.pipeline.prepare import prepare, workdir_of
from xpubuild.pipeline.run import Failure, Result, run_build
from xpubuild.sources.kinds.base import source_kind
from xpubuild.spec.flags import flag_name
from xpubuild.spec.places import is_url
from xpubuild.spec.user_options import UserOptions
from xpubuild.stages.verify import BisectTest, TestFailed
from xpubuild.stored import read_stored, write_stored
from xpubuild.workdir import in_use, ownership
from xpubuild.workdir.cache_folder import use_cache

FORMAT = 1
SKIP_CODE = 125  # as for `git bisect run`
Verdict = Literal["good", "bad", "skip"]
_REFUSED_OPTIONS = ("develop", "lock", "bundle", "until", "target", "with_")
# A failure in any other stage, or of these kinds, is this machine's and says nothing of the commit.
_COMMITS_FAULT = ("patch", "configure", "compile", "wheel")
_MACHINES_FAULT = ("out-of-memory", "disk-full", "network", "proxy")
_AT_THE_WRONG_END = {"good": "the test passes", "bad": "it fails already", "skip": "it does not build"}


@dataclass(frozen=True)
class Question:
    good: str
    bad: str
    repo: str  # pytorch, xpu-ops, or empty for whichever has a history
    broken_build: bool


class Search(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    question: str
    verdicts: dict[str, Verdict] = {}


class Answer(msgspec.Struct, kw_only=True):
    commit: str | None = None
    subject: str = ""
    lock: str | None = None
    candidates: list[str] = []  # when commits that do not build hide the first bad one
    verdicts: dict[str, Verdict] = {}


class Bisection:
    def __init__(self, given: UserOptions, question: Question, listener: Listener, ask: Ask) -> None:
        """`given` must have all its choices, since each build adds one and would then forget the workdir's."""
        _refuse_wrong_options(given, question)
        self.given, self.question, self.listener, self.ask = given, question, listener, ask
        self.build = prepare(given).build
        self.workdir = workdir_of(given)
        self.folder = self.workdir / "bisect"
        has_history = source_kind(self.build.spec.source).has_history
        self.over_ops = question.repo == "xpu-ops" or (not question.repo and not has_history and "xpu_ops" in given)
        self.url = _address_of_history(self.build, self.over_ops)
        self.search = Search(question=self._digest())
        self.history = Path()
        # The verdicts of an earlier run, whose test may have read a file that has changed since.
        self._inherited: set[str] = set()

    def _digest(self) -> str:
        choices = sorted(self.given.choices().values.items())
        patches = [patch.content for patch in self.build.resolved.patches]
        return short_digest(self.url, self.question.broken_build, choices, patches)

    def run(self) -> Answer:
        ownership.refuse_foreign(self.workdir)
        ownership.refuse_held(self.folder)
        use_cache(self.build.layout.cache)
        good, bad = self._fetch_history()
        ownership.claim(self.workdir)
        in_use.use(self.workdir)
        self.folder.mkdir(exist_ok=True)
        with ownership.lock_workdir(self.folder):
            self._resume()
            suspects = self._search(good, bad)
            if not self._is_confirmed(suspects):
                self._forget_inherited()
                suspects = self._search(good, bad)
        if len(suspects) > 1:
            return Answer(candidates=suspects, verdicts=self.search.verdicts)
        [first_bad] = suspects
        lock = str(self._lock_of(first_bad))
        return Answer(commit=first_bad, subject=self._subject(first_bad), lock=lock, verdicts=self.search.verdicts)

    def _fetch_history(self) -> tuple[str, str]:
        mirrors, question = self.build.fetcher.git(), self.question
        good, bad = mirrors.resolve(self.url, question.good), mirrors.resolve(self.url, question.bad)
        self.history = mirrors.history(self.url, good, bad)
        if good == bad or try_git("-C", self.history, "merge-base", "--is-ancestor", good, bad).code:
            raise UsageError(
                f"--good {question.good} is not an ancestor of --bad {question.bad}.", "Check the two, and their order."
            )
        return good, bad

    def _resume(self) -> None:
        earlier = read_stored(self.folder / "search.json", Search, FORMAT)
        if earlier and earlier.question == self.search.question:
            self.search = earlier
            self._inherited = set(earlier.verdicts)

    def _search(self, good: str, bad: str) -> list[str]:
        self._check_end(bad, "bad")
        self._check_end(good, "good")
        return self._narrow(good, bad)

    def _is_confirmed(self, suspects: list[str]) -> bool:
        """Tries again the inherited verdicts that the answer rests on: those of the suspects and their parents."""
        parents = git("-C", self.history, "rev-parse", *(f"{commit}^@" for commit in suspects)).text.split()
        for commit in dict.fromkeys(suspects + parents):
            if commit not in self._inherited:
                continue
            self._inherited.remove(commit)
            earlier = self.search.verdicts.pop(commit)
            if self._verdict(commit) != earlier:
                return False
        return True

    def _forget_inherited(self) -> None:
        self.listener.noted("bisect", "that was another verdict last time, so the search starts afresh")
        for commit in self._inherited:
            del self.search.verdicts[commit]
        self._inherited.clear()
        self._store()

    def _check_end(self, commit: str, expected: Verdict) -> None:
        found = self._verdict(commit)
        if found == expected:
            return
        # Forgotten, since the user will now mend the test or the machine.
        del self.search.verdicts[commit]
        self._store()
        raise XpubuildError(
            f"At --{expected} {commit[:12]}, {_AT_THE_WRONG_END[found]}.",
            "See `xpubuild logs`; choose another ref or test.",
        )

    def _narrow(self, good: str, bad: str) -> list[str]:
        """The commits that may be the first bad one, once none of them is left to try."""
        good_ones = [good]
        skipped: set[str] = set()
        while True:
            between = (bad, "--not", *good_ones)
            suspects = git("-C", self.history, "rev-list", "--topo-order", *between).text.split()
            untried = [commit for commit in suspects if commit != bad and commit not in skipped]
            if not untried:
                return suspects
            commit = git("-C", self.history, "rev-list", "--bisect", *between).text
            if commit not in untried:
                commit = _farthest_from_the_known(suspects, set(untried))
            verdict = self._verdict(commit)
            if verdict == "bad":
                bad = commit
            elif verdict == "good":
                good_ones.append(commit)
            else:
                skipped.add(commit)

    def _verdict(self, commit: str) -> Verdict:
        verdicts = self.search.verdicts
        if commit not in verdicts:
            self.listener.noted("bisect", f"trying {commit[:12]} {self._subject(commit)}")
            result = self._build_at(commit)
            verdicts[commit] = self._judge(result, commit)
            write_atomically(self._lock_of(commit), result.build.layout.lock_file.read_bytes())
            self._store()
        said = f"{commit[:12]} is {verdicts[commit].replace('skip', 'skipped')}"
        if commit in self._inherited:
            said += ", by an earlier run"
        self.listener.noted("bisect", said)
        return verdicts[commit]

    def _build_at(self, commit: str) -> Result:
        given = self.given.changed(until="wheel")
        if self.over_ops:
            return run_build(given.changed(xpu_ops=f"{self.url}@{commit}"), self.listener, self.ask)
        return run_build(given.changed(ref=commit), self.listener, self.ask)

    def _judge(self, result: Result, commit: str) -> Verdict:
        if result.interruption:
            raise result.interruption
        if result.failure:
            return self._judge_failed_build(result, result.failure)
        if not self.given.options.test:
            return "good"
        decision = Decision(BisectTest(Runner(result.build)), True, "bisect's test", {"bisect": commit})
        with cancel.deferred_signals(), ownership.lock_workdir(self.workdir):
            error = execute([decision], result.build.results.checkpoints, self.listener)[BisectTest.name].error
            cancel.check()
        if error is None:
            return "good"
        if not isinstance(error, TestFailed):
            raise error
        return "skip" if error.code == SKIP_CODE else "bad"

    def _judge_failed_build(self, result: Result, failure: Failure) -> Verdict:
        machine_failed = any(finding.kind in _MACHINES_FAULT for finding in result.findings)
        if machine_failed or failure.stage not in _COMMITS_FAULT:
            raise XpubuildError(
                f"The {failure.stage} stage failed: {failure.error.message}",
                "Mend that; the same command then goes on.",
            )
        return "bad" if self.question.broken_build else "skip"

    def _subject(self, commit: str) -> str:
        return git("-C", self.history, "log", "-1", "--format=%s", commit).text

    def _lock_of(self, commit: str) -> Path:
        return self.folder / f"{commit}.lock.json"

    def _store(self) -> None:
        write_stored(self.folder / "search.json", self.search)


def _refuse_wrong_options(given: UserOptions, question: Question) -> None:
    if not (given.options.test or question.broken_build):
        raise UsageError("--test is missing.", "Give the command that fails at --bad, or --broken-build.")
    for attribute in _REFUSED_OPTIONS:
        if getattr(given.options, attribute):
            raise UsageError(f"`bisect` does not go with --{flag_name(attribute)}.", "Drop it.")


def _address_of_history(build: Build, over_ops: bool) -> str:
    spec = build.spec
    if over_ops and spec.ops is None and is_url(spec.release.ops_url):
        return spec.release.ops_url
    origin = spec.ops if over_ops else spec.source
    if origin is None or not source_kind(origin).has_history:
        raise UsageError("`bisect` needs a git history.", "Give --source, or --xpu-ops, a git URL or clone.")
    return origin.location


def _farthest_from_the_known(suspects: list[str], untried: set[str]) -> str:
    """The middle of the longest run of untried commits, since those next to a broken one are likely broken too."""
    runs: list[list[str]] = [[]]
    for commit in suspects:
        if commit in untried:
            runs[-1].append(commit)
        else:
            runs.append([])
    longest = max(runs, key=len)
    return longest[len(longest) // 2]
