"""Drives `git bisect` with incremental builds. Verdicts are stored and replayed, so a kill loses one at most."""

import re
import shutil
from pathlib import Path
from typing import Literal

import msgspec

from xpubuild.engine.executor import execute
from xpubuild.engine.planner import Decision
from xpubuild.engine.stage import Listener
from xpubuild.errors import UsageError, XpubuildError
from xpubuild.files import remove, short_digest, write_atomically
from xpubuild.host import cancel
from xpubuild.host.git import git, try_git
from xpubuild.pipeline.prepare import prepare, workdir_of
from xpubuild.pipeline.run import Ask, Result, run_build
from xpubuild.spec.options import CHOICE_ATTRIBUTES
from xpubuild.spec.tables import Table
from xpubuild.stages.verify import Trial
from xpubuild.stored import read_stored, write_stored
from xpubuild.workdir import ownership as workdir
from xpubuild.workdir.cache_folder import claim_cache

FORMAT = 1
SKIP_CODE = 125  # as for `git bisect run`
Verdict = Literal["good", "bad", "skip"]
# A failure in any other stage, or of these kinds, is this machine's and says nothing of the commit.
_COMMITS_FAULT = ("patch", "configure", "compile", "wheel")
_MACHINES_FAULT = ("out-of-memory", "disk-full", "network", "proxy")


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
    def __init__(
        self, given: Table, good: str, bad: str, repo: str, broken_build: bool, listener: Listener, ask: Ask
    ) -> None:
        self.given, self.refs, self.broken_build = given, (good, bad), broken_build
        self.listener, self.ask = listener, ask
        if not (given.get("test") or broken_build):
            raise UsageError("--test is missing.", "Give the command that fails at --bad, or --broken-build.")
        if wrong := [name for name in ("develop", "lock", "bundle", "until", "target", "with_") if given.get(name)]:
            raise UsageError(f"`bisect` does not go with --{wrong[0].rstrip('_')}.", "Drop it.")
        self.build = prepare(given).build
        spec = self.build.spec
        in_git = spec.source.kind in ("git", "checkout")
        self.over_ops = repo == "xpu-ops" or (not repo and not in_git and bool(given.get("xpu_ops")))
        self.url = (spec.ops.location if spec.ops else spec.release.ops_url) if self.over_ops else spec.source.location
        if not (in_git or self.over_ops) or self.url in ("ops", "../ops"):
            raise UsageError("`bisect` needs a git history.", "Give --source, or --xpu-ops, a git URL or clone.")
        self.folder = workdir_of(given) / "bisect"

    def run(self) -> Answer:
        workdir.refuse_foreign(self.folder.parent)
        workdir.refuse_held(self.folder)
        claim_cache(self.build.layout.cache)
        mirrors = self.build.git_mirrors()
        good, bad = (mirrors.resolve(self.url, ref) for ref in self.refs)
        history = mirrors.history(self.url, good, bad)
        if good == bad or try_git("-C", history, "merge-base", "--is-ancestor", good, bad).code:
            raise UsageError(
                f"--good {self.refs[0]} is not an ancestor of --bad {self.refs[1]}.", "Check the two, and their order."
            )
        choices = sorted((name, value) for name, value in self.given.items() if name in CHOICE_ATTRIBUTES)
        search = self._recall(
            short_digest(self.url, self.broken_build, choices, [patch.content for patch in self.build.resolved.patches])
        )
        workdir.claim(self.folder.parent)
        self.folder.mkdir(exist_ok=True)
        with workdir.holding(self.folder):
            for commit, expected in ((bad, "bad"), (good, "good")):
                if (found := self._verdict(search, history, commit)) != expected:
                    # Forgotten, since the user will now mend the test or the machine.
                    del search.verdicts[commit]
                    self._store(search)
                    problem = {"good": "the test passes", "bad": "it fails already", "skip": "it does not build"}[found]
                    raise XpubuildError(
                        f"At --{expected} {commit[:12]}, {problem}.", "See `xpubuild logs`; choose another ref or test."
                    )
            repository = self._repository(history)
            git("-C", repository, "update-ref", "--no-deref", "HEAD", bad)
            said = try_git("-C", repository, "bisect", "start", "--no-checkout", bad, good, "--").everything
            while not re.search("is the first '?bad'? commit|could be any of", said):
                if "Bisecting:" not in said:
                    raise XpubuildError(f"git bisect stopped:\n{said}", "Choose a --good that is on the line of --bad.")
                commit = git("-C", repository, "rev-parse", "BISECT_HEAD").text
                said = try_git("-C", repository, "bisect", self._verdict(search, history, commit), commit).everything
        if first := re.search(r"(?m)^([0-9a-f]{40}) is the first", said):
            lock = self.folder / f"{first[1]}.lock.json"
            return Answer(
                commit=first[1], subject=self._subject(history, first[1]), lock=str(lock), verdicts=search.verdicts
            )
        return Answer(candidates=re.findall(r"(?m)^[0-9a-f]{40}$", said), verdicts=search.verdicts)

    def _repository(self, history: Path) -> Path:
        """A bare one of our own that borrows the history, which may be the user's clone."""
        repository = self.folder / "history.git"
        remove(repository)
        git("init", "--quiet", "--bare", "--template=", repository)
        objects = history / git("-C", history, "rev-parse", "--git-path", "objects").text
        write_atomically(repository / "objects/info/alternates", f"{objects.resolve().as_posix()}\n")
        if (shallow := objects.with_name("shallow")).exists():
            shutil.copyfile(shallow, repository / "shallow")
        return repository

    def _subject(self, history: Path, commit: str) -> str:
        return git("-C", history, "log", "-1", "--format=%s", commit).text

    def _verdict(self, search: Search, history: Path, commit: str) -> Verdict:
        if commit not in search.verdicts:
            self.listener.noted("bisect", f"trying {commit[:12]} {self._subject(history, commit)}")
            choice = {"xpu_ops": f"{self.url}@{commit}"} if self.over_ops else {"ref": commit}
            result = run_build({**self.given, **choice, "until": "wheel"}, self.listener, self.ask)
            search.verdicts[commit] = self._judge(result, commit)
            write_atomically(self.folder / f"{commit}.lock.json", result.build.layout.lock_file.read_bytes())
            self._store(search)
        self.listener.noted("bisect", f"{commit[:12]} is {search.verdicts[commit].replace('skip', 'skipped')}")
        return search.verdicts[commit]

    def _judge(self, result: Result, commit: str) -> Verdict:
        if result.interruption:
            raise result.interruption
        if failure := result.failure:
            if failure[0] not in _COMMITS_FAULT or any(finding.kind in _MACHINES_FAULT for finding in result.findings):
                raise XpubuildError(
                    f"The {failure[0]} stage failed: {failure[1].message}", "Mend that; the same command then goes on."
                )
            return "bad" if self.broken_build else "skip"
        if not self.given.get("test"):
            return "good"
        build = result.build
        with cancel.deferred_signals(), workdir.holding(build.layout.workdir):
            error = execute(
                [Decision(Trial(build), True, "bisect's test", {"bisect": commit})], build.checkpoints, self.listener
            )["verify"].error
            cancel.check()
        checkpoint = build.checkpoints.read("verify")
        code = checkpoint.result.get("test_exit_code") if checkpoint else None
        if error and not code:
            raise error
        return "good" if not error else "skip" if code == SKIP_CODE else "bad"

    def _recall(self, question: str) -> Search:
        search = read_stored(self.folder / "search.json", Search, FORMAT)
        return search if search and search.question == question else Search(question=question)

    def _store(self, search: Search) -> None:
        write_stored(self.folder / "search.json", search)
