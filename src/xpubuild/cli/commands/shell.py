import contextlib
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
from xpubuild.config.layout import Layout
from xpubuild.config.places import OPS_DIRECTORY
from xpubuild.environment.build import Build
from xpubuild.environment.scripts import script_file
from xpubuild.environment.shells import for_building, for_using
from xpubuild.errors import UsageError
from xpubuild.pipeline.prepare import reopen_build
from xpubuild.provision.emulator import set_up_for_shell
from xpubuild.source.ops_link import mounts_in_place_of_the_link
from xpubuild.source.workspaces import workspace_of
from xpubuild.system.inherited import passed_variables
from xpubuild.workdir import in_use

_SYSTEM_DIRECTORIES = ("bin", "dev", "etc", "lib", "lib64", "proc", "sbin", "sys", "usr")


@command(
    Flag("command", "Run this line instead, in the source directory.", value="CMD"),
    *WORKDIR_FLAGS,
    *shared("emulate", "pass-env", "jobs", "no-compiler-cache", "remote-cache", "distcc"),
    takes_command=True,
)
def shell(arguments: Arguments) -> int:
    """Open a shell that has the built package, or run the command after `--`. In the source, it is the build's own."""
    line, argv = arguments.text("command"), arguments.texts(END_OF_FLAGS)
    if line and argv:
        raise UsageError("--command and `--` each give a command.", "Drop one of them.")
    build = reopen_build(arguments.options())
    layout = build.layout
    if not build.results.env().programs:
        raise UsageError(f"The environment in {layout.workdir} is not ready.", "Run `xpubuild build --until env`.")
    in_source = layout.source if line else _place_in_source(layout)
    directory = in_source or Path.cwd()
    if arguments.dry:
        script = script_file(layout, "build" if in_source else "runtime")
        output.say(f"Would run {line or shlex.join(argv) or 'a shell'} in {directory}, after {script}.")
        return 0
    in_use.use(layout.workdir)
    in_use.use(layout.cache)
    if owner := workspace_of(layout).other_owner():
        output.note(f"{layout.build} now holds the build of {owner}. Run `xpubuild build` to make it this workdir's.")
    env, venv = for_building(build) if in_source else for_using(build)
    env |= passed_variables(build.options.pass_env)
    launcher = _emulator(build, venv)
    # Ctrl-C is for the shell; a handler, unlike ignoring, is not inherited.
    signal.signal(signal.SIGINT, lambda *_: None)
    if layout.windows:
        code = subprocess.call(_on_windows(env, line, argv), env=env, cwd=directory)
    else:
        mounts = _mounts(build, directory, " ".join([line, *argv]))
        entered = build.machine.enter([*launcher, *_bash(line, argv)], directory, options=mounts)
        prompt = rf"(xpubuild{' build' if in_source else ''}) \w \$ "
        code = subprocess.call(entered, env={**env, "PS1": prompt, "PWD": str(directory)}, cwd=directory)
    if code < 0:
        return 128 - code  # As a shell reports a signal.
    return code


def _emulator(build: Build, venv: Path) -> list[str]:
    """The words to put before a command."""
    if not build.spec.emulates:
        return []
    # Standard output is the command's.
    with contextlib.redirect_stdout(sys.stderr):
        return [str(set_up_for_shell(build, venv, Terminal()))]


def _place_in_source(layout: Layout) -> Path | None:
    """The current directory as the build names it, if it is a part of the source."""
    here = Path.cwd()
    for tree, name in ((layout.ops_checkout, layout.source / OPS_DIRECTORY), (layout.source, layout.source)):
        if tree and here.is_relative_to(tree.resolve()) and name.resolve() == tree.resolve():
            return name / here.relative_to(tree.resolve())
    return None


def _mounts(build: Build, directory: Path, command: str) -> list[str]:
    mounts = []
    # A sandbox does not see the user's directories, and its own system must stay its own.
    if build.spec.sandboxed and directory.parts[1:2] and directory.parts[1] not in _SYSTEM_DIRECTORIES:
        mounts += ["--bind", str(directory.resolve()), str(directory.resolve())]
    # Not always: git cannot switch PyTorch's branch while third_party is made of mounts.
    is_for_the_ops = directory.is_relative_to(build.layout.source / OPS_DIRECTORY) or OPS_DIRECTORY in command
    for_the_ops = mounts_in_place_of_the_link(build.layout) if is_for_the_ops else []
    if for_the_ops and not build.machine.can_mount():
        output.note(
            "The ops' tests find PyTorch's only if bubblewrap works here, or if you keep the ops in third_party."
        )
        return mounts
    return mounts + for_the_ops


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
