import os
import time
from pathlib import Path

from xpubuild.cli import output
from xpubuild.cli.arguments import Arguments
from xpubuild.cli.task import WORKDIR_FLAGS, command
from xpubuild.config.flags import Flag
from xpubuild.errors import UsageError
from xpubuild.files import whole_lines
from xpubuild.pipeline.prepare import status_of, workdir_of
from xpubuild.pipeline.stages.sequence import stage_named
from xpubuild.redact import redactor
from xpubuild.workdir.saved import load_saved
from xpubuild.workdir.status import StageStatus

_POLL_SECONDS = 0.3


@command(
    Flag("stage", "The stage whose log to print. Default: the running or failed one.", value="STAGE"),
    Flag("follow", "Go on printing until the build ends.", "switch"),
    *WORKDIR_FLAGS,
)
def logs(arguments: Arguments) -> None:
    """Print a stage's log."""
    given = arguments.options()
    workdir = workdir_of(given)
    wanted = stage_named(arguments.text("stage"), "--stage")
    # Any of the user's variables may have been passed to the build.
    redactor.start_run(os.environ)
    redactor.learn(given.options.secrets | load_saved(workdir).effective_choices().options.secrets)
    printed: dict[str, int] = {}  # how much of each log
    while True:
        stage, may_grow = _look(workdir, wanted)
        if stage and stage.log:
            printed.setdefault(stage.log, 0)
            if output.wants_json():
                text = redactor.text(Path(stage.log).read_text(errors="replace"))
                output.document({"stage": stage.name, "log": stage.log, "text": text})
                return
        follows = may_grow and arguments.switch("follow")
        if not (_print_new_parts(printed, is_last_look=not may_grow) and follows):
            break
        time.sleep(_POLL_SECONDS)
    if not printed:
        problem = f"{wanted} has not run" if wanted else "No stage has run"
        raise UsageError(f"{problem} in {workdir}.", "`xpubuild status` shows what has.")


def _look(workdir: Path, wanted: str) -> tuple[StageStatus | None, bool]:
    """The stage to print, and whether there may be more to come."""
    status = status_of(workdir)
    if not wanted:
        return status.stage_to_show(), status.running
    stage = status.named(wanted)
    has_ended = stage is not None and stage.state not in ("running", "pending")
    return stage, status.running and not has_ended


def _print_new_parts(printed: dict[str, int], is_last_look: bool) -> bool:
    """False once nobody is reading. A log keeps its secrets until its stage ends, or for good after a kill."""
    for log in printed:
        with open(log, "rb") as file:
            while lines := whole_lines(file, printed[log], is_last_look):
                printed[log] += len(lines)
                if not output.raw(
                    redactor.text(lines.decode(errors="surrogateescape")).encode(errors="surrogateescape")
                ):
                    return False
    return True
