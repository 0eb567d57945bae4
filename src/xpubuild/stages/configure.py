"""Runs CMake, and fails if it turned off anything that was asked for."""

import os
import re
from functools import partial

from xpubuild.buildenv.routes import route_of
from xpubuild.buildenv.runner import Runner
from xpubuild.buildenv.shaping import shaping_settings
from xpubuild.buildenv.write import OUTCOME_FILE
from xpubuild.engine.stage import Attempt, Step, action
from xpubuild.errors import XpubuildError
from xpubuild.files import short_digest
from xpubuild.formats.pins import Pin
from xpubuild.host.tree import LINK
from xpubuild.sources.build_tree import prepare_for_configure, wipe
from xpubuild.sources.compiled_files import was_built_by_hand
from xpubuild.sources.guard import generating, guarded
from xpubuild.sources.listing import load_listing
from xpubuild.sources.ops_clone import OpsClone
from xpubuild.sources.roles import digest_for_cmake, may_be_built, may_be_read_by_cmake
from xpubuild.sources.strangers import doubtful_by_products
from xpubuild.sources.tree_owner import other_owner
from xpubuild.sources.workdir_tree import generated_names
from xpubuild.spec.model import Expectation, FeatureRecipe, Preparation
from xpubuild.spec.places import OPS_FOLDER, Layout
from xpubuild.stages.base import Deletion, StageInEnvironment, if_so, present
from xpubuild.wheels.contents import holds_any
from xpubuild.wording import some_of
from xpubuild.workdir.results import ConfigureResult

# The values that CMake takes for false.
_OFF = re.compile(r"(?i)(0|off|no|false|n|ignore|.*notfound|)")
_BUILD_FILES = "the build files"


