import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from xpubuild.cli import output
from xpubuild.cli.arguments import END_OF_FLAGS, Arguments
from xpubuild.cli.task import WORKDIR_FLAGS, command, shared
from xpubuild.cli.terminal import Terminal
from xpubuild.config.flags import Flag
from xpubuild.config.places import Layout
from xpubuild.environment.build import Build
from xpubuild.environment.capture import capture_build
from xpubuild.environment.jobs import choose_jobs
from xpubuild.environment.scripts import script_file
from xpubuild.errors import UsageError
from xpubuild.pipeline.prepare import reopen_build
from xpubuild.provision.emulator import set_up_for_shell
from xpubuild.source.workspaces import workspace_of
from xpubuild.system.inherited import passed_variables
from xpubuild.workdir import in_use


@command(
    Flag("command", "Run this line instead, in the source directory.", value="CMD"),
    *WORKDIR_FLAGS,
    *shared("emulate", "pass-env", "jobs", "no-compiler-cache", "remote-cache", "distcc"),
    takes_command=True,
)
def shell(arguments: Arguments) -> int:
    """Open a shell in the build's exact environment and sandbox, or run the command after `--` there."""
    line, argv = arguments.text("command"), arguments.texts(END_OF_FLAGS)
    if line and argv:
        raise UsageError("--command and `--` each give a command.", "Drop one of them.")
    build = reopen_build(arguments.options())
    layout = build.layout
    if not build.results.env().programs:
        raise UsageError(f"The environment in {layout.workdir} is not ready.", "Run `xpubuild build --until env`.")
    directory = layout.source if line else _directory_to_start_in(layout)
    if arguments.dry:
        what = line or shlex.join(argv) or "a shell"
        output.say(f"Would run {what} in {directory}, after {script_file(layout, 'build')}.")
        return 0
    in_use.use(layout.workdir)
    in_use.use(layout.cache)
    if owner := workspace_of(layout).other_owner():
        output.note(f"{layout.build} now holds the build of {owner}. Run `xpubuild build` to make it this workdir's.")
    env, launcher = _environment(build), []
    if build.spec.emulates:
        # Standard output is the command's.
        with contextlib.redirect_stdout(sys.stderr):
            launcher.append(str(set_up_for_shell(build, Terminal())))
    # Ctrl-C is for the shell; a handler, unlike ignoring, is not inherited.
    signal.signal(signal.SIGINT, lambda *_: None)
    if layout.windows:
        code = subprocess.call(_on_windows(env, line, argv), env=env, cwd=directory)
    else:
        entered = build.machine.enter([*launcher, *_bash(line, argv)], directory)
        code = subprocess.call(entered, env={**env, "PS1": r"(xpubuild) \w \$ "}, cwd=directory)
    if code < 0:
        return 128 - code  # As a shell reports a signal.
    return code


def _directory_to_start_in(layout: Layout) -> Path:
    """The current one, if it is a part of the source, so that the paths which the user typed hold."""
    here = Path.cwd()
    for tree in filter(None, (layout.source, layout.ops_checkout)):
        if here.is_relative_to(tree.resolve()):
            return tree / here.relative_to(tree.resolve())
    return layout.source


def _environment(build: Build) -> dict[str, str]:
    env, toolchain = capture_build(build, choose_jobs(build)), build.spec.toolchain
    if toolchain and toolchain.run_libraries:
        # The build's own are too few for a kernel to run.
        env["LD_LIBRARY_PATH"] += f"{os.pathsep}{toolchain.run_libraries}"
    return env | passed_variables(build.options.pass_env)


def _on_windows(env: dict[str, str], line: str, argv: list[str]) -> str | list[str]:
    if argv:
        # Windows would look on our own PATH.
        return [shutil.which(argv[0], path=env["PATH"]) or argv[0], *argv[1:]]
    start = f'"{env.get("COMSPEC", "cmd.exe")}" /d'
    if not line:
        return start
    return f'{start} /s /c "{line}"'


def _bash(line: str, argv: list[str]) -> list[str]:
    # The user's own start-up files would undo the point of it.
    bash = ["bash", "--noprofile", "--norc"]
    if argv:
        return [*bash, "-c", 'exec -- "$@"', "xpubuild", *argv]
    if line:
        return [*bash, "-c", line]
    return bash
