"""Sets the emulated device up outside a build."""

import tempfile
from pathlib import Path

from xpubuild.buildenv.build import Build
from xpubuild.buildenv.runner import Runner
from xpubuild.emulation.emulator import Emulator
from xpubuild.engine.checkpoints import Checkpoints
from xpubuild.engine.events import Listener
from xpubuild.engine.executor import run_alone
from xpubuild.engine.stage import Stage, Step


class _SetUp(Stage):
    name = "emulator"

    def __init__(self, emulator: Emulator) -> None:
        self._emulator = emulator

    def inputs(self) -> dict[str, str]:
        return {}

    def steps(self) -> list[Step]:
        return [self._emulator.step()]


def set_up_for_shell(build: Build, listener: Listener) -> Path:
    """Gives the launcher. The log is not kept in the workdir, which a build may hold meanwhile."""
    emulator = Emulator(Runner(build), build.layout.venv)
    with tempfile.TemporaryDirectory(prefix="xpubuild-emulator-") as folder:
        run_alone(_SetUp(emulator), "--emulate", Checkpoints(Path(folder)), listener)
    return emulator.launcher