class Configure(StageInEnvironment):
    name = "configure"
    result_type = ConfigureResult
    needs: tuple[str, ...] = ("patch", "env")

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        if self.options.develop:
            # A checkout's edits are known beforehand, so that even a plan can tell whether CMake must see them.
            self.needs = ("env",)

    @classmethod
    def when_forgotten(cls, layout: Layout) -> list[Deletion]:
        is_behind_a_link = layout.checkout is None and layout.source.is_symlink()
        if is_behind_a_link or not layout.build.exists():
            return []
        description = f"delete {layout.build}, and what was installed from it"
        if layout.checkout is None and (doubtful := doubtful_by_products(layout)):
            description += f"; move {some_of(doubtful)}, which came during a build, to {layout.displaced}"
        return [Deletion(description, partial(wipe, layout))]

    def inputs(self) -> dict[str, str]:
        return {
            **shaping_settings(self.spec),
            _BUILD_FILES: self._build_files(),
            **present({"your recipe": self.spec.own_recipe}),
        }

    def spoiled(self) -> str:
        owner = other_owner(self.layout)
        return if_so(owner, f"the checkout's build tree now holds the build of {owner}")

    def is_unaffected_by(self, changed: set[str]) -> bool:
        if not changed <= {"patch", _BUILD_FILES}:
            return False
        # Then CMake may have globbed a file that was never part of the source.
        if was_built_by_hand(self.layout) and not self.options.develop:
            return False
        return self.build.results.configure().sources == self._sources()

    def _sources(self) -> str:
        # Later releases write their commit into a header. In a checkout that is not worth compiling everything.
        ignored = ("", OPS_FOLDER) if self.options.develop else (OPS_FOLDER,)
        commits = [
            (path, commit) for path, _, commit in self.build.results.source().repositories if path not in ignored
        ]
        files = digest_for_cmake(self.release, load_listing(self.layout, "patch"), generated_names(self.layout))
        return short_digest(files, commits)

    def _build_files(self) -> str:
        if not self.options.develop:
            return ""
        source, ops = self.build.resolved.source, self.build.resolved.ops
        edits = self._edits_for_cmake(source)
        if ops is None:
            return short_digest(source.identity, source.submodules_digest, edits)
        edits += self._edits_for_cmake(ops)
        if ops.identity != OpsClone(self.layout.source).pinned_commit():
            edits.append((OPS_FOLDER, ops.identity, b""))
        return short_digest(source.identity, source.submodules_digest, edits)

    def _edits_for_cmake(self, pin: Pin) -> list[tuple[str, str, bytes]]:
        """CMake reads the build files, and globs for the names of the others."""
        edits = []
        for name, edit in sorted(pin.edits.items()):
            if not may_be_built(self.release, name):
                continue
            if edit.mode == LINK or may_be_read_by_cmake(self.release, name):
                edits.append((name, edit.mode, edit.content))
            elif edit.added or not edit.mode:
                edits.append((name, edit.mode, b""))
        return edits

    def steps(self) -> list[Step]:
        features = dict.fromkeys(item.feature for item in self.spec.variables.expect)
        features |= dict.fromkeys(feature.recipe.title for feature in self.spec.built_features)
        keep_or_wipe = partial(prepare_for_configure, self.build)
        return [
            action("keep the build tree, unless the compiler, Python or location changed", keep_or_wipe),
            *(self._preparation_step(preparation) for preparation in self.release.prepare),
            *(guarded(self.build, self._sparing_the_ops(command)) for command in self._cmake_commands()),
            action(f"check that CMake kept on: {', '.join(features) or 'all that was asked for'}", self._check),
        ]

    def _preparation_step(self, preparation: Preparation) -> Step:
        command = self.runner.command(*preparation.command, cwd=self.layout.source / preparation.folder)
        return generating(self.build, command)

    def _cmake_commands(self) -> list[Step]:
        first = route_of(self.runner).configure()
        if not self.release.forwards_variables_late:
            return [first]
        # Our include has only now reached the cache, too late for the top project's targets.
        return [first, self.runner.command("cmake", self.layout.build, doing="running CMake again")]

    def _sparing_the_ops(self, command: Step) -> Step:
        if not (self.options.develop and self.spec.toolchain):
            return command

        def run(attempt: Attempt) -> None:
            with OpsClone(self.layout.source).staying_where_it_is():
                command.run(attempt)

        return command.instead(run)

    def _check(self, attempt: Attempt) -> None:
        # Not build.ninja: ninja deletes it when it is stopped while rerunning CMake, and `compile` mends that.
        for name in ("CMakeCache.txt", OUTCOME_FILE):
            attempt.produced(self.layout.build / name)
        lines = (self.layout.build / OUTCOME_FILE).read_text(errors="replace").splitlines()
        outcome = dict(line.partition("=")[::2] for line in lines)
        lost = [item for item in self.spec.variables.expect if not _is_met(item, outcome)]
        lost_xpu = "TARGET torch_xpu_ops" not in outcome or any(item.variable == "USE_XPU" for item in lost)
        if self.spec.toolchain and lost_xpu:
            raise XpubuildError(
                "CMake ended well, but PyTorch was configured without XPU.",
                "CMake's warnings in the log say why; `xpubuild doctor` checks the toolchain.",
            )
        if lost:
            names = [f"{item.feature} ({item.variable} is {outcome.get(item.variable) or 'unset'})" for item in lost]
            raise XpubuildError(
                f"CMake ended well, but turned off {', '.join(names)}.",
                "CMake's warnings in the log say why. To do without it: "
                "--no-pti, --set USE_NUMPY=0 or --set BLAS=Eigen.",
            )
        self._check_features(attempt, outcome)
        self._refuse_clashing_mkl()

    def _check_features(self, attempt: Attempt, outcome: dict[str, str]) -> None:
        lacking = [feature for feature in self.spec.built_features if not self._has(feature.recipe, outcome)]
        attempt.record(ConfigureResult([feature.name for feature in lacking], self._sources()))
        if not lacking:
            return
        message = f"CMake ended well, but left out {', '.join(feature.recipe.title for feature in lacking)}."
        # Another commit may be from before the feature, and a bisection must get past it.
        if not self.build.is_the_release:
            attempt.note(message)
            return
        ways_out = " ".join(feature.recipe.way_out for feature in lacking)
        raise XpubuildError(message, f"CMake's warnings in the log say why. To do without it: {ways_out}.")

    def _has(self, feature: FeatureRecipe, outcome: dict[str, str]) -> bool:
        if feature.variable and _OFF.fullmatch(outcome.get(feature.variable, "")):
            return False
        return not feature.library or holds_any(self.layout.build / "build.ninja", (feature.library,))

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


def _is_met(expectation: Expectation, outcome: dict[str, str]) -> bool:
    is_on = not _OFF.fullmatch(outcome.get(expectation.variable, ""))
    return is_on == expectation.on
