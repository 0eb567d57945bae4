"""The shallow git mirrors that builds share in the cache, and the repositories that are made from them."""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

import msgspec

from xpubuild.config.places import is_url, mirrored
from xpubuild.errors import UsageError, XpubuildError, nearest
from xpubuild.files import remove, short_digest
from xpubuild.redact import shown_location
from xpubuild.resolve.source import is_commit
from xpubuild.system import cancel, locks, process
from xpubuild.vcs.git import git, try_git

RETRY_WAITS = (2, 10)
_NETWORK_FIX = "Check the address and your proxy, or map it with [mirrors] in xpubuild.toml."
_OWNER_FIX = "If another user owns it, git must be told to trust it, as its message says. Otherwise check the path."
# git exits with 128 for every failure of a remote, so only its words tell them apart.
_PERMANENT = re.compile(
    r"not our ref|not found|does not appear to be|Authentication failed|could not read User|shallow"
)
_NO_SINGLE_COMMITS = re.compile("unadvertised object|does not support shallow")
_NO_SUCH_COMMIT = re.compile("not our ref")
# Without a speed limit, a stalled server would hang the build for good.
_GIVE_UP_ON_STALL = ("-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=300")
_BRANCHES_AND_TAGS = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")

T = TypeVar("T")


class DamagedMirror(XpubuildError):
    def __init__(self, mirror: Path) -> None:
        super().__init__(f"The git mirror {mirror} is damaged.", "Run `xpubuild clean --caches`.")
        self.mirror = mirror


def _succeeds(*arguments: object) -> bool:
    return try_git(*arguments).code == 0


def remove_stale_locks(repository: Path) -> None:
    """Only for a repository of ours that no live git is using."""
    for pattern in ("*.lock", "refs/**/*.lock", "objects/pack/tmp_*"):
        for path in repository.glob(pattern):
            remove(path)


