import os
from pathlib import Path

from xpubuild.cli import output
from xpubuild.cli.arguments import Arguments
from xpubuild.cli.task import WORKDIR_FLAGS, command
from xpubuild.pipeline.prepare import status_of, workdir_of
from xpubuild.wording import duration
from xpubuild.workdir.ownership import MARKER
from xpubuild.workdir.status import StageStatus


@command(*WORKDIR_FLAGS)
def status(arguments: Arguments) -> None:
    """Show the state of each stage of a workdir."""
    workdir = workdir_of(arguments.options())
    found = status_of(workdir)
    if output.wants_json():
        output.document(found)
        return
    cells = sorted(marker.parent for marker in workdir.glob(f"cells/*/{MARKER}"))
    if cells:
        _show_cells(workdir, cells)
    if cells and found.stage_to_show() is None:
        return
    output.say(f"{workdir}: {'a' if found.running else 'no'} build is running")
    for stage in found.stages:
        output.say(_row(workdir, stage))


def _show_cells(workdir: Path, cells: list[Path]) -> None:
    output.say(f"{workdir} holds the cells of `nightly`. Give one as --workdir:")
    for cell in cells:
        stage = status_of(cell).stage_to_show()
        if stage:
            output.say(f"  {cell}: {stage.name} {stage.state}")
        else:
            output.say(f"  {cell}")


def _row(workdir: Path, stage: StageStatus) -> str:
    spent = progress = log = ""
    if stage.seconds is not None:
        spent = duration(stage.seconds)
    if stage.total:
        progress = f"{stage.done}/{stage.total}"
    if stage.log:
        log = os.path.relpath(stage.log, workdir)
    return f"{output.column(stage.name)}{stage.state:<12}{spent:>12}{progress:>12}  {log}".rstrip()
