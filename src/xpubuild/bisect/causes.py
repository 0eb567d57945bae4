"""What `bisect` finds out about a failure. Its JSON and the nightly history hold these."""

from typing import Literal

import msgspec

from xpubuild.vcs.commits import Commit
from xpubuild.wording import counted

PYTORCH, OPS = "pytorch", "xpu-ops"
Verdict = Literal["good", "bad", "skip", "flaky"]
Outcome = Literal[
    "commit", "both", "either", "hidden", "entangled", "flaky", "passes", "older", "untestable", "unmoved"
]

_IN_WORDS: dict[Outcome, str] = {
    "commit": "The culprit is",
    "both": "It needs both of these changes; neither breaks it alone:",
    "either": "Each of these fails with the other repository's old commit. Both broke it, or they only work together:",
    "entangled": "Neither repository's new commits can be tried with the other's old ones.",
    "flaky": "It is flaky: it both passed and failed at the same commits.",
    "passes": "It is flaky, or depends on other tests: it passed when it was run again.",
    "older": "No new commit did it, for it now fails at the old ones too. The machine or the test has changed.",
    "untestable": "It cannot be tried at one end of the range.",
    "unmoved": "It worked at these very commits, so it is flaky, or the machine or the test has changed.",
}


class Cause(msgspec.Struct, kw_only=True):
    outcome: Outcome
    tests: list[str] = []  # none if it is about the build, a command or a whole suite
    culprits: list[Commit] = []
    candidates: list[str] = []  # when commits that do not build hide the first bad one
    at: str = ""  # "good" or "bad", if that end was not as expected

    @property
    def is_flaky(self) -> bool:
        return self.outcome in ("flaky", "passes")

    @property
    def clears_the_commits(self) -> bool:
        return self.is_flaky or self.outcome in ("older", "unmoved")

    @property
    def sentence(self) -> str:
        """The culprits follow it."""
        if self.outcome == "hidden":
            return f"Commits that cannot be tried hide the culprit among {counted(len(self.candidates), 'commit')}."
        return _IN_WORDS[self.outcome]


class Answer(msgspec.Struct, kw_only=True):
    """The JSON of `bisect`. The keys before `causes` are about the first commit that is to blame by itself."""

    commit: str | None = None
    repo: str = ""
    author: str = ""
    subject: str = ""
    lock: str | None = None
    causes: list[Cause] = []
    candidates: list[str] = []  # when commits that do not build hide the first bad one
    verdicts: dict[str, Verdict] = {}
    numbers: dict[str, float] = {}
    builds: int = 0  # in this run


def sole_culprit(causes: list[Cause]) -> Commit | None:
    """The first commit that is to blame by itself."""
    return next((cause.culprits[0] for cause in causes if cause.outcome == "commit"), None)
