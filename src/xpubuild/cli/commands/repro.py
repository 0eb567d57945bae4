import shlex
import sys
from pathlib import Path

import msgspec

from xpubuild.cli import output
from xpubuild.cli.arguments import Arguments
from xpubuild.cli.task import command, shared
from xpubuild.errors import UsageError
from xpubuild.files import MEGABYTE, decode, read_user_text, write_atomically
from xpubuild.host.facts import host_facts
from xpubuild.spec.flags import Flag
from xpubuild.spec.tables import FORMAT, Table

REPORT_LIMIT = 2 * MEGABYTE
_HEADING = "# Written by `xpubuild repro`."
_IN_WORDS: dict[object, str] = {None: "not in the report", True: "yes", False: "no"}


@command(
    Flag("report", "A file with the output, or - for standard input.", value="FILE"),
    Flag("output", "The settings file to write. Default: repro.toml.", value="FILE"),
    *shared("json"),
)
def repro(arguments: Arguments) -> None:
    """Turn collect_env output into a settings file."""
    from xpubuild.reproduce.collect_env import read_collect_env
    from xpubuild.reproduce.derive import derive

    arguments.options()
    reading = read_collect_env(_read(arguments.required("report", "FILE")))
    for name, value in msgspec.structs.asdict(reading.report).items():
        output.say(f"{name:<14}{_IN_WORDS.get(value, value)}")
    output.if_unfinished(report=reading.report, options={}, assumed=[])
    derived = derive(reading, host_facts())

    target = Path(arguments.text("output", "repro.toml")).expanduser()
    _refuse_to_overwrite(target)
    if not arguments.dry:
        _write(target, derived.options)
    line = shlex.join(["xpubuild", "build", "--settings", str(target)])
    output.say("\nAssumed:")
    for assumption in derived.assumed:
        output.say(output.wrapped(assumption, "  - "))
    verb = "Would write" if arguments.dry else "Wrote"
    output.say(f"\n{verb} {target}. Run:\n  {output.as_typed(line)}")
    output.document_if_none(
        {"report": reading.report, "options": derived.options, "assumed": derived.assumed, "command": line}
    )


def _read(source: str) -> str:
    if source != "-":
        return read_user_text(Path(source).expanduser(), "report", REPORT_LIMIT)
    content = sys.stdin.buffer.read(REPORT_LIMIT + 1)
    if len(content) > REPORT_LIMIT:
        raise UsageError("The report is larger than the limit of 2 MB.", "Give only collect_env's output.")
    return decode(content) or ""


def _refuse_to_overwrite(target: Path) -> None:
    has_content = target.is_file() and target.stat().st_size > 0
    if target.is_dir() or (has_content and not target.read_bytes().startswith(_HEADING.encode())):
        raise UsageError(f"{target} exists, and `repro` did not write it.", "Choose another --output.")


def _write(target: Path, settings: Table) -> None:
    import tomli_w

    write_atomically(target, f"{_HEADING}\n{tomli_w.dumps({'format': FORMAT, **settings})}")
