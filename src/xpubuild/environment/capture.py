"""Runs an environment script in a clean shell, and gives the variables that it leaves. The workdir is not touched."""

import os
import tempfile
from pathlib import Path

from xpubuild.environment.build import Build
from xpubuild.environment.jobs import Jobs
from xpubuild.environment.script import Script
from xpubuild.environment.scripts import describe_build, unwritten_directories, unwritten_variables
from xpubuild.errors import XpubuildError
from xpubuild.system import process
from xpubuild.system.machine import Machine

_SHELLS_OWN = ("", "PWD", "OLDPWD", "SHLVL", "_")


def capture_build(build: Build, jobs: Jobs) -> dict[str, str]:
    script = describe_build(build, build.results.env().targets, jobs)
    variables = capture(build.machine, script) | unwritten_variables(build)
    variables["PATH"] = build.layout.path_separator.join([variables["PATH"], *unwritten_directories(build)])
    return variables


def capture(machine: Machine, script: Script) -> dict[str, str]:
    if script.windows:
        variables = _from_cmd(machine, script)
    else:
        variables = _from_bash(machine, script)
    return {name: value for name, value in variables.items() if name not in _SHELLS_OWN}


def _from_bash(machine: Machine, script: Script) -> dict[str, str]:
    # Through standard input, since a sandbox does not see the host's temporary directory.
    argv = machine.enter(["bash", "--noprofile", "--norc", "-c", 'set -eu; eval "$(cat)" >&2; env -0'])
    result = process.capture(argv, machine.environment(), stdin=os.fsencode(script.text("bash")))
    _check(result, script)
    rows = os.fsdecode(result.output).split("\0")
    return dict(row.partition("=")[::2] for row in rows)


def _from_cmd(machine: Machine, script: Script) -> dict[str, str]:
    # /u makes `set` write UTF-16, whatever the console's code page.
    line = f'"{os.environ.get("COMSPEC", "cmd.exe")}" /d /u /s /c "call .\\env.bat >nul && set"'
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        Path(directory, "env.bat").write_bytes(script.text("cmd").encode())
        result = process.capture(line, machine.environment(), cwd=Path(directory))
    _check(result, script)
    variables = {}
    for row in result.output.decode("utf-16-le", errors="replace").splitlines():
        name, _, value = row.partition("=")
        variables[name.upper()] = value
    return variables


def _check(result: process.Captured, script: Script) -> None:
    if result.code:
        raise XpubuildError(
            f"{script.title} could not be set up:\n{result.errors[-1500:]}", "Run again with --redo toolchain."
        )
