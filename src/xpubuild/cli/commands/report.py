from pathlib import Path

from xpubuild.cli import output
from xpubuild.cli.arguments import Arguments
from xpubuild.cli.task import WORKDIR_FLAGS, command
from xpubuild.config.flags import Flag
from xpubuild.pipeline.prepare import reopen_build


@command(Flag("output", "The archive to write. Default: report.tar.gz in the workdir.", value="FILE"), *WORKDIR_FLAGS)
def report(arguments: Arguments) -> None:
    """Pack what a bug report needs, with secrets removed."""
    from xpubuild.repro.report import make_report, write_archive

    build = reopen_build(arguments.options().changed(offline=True))
    archive = Path(arguments.text("output") or build.layout.workdir / "report.tar.gz").expanduser().absolute()
    bug_report = make_report(build)
    if not arguments.dry:
        write_archive(bug_report, archive)
    output.say(bug_report.markdown)
    for warning in bug_report.warnings:
        output.note(warning)
    if arguments.dry:
        output.complain(f"Would write {archive}")
    else:
        output.complain(f"Read it before you attach it: {archive}")
    output.document_if_none({"archive": archive, "files": list(bug_report.files), "markdown": bug_report.markdown})
