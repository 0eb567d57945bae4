"""Runs CMake, and fails if it turned off anything that was asked for."""

import os
import re
from collections.abc import Iterable
from functools import partial

from xpubuild.config.layout import Layout
from xpubuild.config.schema import FeatureCheck, Preparation
from xpubuild.engine.stage import Attempt, Step, action
from xpubuild.environment.build_settings import build_settings
from xpubuild.environment.write import OUTCOME_FILE
from xpubuild.errors import XpubuildError
from xpubuild.pipeline.backends import backend_of
from xpubuild.pipeline.stages.base import StageInEnvironment, if_so
from xpubuild.source.workspace import Deletion
from xpubuild.source.workspaces import workspace_of
from xpubuild.wheels.contents import holds_any
from xpubuild.workdir.results import ConfigureResult

# The values that CMake takes for false.
_OFF = re.compile(r"(?i)(0|off|no|false|n|ignore|.*notfound|)")


class Configure(StageInEnvironment):
    name = "configure"
    result_type = ConfigureResult
    reads = ("patch.build_files", "env")

    @classmethod
    def when_forgotten(cls, layout: Layout) -> list[Deletion]:
        return workspace_of(layout).wiping()

    def inputs(self) -> dict[str, str]:
        return {**build_settings(self.spec), "own_recipe": self.spec.own_recipe}

    def why_dirty(self) -> str:
        owner = self.workspace.other_owner()
        return if_so(owner, f"the checkout's build tree now holds the build of {owner}")

    def steps(self) -> list[Step]:
        features = dict.fromkeys(check.title for check in self._checks)
        features |= dict.fromkeys(feature.recipe.title for feature in self.spec.built_features)
        keep_or_wipe = partial(self.workspace.prepare_for_configure, self.build)
        return [
            action("keep the build tree, unless the compiler, Python or location changed", keep_or_wipe),
            *(self._preparation_step(preparation) for preparation in self.release.prepare),
            *(self.workspace.configuring(self.build, command) for command in self._cmake_commands()),
            action(f"check that CMake kept on: {', '.join(features) or 'all that was asked for'}", self._check),
        ]

    @property
    def _checks(self) -> list[FeatureCheck]:
        return [check for check in self.spec.variables.checks if check.variable or check.links]

    def _preparation_step(self, preparation: Preparation) -> Step:
        command = self.runner.command(*preparation.command, cwd=self.layout.source / preparation.directory)
        return self.workspace.generating(self.build, command)

    def _cmake_commands(self) -> list[Step]:
        first = backend_of(self.runner).configure()
        if not self.release.forwards_variables_late:
            return [first]
        # Our include has only now reached the cache, too late for the top project's targets.
        return [first, self.runner.command("cmake", self.layout.build, doing="running CMake again")]

    def _check(self, attempt: Attempt) -> None:
        # Not build.ninja: ninja deletes it when it is stopped while rerunning CMake, and `compile` fixes that.
        for name in ("CMakeCache.txt", OUTCOME_FILE):
            attempt.produced(self.layout.build / name)
        lines = (self.layout.build / OUTCOME_FILE).read_text(errors="replace").splitlines()
        outcome = dict(line.partition("=")[::2] for line in lines)
        lost = [item for item in self._checks if not self._has(item, outcome)]
        lost_xpu = "TARGET torch_xpu_ops" not in outcome or any(item.variable == "USE_XPU" for item in lost)
        if self.spec.toolchain and lost_xpu:
            raise XpubuildError(
                "CMake ended well, but PyTorch was configured without XPU.",
                "CMake's warnings in the log say why; `xpubuild doctor` checks the toolchain.",
            )
        if lost:
            names = [f"{item.title} ({_sign_of_loss(item, outcome)})" for item in lost]
            raise XpubuildError(
                f"CMake ended well, but turned off {', '.join(names)}.",
                _how_to_do_without(lost),
            )
        self._check_features(attempt, outcome)
        self._refuse_clashing_mkl()

    def _check_features(self, attempt: Attempt, outcome: dict[str, str]) -> None:
        lacking = [feature for feature in self.spec.built_features if not self._has(feature.recipe, outcome)]
        attempt.record(ConfigureResult([feature.name for feature in lacking]))
        if not lacking:
            return
        message = f"CMake ended well, but left out {', '.join(feature.recipe.title for feature in lacking)}."
        # Another commit may be from before the feature, and a bisection must get past it.
        if not self.build.is_the_release:
            attempt.note(message)
            return
        raise XpubuildError(message, _how_to_do_without(feature.recipe for feature in lacking))

    def _has(self, check: FeatureCheck, outcome: dict[str, str]) -> bool:
        # A variable that the source no longer has proves nothing, not even that something is off.
        if check.variable and (
            check.variable not in outcome or bool(_OFF.fullmatch(outcome[check.variable])) == check.on
        ):
            return False
        return all(
            holds_any(self.layout.build / "build.ninja", (name,)) for name in (check.library, check.links) if name
        )

    def _refuse_clashing_mkl(self) -> None:
        toolchain = self.spec.toolchain
        if not (toolchain and toolchain.scripts and toolchain.recipe.clashing_mkl):
            return
        series = toolchain.recipe.clashing_mkl
        cache = (self.layout.build / "CMakeCache.txt").read_text(errors="replace")
        for path in re.findall(r"(?m)^MKL\w*:\w+=(.+)", cache):
            if re.search(rf"mkl[/\\]{series}", os.path.realpath(path)):
                raise XpubuildError(
                    f"CMake picked oneMKL {series} ({path}), which clashes with {toolchain.name}.",
                    "Run again with --redo python, or remove that oneMKL.",
                )


def _how_to_do_without(checks: Iterable[FeatureCheck]) -> str:
    ways_out = ", ".join(dict.fromkeys(check.how_to_do_without for check in checks))
    return f"CMake's warnings in the log say why. To do without it: {ways_out}."


def _sign_of_loss(check: FeatureCheck, outcome: dict[str, str]) -> str:
    if check.variable:
        return f"{check.variable} is {outcome.get(check.variable) or 'unset'}"
    return f"nothing links {check.links}"
