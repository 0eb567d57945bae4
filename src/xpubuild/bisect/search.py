"""Bisects the history of PyTorch, of torch-xpu-ops or of both, with incremental builds."""

from dataclasses import dataclass

from xpubuild.bisect.causes import OPS, PYTORCH, Answer, Cause, sole_culprit
from xpubuild.bisect.culprits import CulpritSearch, SearchRange
from xpubuild.bisect.published import PublishedWheels
from xpubuild.bisect.trial import Criteria
from xpubuild.bisect.verdicts import Judge
from xpubuild.config.flags import flag_name
from xpubuild.config.places import is_url
from xpubuild.config.user_options import UserOptions
from xpubuild.engine.events import Listener
from xpubuild.environment.build import Build
from xpubuild.errors import UsageError
from xpubuild.files import short_digest
from xpubuild.pipeline.preflight import Ask, require_consent
from xpubuild.pipeline.prepare import prepare, workdir_of
from xpubuild.prebuilt.server import Server
from xpubuild.source.kinds.base import source_kind
from xpubuild.vcs.commits import Commits
from xpubuild.workdir import in_use, ownership
from xpubuild.workdir.cache_directory import use_cache

_REFUSED_OPTIONS = ("develop", "debug_file", "into", "lock", "bundle", "until", "target", "with_")


@dataclass(frozen=True)
class Ends:
    good: str
    bad: str


@dataclass(frozen=True)
class Question:
    ends: Ends
    repo: str  # whose those are: pytorch, xpu-ops, or empty for whichever has a history
    ops_ends: Ends | None  # to search both repositories
    criteria: Criteria


class Bisection:
    def __init__(self, given: UserOptions, question: Question, listener: Listener, ask: Ask) -> None:
        _refuse_wrong_options(given, question)
        self.given, self.criteria, self.listener, self.ask = given, question.criteria, listener, ask
        self.build = prepare(given).build
        self.workdir = workdir_of(given)
        self.ends = self._ends_by_repo(question)
        self.urls = {repo: _address_of_history(self.build, repo) for repo in self.ends}

    def _ends_by_repo(self, question: Question) -> dict[str, Ends]:
        if question.ops_ends:
            return {PYTORCH: question.ends, OPS: question.ops_ends}
        has_history = source_kind(self.build.spec.source).has_history
        is_ops = question.repo == OPS or (not question.repo and not has_history and "xpu_ops" in self.given)
        return {OPS if is_ops else PYTORCH: question.ends}

    def run(self) -> Answer:
        directory = self.workdir / "bisect"
        ownership.refuse_foreign(self.workdir)
        ownership.refuse_held(directory)
        server = Server(self.build.options, self.build.layout.cache) if self.build.options.from_nightly else None
        require_consent(list(server.consent if server else ()), self.build, self.ask)
        use_cache(self.build.layout.cache)
        ranges = {repo: self._fetch_history(repo) for repo in self.ends}
        ownership.claim(self.workdir)
        in_use.use(self.workdir)
        directory.mkdir(exist_ok=True)
        judge = Judge(self.given, self.criteria, ranges, self.listener, self.ask)
        if server:
            judge.published = PublishedWheels(server, self.build, ranges)
            server.remember_consent()
        search = CulpritSearch(ranges, judge.verdicts, judge.has_wheel)
        with ownership.lock_workdir(directory):
            judge.resume(self._digest())
            causes = search.causes(self.criteria.subjects)
            if not judge.confirms(self._to_confirm(search)):
                judge.forget_unconfirmed()
                causes = search.causes(self.criteria.subjects)
            answer = _answer(causes, search, judge)
            if all(cause.at for cause in causes):
                # The user will now fix the test or the machine.
                judge.forget([search.good, search.bad])
        return answer

    def _to_confirm(self, search: CulpritSearch) -> list[dict[str, str]]:
        if self.criteria.threshold is None:
            return search.decisive
        # Every verdict rests on the side of the threshold that the bad end is on.
        return [search.bad, *search.decisive]

    def _digest(self) -> str:
        choices = sorted(self.given.choices().values.items())
        patches = [patch.content for patch in self.build.resolved.patches]
        suites = list(self.given.options.suite.values())
        return short_digest(*self.urls.values(), self.criteria, choices, patches, suites)

    def _fetch_history(self, repo: str) -> SearchRange:
        mirrors, url, ends = self.build.fetcher.git(), self.urls[repo], self.ends[repo]
        good, bad = mirrors.resolve(url, ends.good), mirrors.resolve(url, ends.bad)
        commits = Commits(repo, url, mirrors.history(url, good, bad))
        if not commits.descends(good, bad):
            flag = "--ops-" if repo == OPS and len(self.ends) > 1 else "--"
            raise UsageError(
                f"{flag}good {ends.good} is not an ancestor of {flag}bad {ends.bad}.", "Check the two, and their order."
            )
        return SearchRange(commits, good, bad)


def _answer(causes: list[Cause], search: CulpritSearch, judge: Judge) -> Answer:
    answer = Answer(causes=causes, verdicts=dict(judge.search.verdicts), numbers=dict(judge.search.numbers))
    answer.builds = judge.builds
    answer.candidates = [commit for cause in causes for commit in cause.candidates]
    culprit = sole_culprit(causes)
    if culprit is None:
        return answer
    answer.commit, answer.repo = culprit.commit, culprit.repo
    answer.author, answer.subject = culprit.author, culprit.subject
    answer.lock = str(judge.lock_of(search.first_bad[culprit.commit]))
    return answer


def _refuse_wrong_options(given: UserOptions, question: Question) -> None:
    options, criteria = given.options, question.criteria
    if criteria.cases and not options.suite:
        raise UsageError("--case names a test of a suite, and there is none.", "Give --suite, or add a [[suite]].")
    if criteria.threshold is not None and (len(options.test) != 1 or options.suite):
        raise UsageError("--threshold needs one --test, and no suite.", "Give the command that prints the number.")
    if not (options.test or options.suite or criteria.broken_build):
        raise UsageError("--test is missing.", "Give the command that fails at --bad, a suite, or --broken-build.")
    if question.ops_ends and question.repo == OPS:
        raise UsageError("With --ops-good, --good and --bad are PyTorch's.", "Drop --repo.")
    for attribute in _REFUSED_OPTIONS:
        if getattr(options, attribute):
            raise UsageError(f"`bisect` does not go with --{flag_name(attribute)}.", "Drop it, or add --fresh.")


def _address_of_history(build: Build, repo: str) -> str:
    spec = build.spec
    if repo == OPS and spec.ops is None and is_url(spec.release.ops_url):
        return spec.release.ops_url
    origin = spec.ops if repo == OPS else spec.source
    if origin is None or not source_kind(origin).has_history:
        raise UsageError("`bisect` needs a git history.", "Give --source, or --xpu-ops, a git URL or clone.")
    return origin.location
