from pathlib import Path

from xpubuild.cli import output
from xpubuild.cli.arguments import Arguments
from xpubuild.cli.task import command, shared
from xpubuild.config.flags import Flag
from xpubuild.errors import UsageError
from xpubuild.pipeline.lock.comparing import compare
from xpubuild.workdir import lock


@command(
    Flag("old", "One build: its lock file, its report or its workdir.", value="LOCK"),
    Flag("new", "The other build, in the same way.", value="LOCK"),
    *shared("json"),
)
def diff(arguments: Arguments) -> None:
    """Show what differs between two builds."""
    arguments.own_options()
    old, new = (_lock_at(arguments.required_file(name)) for name in ("old", "new"))
    differences = list(compare(old, new))
    output.document_if_none({"old": old.version, "new": new.version, "differences": differences})
    output.say(f"From {old.version} to {new.version}{':' if differences else ', nothing differs.'}")
    for difference in differences:
        output.say(output.wrapped(str(difference), "  - "))


def _lock_at(path: Path) -> lock.Lock:
    if path.is_dir() and not (path / lock.NAME).is_file():
        raise UsageError(f"There is no build in {path}.", "Give a workdir, a lock file or a report.")
    return lock.read_lock(path / lock.NAME if path.is_dir() else path)
