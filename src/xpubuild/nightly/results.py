"""What one machine found out about one cell in one night. Each machine writes a file of its own."""

import msgspec

from xpubuild.formats.causes import Cause
from xpubuild.host.commits import Commit
from xpubuild.store import Stored
from xpubuild.suites.judging import SuiteResult
from xpubuild.workdir.results import RanOn

# The name of whichever machine built the cell. A CI system's machines have a new name every night.
BUILDER = "build"


class Pair(msgspec.Struct, frozen=True):
    """A commit of each repository. One that has no history is empty."""

    pytorch: str = ""
    ops: str = ""


class Range(msgspec.Struct, kw_only=True):
    """One repository's commits since the cell last passed."""

    repo: str
    good: str
    bad: str
    count: int = 0
    commits: list[Commit] = []  # the newest ones
    error: str = ""


class Trouble(msgspec.Struct, kw_only=True):
    """Tests that began to fail in one night; or, without tests, a suite or a stage that fails as a whole."""

    suite: str = ""
    stage: str = ""
    tests: list[str] = []
    error: str = ""
    since: str  # the night
    good: Pair | None = None  # where this machine last saw it work
    bisect: str = ""  # the command that finds its culprit
    awaits_bisect: bool = False
    causes: list[Cause] = []
    bisect_error: str = ""
    unseen: bool = False  # something else failed first, so tonight says nothing of it


class Run(Stored, kw_only=True):
    KIND = "nightly result"
    host: str
    gpu: str = ""
    driver: str = ""
    ran_on: RanOn | None = None  # None if the night was stored without it
    is_complete: bool = True  # a test host stores its run after each suite
    # What failed, apart from the suites:
    stage: str = ""
    error: str = ""
    rejected_by_test: bool = False  # it was one of the `test` commands
    suites: list[SuiteResult] = []
    troubles: list[Trouble] = []
    mended: list[Trouble] = []
    ranges: list[Range] = []
    log: str = ""  # within the published folder
    log_end: str = ""  # outlasts the log

    @property
    def good(self) -> bool:
        return not self.error and all(suite.good for suite in self.suites)

    @property
    def complaints(self) -> list[str]:
        return [*filter(None, [self.error]), *(text for suite in self.suites for text in suite.complaints())]

    def suite(self, name: str) -> SuiteResult | None:
        return next((suite for suite in self.suites if suite.name == name), None)