class Mirrors(msgspec.Struct, frozen=True):
    """One bare repository for each address. A commit that was fetched is kept under refs/pins/."""

    directory: Path
    prefixes: Mapping[str, str]
    offline: bool = False
    note: Callable[[str], None] = lambda _: None
    is_bundle: bool = False

    def path(self, url: str, suffix: str = "") -> Path:
        url = shown_location(url)
        last_part = re.split(r"[/\\:]", url.rstrip("/"))[-1]
        name = re.sub(r"\W", "-", last_part.removesuffix(".git"))[:30]
        return self.directory / f"{name}-{short_digest(url)}{suffix}.git"

    def has(self, url: str, commit: str) -> bool:
        mirror = self.path(url)
        return mirror.is_dir() and _succeeds("--git-dir", mirror, "cat-file", "-e", f"refs/pins/{commit}^{{tree}}")

    def bundled(self, commit: str) -> Path | None:
        """A bundle may have it under another address, such as the path of its author's checkout."""
        pins = self.directory.glob(f"*.git/refs/pins/{commit}") if self.is_bundle else ()
        return next((pin.parents[2] for pin in pins), None)

    def fetch(self, url: str, commit: str, also_at: str = "") -> Path:
        """The mirror of `url`, with `commit` in it. `also_at` is a local clone that may have the commit."""
        mirror = self.path(url)
        with locks.lock_entry(mirror):
            if self.has(url, commit):
                return mirror
            self._prepare(mirror)
            for nearby in filter(None, (also_at, self.bundled(commit))):
                copied = try_git(*_fetch_into(mirror), "--depth=1", "--", nearby, _pin(commit))
                if copied.code == 0:
                    return mirror
            self._fetch_commit(url, commit)
            if not self.has(url, commit):
                raise DamagedMirror(mirror)
        return mirror

    def fetch_with_history(self, url: str, commit: str, clone: Path) -> bool:
        """Into a clone whose origin is `url`, and not into a mirror. False if that is not to be had."""
        if self.offline:
            return False
        arguments: list[object] = ["-C", clone, "fetch", "--quiet"]
        if (clone / ".git" / "shallow").exists():
            arguments.append("--unshallow")
        return not self._remote(url, *arguments, then=("+refs/heads/*:refs/remotes/origin/*", commit)).code

    def offer_tag(self, url: str, tag: str) -> str:
        """Makes the mirror fit for `git clone` and `git checkout TAG`. Gives the commit."""
        mirror = self.path(url)
        ref = f"refs/tags/{tag}"
        if is_commit(tag):
            ref = f"refs/tags/commit-{tag}"
        commit = ""
        if self.offline:
            commit = try_git("--git-dir", mirror, "rev-parse", "--verify", "--quiet", ref).text
        if not commit:
            commit = self.resolve(url, tag)
        self.fetch(url, commit)
        with locks.lock_entry(mirror):
            git("--git-dir", mirror, "update-ref", ref, commit)
        return commit

    def despite_damage(self, action: Callable[[], T]) -> T:
        """Each mirror of ours that proves damaged is deleted once, and the action is run again."""
        deleted: set[Path] = set()
        while True:
            try:
                return action()
            except DamagedMirror as damage:
                if damage.mirror in deleted or self.offline or not damage.mirror.is_relative_to(self.directory):
                    raise
                self.note(f"The mirror {damage.mirror.name} is damaged; fetching it again.")
                with locks.lock_entry(damage.mirror):
                    remove(damage.mirror)
                deleted.add(damage.mirror)

    def history(self, url: str, *commits: str) -> Path:
        """A repository with the commits of all branches, though perhaps not their files."""
        location = mirrored(url, self.prefixes)
        if not is_url(location):
            if not os.path.isdir(location):
                raise UsageError(f"{url} is looked for in {location}, which does not exist.", "Check [mirrors].")
            opened = try_git("-C", location, "rev-parse", "--git-dir")
            process.must(opened, f"git cannot read {_named(url, location)}", _OWNER_FIX)
            return Path(location)
        mirror = self.path(url, "-history")
        with locks.lock_entry(mirror):
            self._prepare(mirror)
            if not self.offline:
                # A filter needs a named remote. Its address is given anew each time, and never stored.
                remote = ("-c", f"remote.origin.url={location}")
                fetch = ("--git-dir", mirror, "fetch", "--quiet", "--prune", "--filter=tree:0", "origin")
                fetched = self._with_retries(url, *remote, *fetch, *_BRANCHES_AND_TAGS, *commits)
                process.must(fetched, f"Cannot fetch the history of {url}", _NETWORK_FIX)
        return mirror

    def resolve(self, url: str, ref: str) -> str:
        """The commit that a branch, tag, short commit, pull/N or nightly@DATE names now."""
        if is_commit(ref):
            return ref
        ref = re.sub(r"^pull/(\d+)$", r"refs/pull/\1/head", ref or "HEAD")
        if dated := re.fullmatch(r"(.+)@(\d{4}-\d\d-\d\d)", ref):
            return self._last_commit_by(url, branch=dated[1], date=dated[2])
        is_local = not is_url(mirrored(url, self.prefixes))
        commit = None
        if not is_local:
            commit = self._listed_commit(url, ref)
        # A server lists only branches and tags, so a short commit or an ancestor, such as main~2, needs the history.
        needs_history = is_local or re.fullmatch(r"[0-9a-fA-F]{7,40}|.+[~^]\d*", ref)
        if commit is None and needs_history:
            commit = self._commit_in_history(url, ref)
        if commit is None:
            raise UsageError(f"{url} has no ref `{ref}`.", self._advice_on_ref(url, ref))
        return commit

    def _last_commit_by(self, url: str, branch: str, date: str) -> str:
        before = f"--before={date} 23:59:59 +0000"
        found = try_git("-C", self.history(url), "rev-list", "-1", "--first-parent", before, branch, "--")
        if not found.text:
            raise UsageError(f"{url} has no commit on `{branch}` by {date}.", "Check --ref.")
        return found.text

    def _listed_commit(self, url: str, ref: str) -> str | None:
        # NAME^{} is the commit that an annotated tag points at, so it comes before the tag itself.
        answer = self._remote(url, "ls-remote", then=(ref, f"{ref}^{{}}"))
        listing = process.must(answer, f"Cannot reach {url}", _NETWORK_FIX)
        commits = {name: commit for commit, name in map(str.split, listing.text.splitlines())}
        for name in (f"{ref}^{{}}", ref, f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}"):
            if name in commits:
                return commits[name]
        return None

    def _commit_in_history(self, url: str, ref: str) -> str | None:
        found = try_git("-C", self.history(url), "rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}")
        if is_commit(found.text):
            return found.text
        return None

    def _advice_on_ref(self, url: str, ref: str) -> str:
        listing = self._remote(url, "ls-remote", "--heads", "--tags")
        names = re.findall(r"refs/\w+/([^\s^]+)$", listing.text, re.MULTILINE)
        advice = nearest(ref, names)
        # With no near name the advice lists all of them, which may be thousands.
        if not names or len(advice) >= 300:
            return "Check the ref."
        return advice

    def _prepare(self, mirror: Path) -> None:
        if not _succeeds("--git-dir", mirror, "rev-parse", "--git-dir"):
            remove(mirror)
            git("init", "--quiet", "--bare", "--template=", mirror)
        remove_stale_locks(mirror)

    def _fetch_commit(self, url: str, commit: str) -> None:
        mirror = self.path(url)
        fetched = self._remote(url, *_fetch_into(mirror), "--depth=1", then=(_pin(commit),))
        if _NO_SUCH_COMMIT.search(fetched.errors):
            raise _no_commit(url, commit)
        if _NO_SINGLE_COMMITS.search(fetched.errors):
            self._fetch_all_branches(url, commit)
            return
        if fetched.code and not _succeeds("--git-dir", mirror, "fsck", "--no-dangling"):
            raise DamagedMirror(mirror)
        process.must(
            fetched, f"Cannot fetch {commit[:12]} from {_named(url, mirrored(url, self.prefixes))}", _NETWORK_FIX
        )

    def _fetch_all_branches(self, url: str, commit: str) -> None:
        """For an old or plain-HTTP server, which hands out only whole branches."""
        mirror = self.path(url)
        # Without pruning, a branch `topic` that upstream has replaced with `topic/x` would be in its way.
        arguments = [*_fetch_into(mirror), "--prune"]
        if (mirror / "shallow").exists():
            arguments.append("--unshallow")
        fetched = self._remote(url, *arguments, then=_BRANCHES_AND_TAGS)
        pinned = try_git("--git-dir", mirror, "update-ref", f"refs/pins/{commit}", commit)
        if pinned.code:
            process.must(fetched, f"Cannot fetch the branches of {url}", _NETWORK_FIX)
            raise _no_commit(url, commit)

    def _remote(self, url: str, *arguments: object, then: tuple[str, ...] = ()) -> process.Captured:
        """Runs `git ARGUMENTS -- ADDRESS THEN`."""
        location = mirrored(url, self.prefixes)
        if self.offline and is_url(location) and not location.startswith("file:"):
            raise XpubuildError(
                f"The build is offline, and needs {url} {' '.join(then[:1])}.",
                "Make a bundle with the same options, or drop --offline.",
            )
        return self._with_retries(url, *arguments, "--", location, *then)

    def _with_retries(self, url: str, *arguments: object) -> process.Captured:
        """Tries again after a failure of the network."""
        location, command = mirrored(url, self.prefixes), (*_GIVE_UP_ON_STALL, *arguments)
        if not is_url(location) or location.startswith("file:"):
            return try_git(*command)
        for wait in RETRY_WAITS:
            result = try_git(*command)
            if result.code == 0 or _PERMANENT.search(result.errors):
                return result
            self.note(f"git could not reach {url}; trying again in {wait} s.")
            cancel.sleep(wait)
        return try_git(*command)


def _named(url: str, location: str) -> str:
    return url if location == url else f"{location}, the mirror of {url}"


def _no_commit(url: str, commit: str) -> XpubuildError:
    return XpubuildError(f"{url} has no commit {commit}.", "Check --source, --ref and --xpu-ops.")


def _fetch_into(mirror: Path) -> list[object]:
    return ["--git-dir", mirror, "fetch", "--quiet", "--no-tags", "--update-shallow"]


def _pin(commit: str) -> str:
    """The refspec that fetches a commit and keeps it."""
    return f"+{commit}:refs/pins/{commit}"
