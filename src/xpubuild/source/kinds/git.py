"""A ref of a git repository, remote or local."""

from pathlib import Path

from xpubuild.config.places import is_url
from xpubuild.engine.stage import Attempt
from xpubuild.environment.runner import Runner
from xpubuild.errors import UsageError, XpubuildError
from xpubuild.redact import shown_location
from xpubuild.resolve.source import is_commit
from xpubuild.source.fetching import fetch_recursively
from xpubuild.source.kinds.base import UNKNOWN, Listed, Pinner, SourceKind
from xpubuild.source.listing import with_edits
from xpubuild.source.recognising import facts_of_commit
from xpubuild.vcs.checkout import origin_of
from xpubuild.vcs.git import try_git
from xpubuild.workdir.lock import LockedSource
from xpubuild.workdir.pins import Pin
from xpubuild.workdir.results import GitRepository


def _without_asking(ref: str) -> Pin:
    return Pin.at(ref) if is_commit(ref) else UNKNOWN


class Kind(SourceKind):
    has_history = True
    is_a_ref = True

    def pin(self, pinner: Pinner) -> Pin:
        return pinner.keep(self.origin.key, self._resolve(pinner, pinner.known.get(self.origin.key)))

    def _resolve(self, pinner: Pinner, known: Pin | None) -> Pin:
        ref, spec = self.origin.ref, pinner.spec
        if ref == spec.release.commit and not spec.options.ref:
            if not spec.release.follows_the_tree:
                return Pin.at(ref)
            if not pinner.may_fetch:
                return known or _without_asking(ref)
        is_local = not is_url(pinner.fetcher.mirror(self.origin.location))
        may_ask = is_local or (pinner.may_fetch and not spec.options.offline)
        if known and (is_commit(ref) or not pinner.follow or not may_ask):
            return known
        if is_local:
            return self._ask(pinner, known)
        if pinner.may_fetch:
            pinner.before_fetching()
            return self._ask(pinner, known)
        return _without_asking(ref)

    def _ask(self, pinner: Pinner, known: Pin | None) -> Pin:
        url = self.origin.location
        try:
            commit = pinner.fetcher.git(pinner.warn).resolve(url, self.origin.ref)
        except UsageError:
            raise
        except XpubuildError as error:
            if known:
                pinner.warn(f"Staying at {known.identity[:12]}. {error.message}")
                return known
            if pinner.may_fetch:
                raise
            # `doctor` is to make its other checks.
            pinner.problems.append(error)
            return UNKNOWN
        if known and known.identity == commit:
            return known
        if not pinner.read_facts:
            return Pin.at(commit)
        repository = self._repository_with(pinner, commit)
        if try_git("-C", repository, "cat-file", "-e", f"{commit}^{{commit}}").code:
            raise UsageError(f"{url} has no commit {commit}.", "Check --ref.")
        return Pin(identity=commit, commits={"": commit}, facts=facts_of_commit(repository, commit))

    def _repository_with(self, pinner: Pinner, commit: str) -> Path:
        url, mirrors = self.origin.location, pinner.fetcher.git(pinner.warn)
        location = pinner.fetcher.mirror(url)
        if bundled := mirrors.bundled(commit):
            return bundled
        if not is_url(location):
            return Path(location)
        return mirrors.despite_damage(lambda: mirrors.fetch(url, commit))

    def describe(self, runner: Runner, directory: str) -> str:
        build = runner.build
        what = build.resolved.source.identity or self.origin.ref or "HEAD"
        where = build.fetcher.mirror(self.origin.location)
        return f"fetch {what} of {where} and its submodules, shallowly, into the cache; write the files to {directory}"

    def list_files(self, runner: Runner, attempt: Attempt, pin: Pin) -> Listed:
        url, mirrors = self.origin.location, runner.build.fetcher.git(attempt.note)
        top = GitRepository("", url, pin.commits.get("") or mirrors.resolve(url, self.origin.ref))
        files, repositories = fetch_recursively(mirrors, top, pin)
        return Listed(with_edits(runner.build.layout, files, pin), repositories)

    def locked(self, pin: Pin) -> LockedSource:
        if is_url(self.origin.location):
            return super().locked(pin)
        remote = shown_location(origin_of(Path(self.origin.location)))
        return LockedSource(location=self.name, remote=remote, pin=pin)
