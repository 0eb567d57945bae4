import datetime
import os
from collections import Counter
from pathlib import Path

from xpubuild.cli import output
from xpubuild.cli.arguments import Arguments
from xpubuild.cli.task import command
from xpubuild.errors import UsageError
from xpubuild.spec.flags import Flag
from xpubuild.spec.options import BUILD_FLAGS


@command(
    Flag("matrix", "A TOML file of the cells to build; see docs/nightly.md.", value="FILE"),
    Flag("shard", "Build only the I-th of N parts, counted from 1.", value="I/N"),
    Flag("date", "The night's date, as YYYY-MM-DD. Default: today, in UTC.", value="DATE"),
    Flag("only", "`refs` fixes the night's commits, for shards; `reports` rewrites indexes and reports."),
    *BUILD_FLAGS,
)
def nightly(arguments: Arguments) -> int:
    """Build a matrix unattended, and publish wheels and reports."""
    from xpubuild.nightly.matrix import read_matrix
    from xpubuild.nightly.night import Nightly
    from xpubuild.nightly.reports import document

    given = arguments.options().without("json")
    matrix = read_matrix(arguments.required_file("matrix"), given)
    only, date = arguments.one_of("only", ["refs", "reports"]), _date(arguments.text("date"))
    night = Nightly(matrix, arguments.text("shard"), date, lambda text: output.say(output.wrapped(text, "", "  ")))
    other_distros = night.check()
    if other_distros and not only:
        others = " or ".join(other_distros)
        output.note(f"This host is not {others}: those cells will fail, unless they set sandbox = true.")
    names = [cell.name for cell in night.cells]
    if arguments.dry:
        output.say(f"Would build these, unless unchanged, and publish to {matrix.publish}:\n  " + "\n  ".join(names))
        output.document_if_none(document(date, [], names))
        return 0

    records = night.run(only)
    if only != "refs":
        _add_to_step_summary(matrix.publish)
    if records:
        date = records[0].night
        counts = Counter(record.state for record in records)
        output.say(f"\nCells: {', '.join(f'{count} {state}' for state, count in counts.items())}")
    output.say(f"The report is {matrix.publish / 'index.html'}")
    output.document_if_none(document(date, records, names))
    return 0 if all(record.good for record in records) else 1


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
