import sys
from pathlib import Path

from xpubuild.cli import output
from xpubuild.cli.arguments import Arguments
from xpubuild.cli.task import WORKDIR_FLAGS, command
from xpubuild.config.flags import Flag
from xpubuild.diagnose.explain.describe import describe
from xpubuild.diagnose.explain.root_cause import explain_file, explain_stream
from xpubuild.errors import UsageError
from xpubuild.pipeline.prepare import status_of, workdir_of


@command(Flag("log", "Any log, or - for standard input. Default: the failed stage's.", value="FILE"), *WORKDIR_FLAGS)
def explain(arguments: Arguments) -> None:
    """Find the root cause, and the fix, in the log of a failed build, install or run."""
    given = arguments.options()
    log = arguments.text("log") or _latest_log(workdir_of(given))
    if log == "-":
        findings = explain_stream(sys.stdin.buffer)
    else:
        findings = explain_file(Path(log).expanduser())
    if output.wants_json():
        output.document({"findings": findings})
    else:
        output.say(output.as_typed(describe(findings)))


def _latest_log(workdir: Path) -> str:
    stage = status_of(workdir).stage_to_show()
    if stage is None or stage.log is None:
        raise UsageError(f"No stage has run in {workdir}.", "Give --log FILE, or --log - for standard input.")
    return stage.log
