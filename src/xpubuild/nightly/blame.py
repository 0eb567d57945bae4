"""Lists the commits since a failed cell last passed, and the command that finds the one to blame."""

import shlex

from xpubuild.buildenv.build import Build
from xpubuild.errors import XpubuildError
from xpubuild.host.git import try_git
from xpubuild.nightly.history import Record
from xpubuild.nightly.matrix import Cell

MOST_COMMITS = 50


def blame(record: Record, build: Build, cell: Cell, good: str) -> None:
    """`good` is the commit at which the cell last passed."""
    if not good or record.commit in ("", good):
        return
    try:
        record.commits = _commits_between(build, good, record.commit)
    except XpubuildError as error:
        record.error += f" The commits since it last passed could not be listed: {error.message}"
    record.bisect = _bisect_command(record, build, cell, good)


def _commits_between(build: Build, good: str, bad: str) -> list[tuple[str, str]]:
    repository = build.fetcher.git().history(build.spec.source.location, good, bad)
    log = try_git("-C", repository, "log", f"--max-count={MOST_COMMITS}", "-z", "--format=%H %s", f"{good}..{bad}")
    rows = log.output.decode(errors="replace").split("\0")[:-1]
    return [row.partition(" ")[::2] for row in rows]


def _bisect_command(record: Record, build: Build, cell: Cell, good: str) -> str:
    words = ["xpubuild", "bisect", "--good", good[:12], "--bad", record.commit[:12]]
    choices = cell.options.choices().without("ref", "with_").without_secrets()
    if record.stage != "verify":
        words += [*choices.without("test").as_flags(), "--broken-build"]
    elif build.options.test:
        words += choices.as_flags()
    else:
        words += [*choices.as_flags(), "--test", f"python -c 'import {build.release.package}'"]
    return shlex.join(words)
