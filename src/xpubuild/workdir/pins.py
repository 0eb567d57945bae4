"""What a build's moving parts were resolved to. Stored in the workdir and in lock files."""

from msgspec import Struct

from xpubuild.files import short_digest
from xpubuild.resolve.facts import CheckoutFacts
from xpubuild.vcs.checkout import Edit


class Pin(Struct, frozen=True, kw_only=True):
    """One source. `identity` is a commit, or else a digest; it is empty if only the network can tell."""

    identity: str
    # Repositories whose commit is known, by path; the top one's path is "".
    commits: dict[str, str] = {}
    edits: dict[str, Edit] = {}
    facts: CheckoutFacts = CheckoutFacts()

    @classmethod
    def at(cls, commit: str) -> "Pin":
        return cls(identity=commit, commits={"": commit})

    @property
    def edits_digest(self) -> str:
        edits = [(name, edit.mode, edit.content) for name, edit in sorted(self.edits.items())]
        if not edits:
            return ""
        return short_digest(edits)

    @property
    def submodules_digest(self) -> str:
        submodules = sorted((path, commit) for path, commit in self.commits.items() if path)
        if not submodules:
            return ""
        return short_digest(submodules)


class Patch(Struct, frozen=True):
    name: str
    content: bytes
    shipped: bool = False
