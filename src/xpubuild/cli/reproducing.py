"""The tasks around a bug report: explain, repro, report, bundle, bisect."""

import shlex
import sys
from pathlib import Path

from xpubuild.cli import output
from xpubuild.cli.building import Values, options_from, required
from xpubuild.errors import UsageError, nearest
from xpubuild.files import MEGABYTE, decode, read_user_text, write_atomically

REPORT_LIMIT = 2 * MEGABYTE
_HEADING = "# Written by `xpubuild repro`."


def explain(values: Values) -> None:
    from xpubuild.explain.findings import describe, explain_file, explain_stream

    given, log = options_from(values), values.get("log")
    if log is None:
        from xpubuild.pipeline.prepare import workdir_of
        from xpubuild.workdir.status import read_status, telling_stage

        stage = telling_stage(read_status(workdir_of(given)))
        if not (stage and (log := stage.log)):
            raise UsageError(
                f"No stage has run in {workdir_of(given)}.", "Give --log FILE, or --log - for standard input."
            )
    findings = explain_stream(sys.stdin.buffer) if log == "-" else explain_file(Path(log).expanduser())
    if output.wants_json():
        output.document({"findings": findings})
    else:
        output.say(output.as_typed(describe(findings)))


def repro(values: Values) -> int:
    import tomli_w

    from xpubuild.host.facts import host_facts
    from xpubuild.reproduce.collect_env import read_collect_env
    from xpubuild.reproduce.derive import derive

    options_from(values)
    source, target = required(values, "report", "FILE"), Path(values.get("output", "repro.toml")).expanduser()
    if source == "-":
        content = sys.stdin.buffer.read(REPORT_LIMIT + 1)
        if len(content) > REPORT_LIMIT:
            raise UsageError("The report is larger than the limit of 2 MB.", "Give only collect_env's output.")
        text = decode(content) or ""
    else:
        text = read_user_text(Path(source).expanduser(), "report", REPORT_LIMIT)
    reading = read_collect_env(text)
    report = reading.report
    for name in report.__struct_fields__:
        value = getattr(report, name)
        shown = {None: "not in the report", True: "yes", False: "no"}.get(value, value)
        output.say(f"{name:<14}{shown}")
    try:
        derived = derive(reading, host_facts())
    except UsageError as refusal:
        output.document_if_none(
            {"report": report, "options": {}, "assumed": [], "error": refusal.message, "fix": refusal.fix}
        )
        raise
    if target.is_dir() or (
        target.is_file() and target.stat().st_size and not target.read_bytes().startswith(_HEADING.encode())
    ):
        raise UsageError(f"{target} exists, and `repro` did not write it.", "Choose another --output.")
    if not values["dry"]:
        write_atomically(target, f"{_HEADING}\n{tomli_w.dumps({'format': 1, **derived.options})}")
    command = shlex.join(["xpubuild", "build", "--settings", str(target)])
    output.say("\nAssumed:")
    for assumption in derived.assumed:
        output.say(output.wrapped(assumption, "  - "))
    output.say(f"\n{'Would write' if values['dry'] else 'Wrote'} {target}. Run:\n  {output.as_typed(command)}")
    output.document_if_none(
        {"report": report, "options": derived.options, "assumed": derived.assumed, "command": command}
    )
    return 0


def report(values: Values) -> None:
    from xpubuild.pipeline.prepare import recalled
    from xpubuild.reproduce.report import make_report, write_archive

    build = recalled({**options_from(values), "offline": True})
    archive = Path(values.get("output") or build.layout.workdir / "report.tar.gz").expanduser().absolute()
    made = make_report(build)
    if not values["dry"]:
        write_archive(made, archive)
    output.say(made.markdown)
    for warning in made.warnings:
        output.note(warning)
    output.complain(f"{'Would write' if values['dry'] else 'Read it before you attach it:'} {archive}")
    output.document_if_none({"archive": archive, "files": list(made.files), "markdown": made.markdown})


def bundle(values: Values) -> None:
    from xpubuild.cli.terminal import Terminal
    from xpubuild.reproduce.bundle import make_bundle

    target = Path(required(values, "output", "FILE")).expanduser().absolute()
    manifest = make_bundle(options_from(values), target, Terminal(), output.ask, values["dry"])
    if manifest:
        output.say(f"\nWrote {target} ({target.stat().st_size // MEGABYTE} MB). Build with the same options, and:")
        output.say(f"  --offline --bundle {shlex.quote(target.name)}")
    output.document_if_none({"bundle": target, "files": len(manifest.files) if manifest else 0})


def bisect(values: Values) -> int:
    from xpubuild.cli.terminal import Terminal
    from xpubuild.reproduce.bisect import Bisection

    good, bad, repo = (required(values, "good", "REF"), required(values, "bad", "REF"), values.get("repo", "").lower())
    if repo not in ("", "pytorch", "xpu-ops"):
        raise UsageError(f"--repo cannot be `{repo}`.", nearest(repo, ["pytorch", "xpu-ops"]))
    if wrong := [ref for ref in (good, bad) if ref.startswith("-")]:
        raise UsageError(f"`{wrong[0]}` is no ref.", "Give a branch, tag or commit.")
    search = Bisection(options_from(values), good, bad, repo, bool(values.get("broken-build")), Terminal(), output.ask)
    if values["dry"]:
        output.say(f"Would bisect {good}..{bad} of {search.url} in {search.folder.parent}.")
        output.document_if_none({"commit": None})
        return 0
    answer = search.run()
    output.document_if_none(answer)
    if answer.commit is None:
        output.complain(
            "Commits that do not build hide the first bad one. It is one of:\n  " + "\n  ".join(answer.candidates)
        )
        return 1
    output.say(f"\nThe first bad commit is {answer.commit}\n  {answer.subject}")
    output.say(output.as_typed(f"Build it with:\n  xpubuild build --lock {shlex.quote(str(answer.lock))}"))
    return 0
