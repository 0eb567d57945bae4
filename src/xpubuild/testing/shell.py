"""Runs a user's command in the venv that holds the wheel."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from xpubuild.environment.runner import Runner, Where
from xpubuild.provision.emulator import Emulator
from xpubuild.source.ops_link import mounts_in_place_of_the_link
from xpubuild.system import process
from xpubuild.system.inherited import passed_variables


@dataclass(frozen=True)
class Shell:
    runner: Runner
    venv: Path
    where: Where
    directory: Path
    deadline: float = math.inf  # for all commands together, by time.monotonic

    def run(
        self,
        command: str,
        log: IO[bytes],
        *,
        variables: Mapping[str, str] | None = None,
        output: IO[bytes] | None = None,
        seconds: float = 0,
    ) -> int:
        """Its standard output goes to `output`, or else to the log. Raises process.TimedOut."""
        build = self.runner.build
        env = self.runner.in_venv(self.venv, self.where) | passed_variables(build.options.pass_env)
        env.update(variables or {})
        # From a pytest that runs us. Our plugin would take the suite for a part of that test.
        env.pop("PYTEST_CURRENT_TEST", None)
        # A wheel that was built elsewhere may come without one.
        if build.layout.source.is_dir():
            env["XPUBUILD_SOURCE_DIR"] = str(build.layout.source)
        words = ["bash", "-c", command]
        if build.spec.emulates:
            words.insert(0, str(Emulator(self.runner, self.venv).launcher))
        mounts = mounts_in_place_of_the_link(build.layout)
        options = mounts if mounts and build.machine.can_mount() else []
        argv: list[str] | str = build.machine.enter(words, self.directory, options=options)
        if build.spec.windows:
            argv = f'"{env.get("COMSPEC", "cmd.exe")}" /d /s /c "{command}"'
        deadline = min(self.deadline, time.monotonic() + (seconds or math.inf))
        return process.run(argv, env, output or log, cwd=self.directory, errors=log, watch=process.until(deadline))
