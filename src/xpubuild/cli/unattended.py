"""The nightly task."""

import datetime
import os
from collections import Counter
from pathlib import Path

from xpubuild.cli import output
from xpubuild.cli.building import Values, options_from, required
from xpubuild.errors import UsageError, nearest
from xpubuild.nightly.matrix import read_matrix, shard_of
from xpubuild.nightly.night import Nightly, check_cells
from xpubuild.nightly.reports import document


def nightly(values: Values) -> int:
    given = {name: value for name, value in options_from(values).items() if name != "json"}
    matrix = read_matrix(Path(required(values, "matrix", "FILE")).expanduser().absolute(), given)
    shard, only = values.get("shard", ""), values.get("only", "").lower()
    cells = shard_of(matrix.cells, shard)
    if only not in ("", "refs", "reports"):
        raise UsageError(f"--only cannot be `{only}`.", nearest(only, ["refs", "reports"]))
    try:
        date = datetime.date.fromisoformat(values["date"]).strftime("%Y%m%d") if "date" in values else ""
    except ValueError as error:
        raise UsageError(f"--date cannot be `{values['date']}`.", "Give it as YYYY-MM-DD.") from error
    misfits = check_cells(matrix.cells)
    if not only and (others := sorted({misfits[cell.name] for cell in cells if cell.name in misfits})):
        output.note(f"This host is not {' or '.join(others)}: those cells will fail, unless they set sandbox = true.")
    run = Nightly(matrix, cells, shard, date, lambda text: output.say(output.wrapped(text, "", "  ")))
    run.history.refuse_foreign()
    names = [cell.name for cell in cells]
    if values["dry"]:
        output.say(f"Would build these, unless unchanged, and publish to {matrix.publish}:\n  " + "\n  ".join(names))
        output.document_if_none(document(date, [], names))
        return 0
    records = run.run(only)
    if (summary := os.environ.get("GITHUB_STEP_SUMMARY")) and only != "refs":
        with open(summary, "ab") as file:
            file.write((matrix.publish / "summary.md").read_bytes())
    if counts := Counter(record.state for record in records):
        output.say(f"\nCells: {', '.join(f'{count} {state}' for state, count in counts.items())}")
    output.say(f"The report is {matrix.publish / 'index.html'}")
    output.document_if_none(document(records[0].night if records else date, records, names))
    return 0 if all(record.good for record in records) else 1
