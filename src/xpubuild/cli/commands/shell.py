import signal
import subprocess

from xpubuild.buildenv.build import Build
from xpubuild.buildenv.capture import capture_build
from xpubuild.buildenv.jobs import choose_jobs
from xpubuild.buildenv.scripts import script_file
from xpubuild.cli import output
from xpubuild.cli.arguments import Arguments
from xpubuild.cli.task import WORKDIR_FLAGS, command, shared
from xpubuild.errors import UsageError
from xpubuild.pipeline.reopen import reopen_build
from xpubuild.sources.tree_owner import other_owner
from xpubuild.spec.flags import Flag
from xpubuild.workdir import in_use


@command(
    Flag("command", "Run this instead, in the source folder.", value="CMD"),
    *WORKDIR_FLAGS,
    *shared("jobs", "no-compiler-cache", "remote-cache", "distcc"),
)
def shell(arguments: Arguments) -> int:
    """Open a shell in the build's exact environment and sandbox."""
    build = reopen_build(arguments.options())
    layout, line = build.layout, arguments.text("command")
    if not build.results.env().programs:
        raise UsageError(f"The environment in {layout.workdir} is not ready.", "Run `xpubuild build --until env`.")
    if arguments.dry:
        output.say(f"Would run {line or 'a shell'} in {layout.source}, after {script_file(layout, 'build')}.")
        return 0
    in_use.use(layout.workdir)
    in_use.use(layout.cache)
    if owner := other_owner(layout):
        output.note(f"{layout.build} now holds the build of {owner}. Run `xpubuild build` to make it this workdir's.")
    env = capture_build(build, choose_jobs(build))
    # Ctrl-C is for the shell; a handler, unlike ignoring, is not inherited.
    signal.signal(signal.SIGINT, lambda *_: None)
    if layout.windows:
        code = subprocess.call(_cmd(env, line), env=env, cwd=layout.source)
    else:
        code = subprocess.call(_bash(build, line), env={**env, "PS1": r"(xpubuild) \w \$ "}, cwd=layout.source)
    if code < 0:
        return 128 - code  # As a shell reports a signal.
    return code


def _cmd(env: dict[str, str], line: str) -> str:
    start = f'"{env.get("COMSPEC", "cmd.exe")}" /d'
    if not line:
        return start
    return f'{start} /s /c "{line}"'


def _bash(build: Build, line: str) -> list[str]:
    # The user's own start-up files would undo the point of it.
    argv = ["bash", "--noprofile", "--norc"]
    if line:
        argv += ["-c", line]
    return build.machine.enter(argv, build.layout.source)
