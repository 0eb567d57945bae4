import shlex
import sys
from pathlib import Path

import msgspec

from xpubuild.cli import output
from xpubuild.cli.arguments import Arguments
from xpubuild.cli.task import command, shared
from xpubuild.config.flags import Flag
from xpubuild.config.tables import Table
from xpubuild.errors import UsageError
from xpubuild.files import MEGABYTE, decode, read_user_text, short_digest, write_atomically
from xpubuild.redact import without_credentials, without_hidden_login
from xpubuild.store import FORMAT
from xpubuild.system.facts import host_facts

REPORT_LIMIT = 2 * MEGABYTE
_NAME_WIDTH = 16
_IN_WORDS: dict[object, str] = {None: "not in the report", True: "yes", False: "no"}


@command(
    Flag("report", "A file with the report, or - for standard input.", value="FILE"),
    Flag("output", "The settings file to write. Default: repro.toml.", value="FILE"),
    Flag("torch", "The version of PyTorch to build, if the report names several or none.", value="VERSION"),
    *shared("from-nightly", "json"),
)
def repro(arguments: Arguments) -> None:
    """Turn a bug report, with its collect_env output or package list, into a settings file."""
    from xpubuild.repro import drivers
    from xpubuild.repro.derive import derive
    from xpubuild.repro.reading import read_report

    server = arguments.own_options().options.from_nightly
    reading = read_report(_read(arguments.required("report", "FILE")), arguments.text("torch"))
    driver = drivers.compare(reading.driver, drivers.hosts_driver(host_facts()))
    _show(msgspec.structs.asdict(reading.report))
    _show({name: value for name, value in msgspec.structs.asdict(reading.stack).items() if value})
    _show(
        {
            "driver": drivers.described(driver.reporter) or None,
            "host's driver": drivers.described(driver.host) or "none",
        }
    )
    output.say(output.wrapped(" ".join(driver.differences), " " * _NAME_WIDTH))
    read = {"report": reading.report, "stack": reading.stack, "driver": driver}
    output.if_unfinished(**read, options={}, assumed=[])
    derived = derive(reading, host_facts())
    commands = {}
    if server:
        # The file may be passed on.
        server = derived.options["from-nightly"] = without_hidden_login(without_credentials(server))
    if server and reading.report.torch_version:
        commands["verify"] = shlex.join(
            ["xpubuild", "verify", "--from-nightly", server, "--wheel", reading.report.torch_version]
        )

    target = Path(arguments.text("output", "repro.toml")).expanduser()
    _refuse_to_overwrite(target)
    if not arguments.dry:
        _write(target, derived.options)
    line = shlex.join(["xpubuild", "build", "--fresh", "--settings", str(target)])
    output.say("\nAssumed:")
    for assumption in derived.assumed:
        output.say(output.wrapped(assumption, "  - "))
    verb = "Would write" if arguments.dry else "Wrote"
    output.say(f"\n{verb} {target}. Run:\n  {output.as_typed(line)}")
    if commands:
        output.say(f"To try that version's wheel first, add your --test to:\n  {output.as_typed(commands['verify'])}")
    output.document_if_none(
        {**read, "options": derived.options, "assumed": derived.assumed, "command": line, **commands}
    )


def _show(facts: dict[str, object]) -> None:
    for name, value in facts.items():
        output.say(output.wrapped(str(_IN_WORDS.get(value, value)), name.ljust(_NAME_WIDTH)))


def _read(source: str) -> str:
    if source != "-":
        return read_user_text(Path(source).expanduser(), "report", REPORT_LIMIT)
    content = sys.stdin.buffer.read(REPORT_LIMIT + 1)
    if len(content) > REPORT_LIMIT:
        raise UsageError("The report is larger than the limit of 2 MB.", "Leave out the logs.")
    return decode(content) or ""


def _heading(body: str) -> str:
    """The digest shows whether the user has added to the file since."""
    return f"# Written by `xpubuild repro` ({short_digest(body)})."


def _refuse_to_overwrite(target: Path) -> None:
    heading, _, body = (decode(target.read_bytes()) or "" if target.is_file() else "").partition("\n")
    if target.is_dir() or (target.is_file() and target.stat().st_size and heading != _heading(body)):
        raise UsageError(f"{target} exists, and is not as `repro` wrote it.", "Choose another --output, or delete it.")


def _write(target: Path, settings: Table) -> None:
    import tomli_w

    body = tomli_w.dumps({"format": FORMAT, **settings})
    write_atomically(target, f"{_heading(body)}\n{body}")
