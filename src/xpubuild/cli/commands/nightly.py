import datetime
import os
import platform
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from xpubuild.cli import output
from xpubuild.cli.arguments import Arguments
from xpubuild.cli.task import command
from xpubuild.cli.terminal import Terminal
from xpubuild.config.flags import Flag
from xpubuild.config.options import BUILD_FLAGS
from xpubuild.errors import UsageError

if TYPE_CHECKING:
    from xpubuild.nightly.night import Nightly


@command(
    Flag("matrix", "A TOML file of the cells to build; see docs/nightly.md.", value="FILE"),
    Flag("shard", "Build only the I-th of N parts, counted from 1.", value="I/N"),
    Flag("date", "The night's date, as YYYY-MM-DD. Default: today, in UTC.", value="DATE"),
    Flag(
        "only",
        "`test` tries the published wheels here; `refs` fixes the night's commits, for shards; "
        "`reports` rewrites indexes and reports; `notify` sends the night's message now.",
    ),
    Flag("host", "With `--only test`, this machine's name on the page. Default: its host name."),
    *BUILD_FLAGS,
)
def nightly(arguments: Arguments) -> int:
    """Build a matrix unattended, and publish wheels and reports."""
    from xpubuild.nightly.matrix import read_matrix
    from xpubuild.nightly.night import Nightly
    from xpubuild.nightly.night_result import NightResult

    given = arguments.own_options().without("json")
    matrix = read_matrix(arguments.required_file("matrix"), given)
    only, date = arguments.one_of("only", ["test", "refs", "reports", "notify"]), _date(arguments.text("date"))
    host = _host(arguments, only)
    night = Nightly(matrix, arguments.text("shard"), date, lambda text: output.say(output.wrapped(text, "", "  ")))
    _check(night, only)
    if arguments.dry:
        _say_what_it_would_do(night, host)
        output.document_if_none(NightResult(night=date, pending=[cell.name for cell in night.cells]))
        return 0

    outcomes = night.test(host, Terminal()) if host else night.run(only)
    if only != "refs":
        _add_to_step_summary(matrix.publish)
    result = night.result(outcomes)
    if outcomes:
        counts = Counter(outcome.shown_state for outcome in outcomes)
        output.say(f"\nCells: {', '.join(f'{count} {state}' for state, count in counts.items())}")
    for sentence in result.missing:
        output.say(sentence)
    output.say(f"The report is {matrix.publish / 'index.html'}")
    output.document_if_none(result)
    # A test host answers only for what it ran itself.
    return int(any(outcome.has_failed_on(host) if host else not outcome.good for outcome in outcomes))


def _host(arguments: Arguments, only: str) -> str:
    """Empty unless this is a test host."""
    from xpubuild.nightly.results import BUILDER

    if only != "test":
        if arguments.text("host"):
            raise UsageError("--host names a machine that only tests.", "Add `--only test`, or drop it.")
        return ""
    host = arguments.text("host", platform.node()).strip().lower()
    if host in ("", BUILDER) or not host.isprintable():
        raise UsageError(f"--host cannot be {host!r}.", f"Give a name other than `{BUILDER}`, the build server's.")
    return host


def _check(night: "Nightly", only: str) -> None:
    from xpubuild.nightly.notify import is_address

    other_distros = night.check()
    if other_distros and not only:
        others = " or ".join(other_distros)
        output.note(f"This host is not {others}: those cells will fail, unless they set sandbox = true.")
    for number, address in enumerate(night.addresses, 1):
        if not is_address(address):
            output.note(f"Address {number} of `notify` is of no form that Apprise knows, and will get no message.")


def _say_what_it_would_do(night: "Nightly", host: str) -> None:
    if host:
        wheels = [f"{cell.name} of {record.night}" for cell, record in night.awaiting_test(host)]
        output.say("\n  ".join([f"Would test these as {host}:", *wheels]))
        return
    names = [cell.name for cell in night.cells]
    output.say("\n  ".join([f"Would build these, unless unchanged, and publish to {night.matrix.publish}:", *names]))


def _date(text: str) -> str:
    if not text:
        return ""
    try:
        return datetime.date.fromisoformat(text).strftime("%Y%m%d")
    except ValueError as error:
        raise UsageError(f"--date cannot be `{text}`.", "Give it as YYYY-MM-DD.") from error


def _add_to_step_summary(published: Path) -> None:
    """GitHub Actions shows that file on the run's page."""
    summary = os.environ.get("GITHUB_STEP_SUMMARY")
    if summary:
        with open(summary, "ab") as file:
            file.write((published / "summary.md").read_bytes())
