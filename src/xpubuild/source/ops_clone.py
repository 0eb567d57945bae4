"""The clone of torch-xpu-ops in a user's checkout. It follows the pin until the user makes it their own."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from xpubuild.config.places import OPS_DIRECTORY, OPS_PIN
from xpubuild.errors import XpubuildError
from xpubuild.vcs.checkout import branch_of
from xpubuild.vcs.git import git, try_git
from xpubuild.vcs.mirrors import Mirrors

# In the clone's git config: the commit at which we last left it.
_MARK = "xpubuild.pin"


class OpsClone:
    def __init__(self, checkout: Path) -> None:
        self.checkout = checkout
        self.directory = checkout / OPS_DIRECTORY

    def head(self) -> str:
        return self._commit_of("HEAD")

    def pinned_ref(self) -> str:
        pin = self.checkout / OPS_PIN
        return pin.read_text(errors="replace").strip() if pin.is_file() else ""

    def pinned_commit(self) -> str:
        """Empty if the clone does not have it."""
        return self._commit_of(self.pinned_ref())

    def follows_the_pin(self) -> bool:
        """Whether it stands where a build left it for an earlier pin, and not where the user put it."""
        if branch_of(self.directory):
            return False
        mark = try_git("-C", self.directory, "config", "--local", _MARK).text
        if mark:
            return mark == self.head()
        # PyTorch's own build leaves no mark.
        search = ("log", "--all", "--max-count=1", "--format=%H", f"-S{self.head()}", "--", OPS_PIN)
        return bool(try_git("-C", self.checkout, *search).text)

    def move_to(self, ref: str, url: str, mirrors: Mirrors) -> None:
        """What configure would do, but through [mirrors]. Only for a clone that is absent or follows the pin."""
        if not (self.directory / ".git").exists():
            git("init", "--quiet", self.directory)
            git("-C", self.directory, "remote", "add", "origin", url)
        commit, head = self._commit_of(ref) or self._fetch(ref, url, mirrors), self.head()
        if commit != head:
            if head:
                # The old pin may have named a commit of the user's, which is on no branch.
                git("-C", self.directory, "update-ref", f"refs/xpubuild/left/{head}", head)
            git("-C", self.directory, "checkout", "--quiet", commit, "--")
        git("-C", self.directory, "config", _MARK, commit)

    @contextmanager
    def staying_where_it_is(self) -> Iterator[None]:
        """Around configure, for a tree in which our CMake include cannot stop its checkout of the pin."""
        branch, head = branch_of(self.directory), self.head()
        try:
            yield
        finally:
            was_moved = (branch_of(self.directory), self.head()) == ("", self.pinned_commit()) != (branch, head)
            if was_moved:
                git("-C", self.directory, "checkout", "--quiet", branch or head, "--")
        if was_moved and head != self.pinned_commit():
            raise XpubuildError(
                f"PyTorch's configure moved {OPS_DIRECTORY} from your commit to its pin. It was moved back.",
                f"Write your commit, {head}, to {OPS_PIN}.",
            )

    def _fetch(self, ref: str, url: str, mirrors: Mirrors) -> str:
        commit = mirrors.resolve(url, ref)
        # The user will want to branch, blame and rebase here. A bundle has only the one commit.
        if mirrors.fetch_with_history(url, commit, self.directory):
            return commit
        mirror = mirrors.fetch(url, commit)
        git("-C", self.directory, "fetch", "--quiet", "--update-shallow", "--", mirror, f"refs/pins/{commit}")
        return commit

    def _commit_of(self, ref: str) -> str:
        where = ("--git-dir", self.directory / ".git")
        return try_git(*where, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}").text
