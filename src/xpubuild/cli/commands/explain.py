import sys
from pathlib import Path

from xpubuild.cli import output
from xpubuild.cli.arguments import Arguments
from xpubuild.cli.task import WORKDIR_FLAGS, command
from xpubuild.config.flags import Flag
from xpubuild.diagnose.explain.describe import in_full, in_short
from xpubuild.diagnose.explain.finding import Finding
from xpubuild.diagnose.explain.own_build import explain_stage
from xpubuild.diagnose.explain.root_cause import explain_file, explain_stream
from xpubuild.errors import UsageError
from xpubuild.pipeline.prepare import status_of, workdir_of
from xpubuild.workdir import lock


@command(
    Flag("log", "Any log, or - for standard input. Default: the failed stage's.", value="FILE"),
    Flag("verbose", "Show every finding and cause, each with a command that checks it.", "switch"),
    *WORKDIR_FLAGS,
)
def explain(arguments: Arguments) -> None:
    """Find the root cause, and the fix, in the log of a failed build, install or run."""
    given, log = arguments.options(), arguments.text("log")
    if not log:
        findings = _explain_latest(workdir_of(given))
    elif log == "-":
        findings = explain_stream(sys.stdin.buffer)
    else:
        findings = explain_file(Path(log).expanduser())
    if output.wants_json():
        output.document({"findings": findings})
    else:
        output.say(output.as_typed((in_full if arguments.switch("verbose") else in_short)(findings)))


def _explain_latest(workdir: Path) -> list[Finding]:
    stage = status_of(workdir).stage_to_show()
    if stage is None or stage.log is None:
        raise UsageError(f"No stage has run in {workdir}.", "Give --log FILE, or --log - for standard input.")
    return explain_stage(Path(stage.log), workdir / lock.NAME)
