"""git, and the shallow mirrors that builds share in the cache."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from xpubuild.errors import HostNotReady, UsageError, XpubuildError, nearest
from xpubuild.files import remove, short_digest
from xpubuild.host import cancel, locks, process
from xpubuild.host.inherited import find_program
from xpubuild.redact import without_credentials
from xpubuild.spec.places import is_url, mirrored
from xpubuild.spec.source import is_commit

RETRY_WAITS = (2, 10)
WITHOUT_USER_SETTINGS = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
_NETWORK_FIX = "Check the address and your proxy, or map it with [mirrors] in xpubuild.toml."
_PERMANENT = re.compile(r"not our ref|not found|does not appear to be|Authentication failed|could not read User")
# Variables that would point git at the repository that the user, or a hook, is in.
_LOCATING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR", "GIT_PREFIX")
_SETTINGS = ("core.longpaths=true", "gc.auto=0", "maintenance.auto=false", "core.fsmonitor=false")


class DamagedMirror(XpubuildError):
    def __init__(self, mirror: Path) -> None:
        super().__init__(f"The git mirror {mirror} is damaged.", "Run `xpubuild clean --caches`.")
        self.mirror = mirror


def git_command(*arguments: object) -> list[str]:
    program = find_program("git")
    if program is None:
        raise HostNotReady("git is not installed.", "Install git, and run this again.")
    return [str(program), *(word for setting in _SETTINGS for word in ("-c", setting)), *map(str, arguments)]


def git_environment() -> dict[str, str]:
    """The user's own, for their credentials and proxies."""
    kept = {name: value for name, value in os.environ.items() if name not in _LOCATING}
    return {**kept, "GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}


def try_git(*arguments: object, env: Mapping[str, str] | None = None) -> process.Captured:
    return process.capture(git_command(*arguments), {**git_environment(), **(env or {})})


def git(*arguments: object, env: Mapping[str, str] | None = None) -> process.Captured:
    return process.must(try_git(*arguments, env=env), f"git {' '.join(map(str, arguments))} failed")


def remove_stale_locks(repository: Path) -> None:
    """Only for a repository of ours that no live git is using."""
    for pattern in ("*.lock", "refs/**/*.lock", "objects/pack/tmp_*"):
        for path in repository.glob(pattern):
            remove(path)


@dataclass(frozen=True)
class Mirrors:
    folder: Path
    prefixes: Mapping[str, str]
    offline: bool = False
    note: Callable[[str], None] = lambda _: None

    def path(self, url: str, suffix: str = "") -> Path:
        name = re.sub(r"\W", "-", re.split(r"[/\\:]", url.rstrip("/"))[-1].removesuffix(".git"))[:30]
        return self.folder / f"{name}-{short_digest(without_credentials(url))}{suffix}.git"

    def has(self, url: str, commit: str) -> bool:
        mirror = self.path(url)
        return (
            mirror.is_dir() and not try_git("--git-dir", mirror, "cat-file", "-e", f"refs/pins/{commit}^{{tree}}").code
        )

    def fetch(self, url: str, commit: str, also_at: str = "") -> Path:
        """The mirror of `url`, with `commit` in it. `also_at` is a local clone that may have the commit."""
        mirror = self.path(url)
        with locks.holding(mirror):
            if self.has(url, commit):
                return mirror
            self._prepare(mirror)
            pin = f"+{commit}:refs/pins/{commit}"
            fetch = ("--git-dir", mirror, "fetch", "--quiet", "--no-tags", "--update-shallow")
            if also_at and not try_git(*fetch, "--depth=1", "--", also_at, pin).code:
                return mirror
            fetched = self._remote(url, *fetch, "--depth=1", then=(pin,))
            if re.search("unadvertised object|not our ref|does not support shallow", fetched.errors):
                # An old or plain-HTTP server hands out whole branches only.
                everything = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*")
                deepen = ["--unshallow"] if (mirror / "shallow").exists() else []
                self._remote(url, *fetch, *deepen, then=everything)
                if try_git("--git-dir", mirror, "update-ref", f"refs/pins/{commit}", commit).code:
                    raise XpubuildError(f"{url} has no commit {commit}.", "Check --source, --ref and --xpu-ops.")
            elif fetched.code and try_git("--git-dir", mirror, "fsck", "--no-dangling").code:
                raise DamagedMirror(mirror)
            else:
                process.must(fetched, f"Cannot fetch {commit[:12]} from {url}", _NETWORK_FIX)
            if not self.has(url, commit):
                raise DamagedMirror(mirror)
        return mirror

    def offer_tag(self, url: str, tag: str) -> str:
        """Makes the mirror fit for `git clone` and `git checkout TAG`. Gives the commit."""
        mirror, ref = self.path(url), f"refs/tags/{'commit-' if is_commit(tag) else ''}{tag}"
        known = try_git("--git-dir", mirror, "rev-parse", "--verify", "--quiet", ref).text if self.offline else ""
        commit = known or self.resolve(url, tag)
        self.fetch(url, commit)
        with locks.holding(mirror):
            git("--git-dir", mirror, "update-ref", ref, commit)
        return commit

    def discard(self, mirror: Path) -> None:
        with locks.holding(mirror):
            remove(mirror)

    def history(self, url: str, *commits: str) -> Path:
        """A repository with the commits of all branches, though perhaps not their files."""
        if not is_url(location := mirrored(url, self.prefixes)):
            if not os.path.isdir(location):
                raise UsageError(f"{url} is looked for in {location}, which does not exist.", "Check [mirrors].")
            return Path(location)
        mirror = self.path(url, "-history")
        with locks.holding(mirror):
            self._prepare(mirror)
            if not self.offline:
                wanted = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", *commits)
                # A filter needs a named remote. Its address is given anew each time, and never stored.
                remote = ("-c", f"remote.origin.url={location}")
                fetch = ("--git-dir", mirror, "fetch", "--quiet", "--filter=tree:0", "origin", *wanted)
                process.must(try_git(*remote, *fetch), f"Cannot fetch the history of {url}", _NETWORK_FIX)
        return mirror

    def resolve(self, url: str, ref: str) -> str:
        """The commit that a branch, tag, short commit, pull/N or nightly@DATE names now."""
        if is_commit(ref):
            return ref
        ref = re.sub(r"^pull/(\d+)$", r"refs/pull/\1/head", ref or "HEAD")
        if dated := re.fullmatch(r"(.+)@(\d{4}-\d\d-\d\d)", ref):
            before = f"--before={dated[2]} 23:59:59 +0000"
            found = try_git("-C", self.history(url), "rev-list", "-1", "--first-parent", before, dated[1], "--")
            if not found.text:
                raise UsageError(f"{url} has no commit on `{dated[1]}` by {dated[2]}.", "Check --ref.")
            return found.text
        local = not is_url(mirrored(url, self.prefixes))
        if not local:
            patterns = (ref, f"{ref}^{{}}")
            listing = process.must(self._remote(url, "ls-remote", then=patterns), f"Cannot reach {url}", _NETWORK_FIX)
            refs = {name: commit for commit, name in map(str.split, listing.text.splitlines())}
            for name in (f"{ref}^{{}}", ref, f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"refs/heads/{ref}"):
                if name in refs:
                    return refs[name]
        if local or re.fullmatch(r"[0-9a-fA-F]{7,40}|.+[~^]\d*", ref):
            found = try_git("-C", self.history(url), "rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}")
            if is_commit(found.text):
                return found.text
        known = re.findall(r"refs/\w+/([^\s^]+)$", self._remote(url, "ls-remote", "--heads", "--tags").text, re.M)
        advice = nearest(ref, known)
        raise UsageError(f"{url} has no ref `{ref}`.", advice if known and len(advice) < 300 else "Check the ref.")

    def _prepare(self, mirror: Path) -> None:
        if try_git("--git-dir", mirror, "rev-parse", "--git-dir").code:
            remove(mirror)
            git("init", "--quiet", "--bare", "--template=", mirror)
        remove_stale_locks(mirror)

    def _remote(self, url: str, *arguments: object, then: tuple[str, ...] = ()) -> process.Captured:
        location = mirrored(url, self.prefixes)
        remote = is_url(location) and not location.startswith("file:")
        if self.offline and remote:
            raise XpubuildError(
                f"The build is offline, and needs {url} {' '.join(then[:1])}.",
                "Make a bundle with the same options, or drop --offline.",
            )
        # Without a speed limit, a stalled server would hang the build for good.
        patience = ("-c", "http.lowSpeedLimit=1", "-c", "http.lowSpeedTime=300")
        for wait in (*RETRY_WAITS, None) if remote else (None,):
            result = try_git(*patience, *arguments, "--", location, *then)
            if not result.code or wait is None or _PERMANENT.search(result.errors) or "shallow" in result.errors:
                break
            self.note(f"git could not reach {url}; trying again in {wait} s.")
            cancel.sleep(wait)
        return result


def submodule_urls(*where: object) -> dict[str, str]:
    """Path to URL. `where` is git's arguments up to and including the .gitmodules file or blob."""
    settings = try_git(*where, "--null", "--get-regexp", r"^submodule\..*\.(path|url)$").output
    values = dict(os.fsdecode(item).partition("\n")[::2] for item in settings.split(b"\0") if item)
    return {
        path: values.get(key.removesuffix("path") + "url", "") for key, path in values.items() if key.endswith(".path")
    }


def joined_url(parent: str, url: str) -> str:
    """A submodule's address, which may be relative to its parent's."""
    if not url.startswith(("./", "../")):
        return url
    base = parent.replace("\\", "/").rstrip("/")
    for part in url.split("/"):
        if part == "..":
            base = base[: max(base.rfind("/"), base.rfind(":") + 1)]
        elif part not in (".", ""):
            base += part if base.endswith(":") else f"/{part}"
    return base


def point_at(folder: Path, mirror: Path, commit: str) -> None:
    """Make `folder`, whose files are written by other means, a repository that has `commit` checked out.

    It is its own origin, so the `git fetch` in PyTorch's configure needs no network.
    """
    repository = folder / ".git"
    remove_stale_locks(repository)
    if try_git("--git-dir", repository, "rev-parse", "--verify", "--quiet", "refs/complete").text == commit:
        return
    remove(repository)
    git("init", "--quiet", "--template=", folder)
    inside = ("-C", folder)
    if try_git(*inside, "fetch", "--quiet", "--no-tags", "--depth=1", "--", mirror, f"refs/pins/{commit}").code:
        raise DamagedMirror(mirror)
    git(*inside, "update-ref", "--no-deref", "HEAD", commit)
    git(*inside, "read-tree", "HEAD")
    git(*inside, "config", "remote.origin.url", ".")
    git(*inside, "config", "core.autocrlf", "false")
    git(*inside, "config", "fetch.recurseSubmodules", "false")
    git(*inside, "update-ref", "refs/complete", commit)
