"""Asks a git history about its commits."""

import re
from pathlib import Path

import msgspec

from xpubuild.vcs.git import git, try_git

_REMOTE = (
    r"(?:https?://(?:[^/]*@)?(?P<server>[^/]+)/|ssh://(?:[^/]*@)?(?P<ssh>[^/:]+)(?::\d+)?/|[\w.-]+@(?P<scp>[^/:]+):)"
)


class Commit(msgspec.Struct, frozen=True, kw_only=True):
    repo: str  # pytorch or xpu-ops
    commit: str
    author: str
    subject: str
    link: str = ""

    def __str__(self) -> str:
        return f"{self.repo} {self.commit[:12]} by {self.author}: {self.subject}"


def page_of(url: str, commit: str) -> str:
    """Where GitHub, GitLab and their like show a commit. Empty for a local repository."""
    remote = re.fullmatch(_REMOTE + r"(?P<path>.+?)(?:\.git)?/?", url)
    if not remote:
        return ""
    scheme = "http" if url.startswith("http:") else "https"
    return f"{scheme}://{remote['server'] or remote['ssh'] or remote['scp']}/{remote['path']}/commit/{commit}"


class Commits(msgspec.Struct, frozen=True):
    repo: str
    url: str
    directory: Path  # a repository with the history of `url`

    def describe(self, commit: str) -> Commit:
        return self._log("--max-count=1", commit)[0]

    def between(self, good: str, bad: str, most: int) -> list[Commit]:
        """The newest first."""
        return self._log(f"--max-count={most}", f"{good}..{bad}")

    def count(self, good: str, bad: str) -> int:
        return int(git("-C", self.directory, "rev-list", "--count", f"{good}..{bad}").text)

    def descends(self, good: str, bad: str) -> bool:
        return good != bad and not try_git("-C", self.directory, "merge-base", "--is-ancestor", good, bad).code

    def parents(self, commits: list[str]) -> list[str]:
        return git("-C", self.directory, "rev-parse", *(f"{commit}^@" for commit in commits)).text.split()

    def suspects(self, good_ones: list[str], bad: str) -> list[str]:
        """`bad` comes first."""
        return git("-C", self.directory, "rev-list", "--topo-order", bad, "--not", *good_ones).text.split()

    def halfway(self, good_ones: list[str], bad: str) -> str:
        return git("-C", self.directory, "rev-list", "--bisect", bad, "--not", *good_ones).text

    def _log(self, *which: str) -> list[Commit]:
        listing = git("-C", self.directory, "log", "--no-show-signature", "-z", "--format=%H%n%an%n%s", *which, "--")
        commits = []
        for row in listing.output.decode(errors="replace").split("\0")[:-1]:
            commit, author, subject = row.split("\n", 2)
            link = page_of(self.url, commit)
            commits.append(Commit(repo=self.repo, commit=commit, author=author, subject=subject, link=link))
        return commits
