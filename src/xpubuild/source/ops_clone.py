"""The clone of torch-xpu-ops in a user's checkout. It follows the pin until the user makes it their own."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from xpubuild.config.places import OPS_FOLDER, OPS_PIN
from xpubuild.errors import XpubuildError
from xpubuild.vcs.checkout import branch_of
from xpubuild.vcs.git import Mirrors, git, try_git

# In the clone's git config: the commit at which we last left it.
_MARK = "xpubuild.pin"


class OpsClone:
    def __init__(self, checkout: Path) -> None:
        self.checkout = checkout
        self.folder = checkout / OPS_FOLDER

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
        if branch_of(self.folder):
            return False
        mark = try_git("-C", self.folder, "config", "--local", _MARK).text
        if mark:
            return mark == self.head()
        # PyTorch's own build leaves no mark.
        search = ("log", "--all", "--max-count=1", "--format=%H", f"-S{self.head()}", "--", OPS_PIN)
        return bool(try_git("-C", self.checkout, *search).text)

    def move_to(self, ref: str, url: str, mirrors: Mirrors) -> None:
        """What configure would do, but through [mirrors]. Only for a clone that is absent or follows the pin."""
        if not (self.folder / ".git").exists():
            git("init", "--quiet", self.folder)
            git("-C", self.folder, "remote", "add", "origin", url)
        commit, head = self._commit_of(ref) or self._fetch(ref, url, mirrors), self.head()
        if commit != head:
            if head:
                # The old pin may have named a commit of the user's, which is on no branch.
                git("-C", self.folder, "update-ref", f"refs/xpubuild/left/{head}", head)
            git("-C", self.folder, "checkout", "--quiet", commit, "--")
        git("-C", self.folder, "config", _MARK, commit)

    @contextmanager
    def staying_where_it_is(self) -> Iterator[None]:
        """Around configure, for a tree in which our CMake include cannot stop its checkout of the pin."""
        branch, head = branch_of(self.folder), self.head()
        try:
            yield
        finally:
            was_moved = (branch_of(self.folder), self.head()) == ("", self.pinned_commit()) != (branch, head)
            if was_moved:
                git("-C", self.folder, "checkout", "--quiet", branch or head, "--")
        if was_moved and head != self.pinned_commit():
            raise XpubuildError(
                f"PyTorch's configure moved {OPS_FOLDER} from your commit to its pin. It was moved back.",
                f"Write your commit, {head}, to {OPS_PIN}.",
            )

    def _fetch(self, ref: str, url: str, mirrors: Mirrors) -> str:
        commit = mirrors.resolve(url, ref)
        # The user will want to branch, blame and rebase here. A bundle has only the one commit.
        if mirrors.fetch_with_history(url, commit, self.folder):
            return commit
        mirror = mirrors.fetch(url, commit)
        git("-C", self.folder, "fetch", "--quiet", "--update-shallow", "--", mirror, f"refs/pins/{commit}")
        return commit

    def _commit_of(self, ref: str) -> str:
        where = ("--git-dir", self.folder / ".git")
        return try_git(*where, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{ref}^{{commit}}").text
