"""Installs the wheel into a clean venv, looks inside it, and tries it from outside the source tree."""

import math
import platform
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from xpubuild.config.layout import site_packages
from xpubuild.config.schema import FeatureCheck
from xpubuild.config.suites import Suite
from xpubuild.engine.planner import LIST_SEPARATOR
from xpubuild.engine.stage import Attempt, Step, action
from xpubuild.environment.features import features_of
from xpubuild.environment.runner import Runner, Where
from xpubuild.errors import XpubuildError
from xpubuild.pipeline.stages.base import StageInEnvironment
from xpubuild.pipeline.stages.wheel import Wheel
from xpubuild.provision.emulator import Emulator, may_emulate
from xpubuild.provision.venvs import interpreter_steps, new_venv
from xpubuild.redact import without_secrets
from xpubuild.testing.judging import Counts, SuiteResult
from xpubuild.testing.running import SuiteRun
from xpubuild.testing.shell import Shell
from xpubuild.wheels.checks import Checks
from xpubuild.wheels.contents import requires_runtime
from xpubuild.wheels.inspection import Inspection
from xpubuild.wheels.publishing import parts_of, publish
from xpubuild.workdir.results import VerifyResult


class TestFailed(XpubuildError):
    """One of the user's own commands."""

    def __init__(self, message: str, fix: str, log_position: int) -> None:
        super().__init__(message, fix)
        self.log_position = log_position  # where its output begins


class SuitesFailed(XpubuildError):
    """The wheel passed all else."""


def rejected_by(error: BaseException | None) -> str:
    """Which of the user's own checks, if any, is all that is wrong with a wheel."""
    if isinstance(error, SuitesFailed):
        return "suite"
    if isinstance(error, TestFailed):
        return "test"
    return ""


class Verify(StageInEnvironment):
    """What is common to a wheel and an editable install."""

    name = "verify"
    result_type = VerifyResult
    directories = ("verify",)

    def __init__(self, runner: Runner, host: str = "", deadline: float = math.inf) -> None:
        super().__init__(runner)
        self.run_directory = self.directory / "run"
        # With the toolchain's script, its libraries would mix with pip's, and hide what those lack.
        self.where: Where = "clean" if self.options.pip_runtime else "runtime"
        self.shell = Shell(runner, self.venv, self.where, self.run_directory, deadline)
        self.checks = Checks(runner, self.venv, self.where, self.run_directory, deadline)
        self.host = host or platform.node()
        self.checked = VerifyResult()
        self.suites: list[SuiteResult] = []
        self._proved: list[str] = []
        self._not_made: list[str] = []
        self._libraries: list[Path] = []

    @property
    def venv(self) -> Path:
        return self.directory / "venv"

    def inputs(self) -> dict[str, str]:
        return {
            "tests": LIST_SEPARATOR.join(self.options.test),
            "suites": LIST_SEPARATOR.join(self.options.suite),
            "emulate": {True: "on", False: "off", None: ""}[self.options.emulate],
        }

    def steps(self) -> list[Step]:
        return [*self.install_steps(), *self.check_steps(), *self.test_steps()]

    def feature_checks(self) -> list[FeatureCheck]:
        checks = list(self.spec.variables.checks)
        # The official features show in the names of Linux libraries.
        if not self.spec.windows:
            checks += [feature.recipe for feature in features_of(self.build, is_configured=True) if feature.built]
        return checks

    def install_steps(self) -> list[Step]:
        return [action(f"write the checks to {self.layout.text(self.run_directory)}", self.checks.write)]

    def emulator_steps(self) -> list[Step]:
        if not self.spec.emulates:
            return []
        return [Emulator(self.runner, self.venv).step()]

    def check_steps(self) -> list[Step]:
        last = "say what ran"
        if may_emulate(self.spec):
            last = "run its kernels on the emulated device, unless they ran on a GPU"
        return [
            action("look inside the libraries: what they need, their stacks, features and AOT images", self._inspect),
            self.checks.step(),
            *self.emulator_steps(),
            action(last, self._finish_checks),
        ]

    def test_steps(self) -> list[Step]:
        """The suites come first, since a command that fails ends the stage."""
        steps = self._suite_steps()
        steps += [Step((without_secrets(test),), partial(self._test, test=test)) for test in self.options.test]
        if self.options.suite:
            steps.append(action("judge the suites", self._judge_suites))
        return steps

    def _suite_steps(self) -> list[Step]:
        steps = []
        for suite in self.options.suite.values():
            shown = f"# suite {suite.name}: {without_secrets(suite.command)}"
            steps.append(Step((shown,), partial(self._suite, suite=suite), doing=f"suite {suite.name}"))
        return steps

    def package_directories(self) -> list[Path]:
        return [packages / self.release.package for packages in site_packages(self.venv)]

    def _inspect(self, attempt: Attempt) -> None:
        inspection = Inspection(self.runner, self.package_directories())
        self._libraries = inspection.libraries
        self._proved = inspection.check_loading(attempt)
        self._proved += inspection.check_features(self.feature_checks())
        self._proved += inspection.check_aot_images()
        self._not_made = inspection.not_made

    def _finish_checks(self, attempt: Attempt) -> None:
        result = self.checked = self.checks.finish(attempt, self._libraries)
        result.passed, result.not_checked = result.passed + self._proved, self._not_made
        if self.options.test or self.options.suite:
            attempt.mark_dirty("a test may read anything, so it always runs")
        attempt.record(result)
        attempt.note(f"Passed: {', '.join(result.passed)}. {result.where_it_ran}")
        for check in result.not_checked:
            attempt.note(f"Not checked: {check}.")

    def _test(self, attempt: Attempt, test: str) -> None:
        start = attempt.log_position()
        code = self.shell.run(test, attempt.log)
        if code:
            raise TestFailed(f"The test `{without_secrets(test)}` failed with exit code {code}.", self._place(), start)

    def _place(self) -> str:
        return f"It ran in {self.run_directory}, with the venv {self.venv}."

    def _suite(self, attempt: Attempt, suite: Suite) -> None:
        counts = Counts(self.build)
        result = SuiteRun(counts.expecting(suite), self.shell, self.host).run(attempt)
        counts.remember(suite, result.expected_tests)
        self.suites.append(result)

    def _judge_suites(self, _attempt: Attempt) -> None:
        complaints = [sentence for result in self.suites for sentence in result.complaints()]
        if complaints:
            raise SuitesFailed(" ".join(complaints), self._place())


class VerifyWheel(Verify):
    reads: tuple[str, ...] = ("wheel",)

    def __init__(
        self, runner: Runner, host: str = "", deadline: float = math.inf, wheel: Path | None = None, index: str = ""
    ) -> None:
        """`wheel` is one that was built elsewhere, and `index` the pip index that has what it requires."""
        if wheel and requires_runtime(wheel):
            spec = runner.build.spec
            runner = Runner(replace(runner.build, spec=replace(spec, options=spec.options.changed(pip_runtime=True))))
        super().__init__(runner, host, deadline)
        self._foreign, self._index = wheel, index

    def wheel(self) -> Path:
        if self._foreign:
            return self._foreign
        name = self.build.results.wheel().name or f"{self.release.package}-{self.build.version}-TAGS.whl"
        return self.layout.workdir / Wheel.directories[0] / name

    def steps(self) -> list[Step]:
        return [*super().steps(), action("keep the verified wheel in dist", self._promote)]

    def install_steps(self) -> list[Step]:
        # PyTorch does not require NumPy, but warns without it.
        numpy = [name for name in self.release.requirements if name == "numpy"]
        groups: list[Sequence[object]] = [[self.wheel(), *numpy]]
        if self._index:
            # Not as a second index, beside which anyone's package of the same name could win.
            groups = [["--index-url", self._index, self.wheel()], numpy]
        pip = partial(self.runner.pip, self.venv, "install", "--no-compile", doing="installing it")
        return [*super().install_steps(), new_venv(self.runner, self.venv), *(pip(*group) for group in groups if group)]

    def _promote(self, attempt: Attempt) -> None:
        parts = parts_of(self.build, self.build.results.wheel().bundled)
        attempt.produced(publish(self.build, self.wheel(), parts), "size")


class VerifyForeign(VerifyWheel):
    """For a wheel that was built elsewhere."""

    reads = ()

    def begin(self) -> None:
        """There is no build environment to write."""

    def _inspect(self, attempt: Attempt) -> None:
        """Here the user has asked for that very check."""
        super()._inspect(attempt)
        if self._not_made:
            raise XpubuildError(
                f"Cannot check {self._not_made[0]}.", "Put a current ocloc on the PATH, or drop --arch."
            )

    def feature_checks(self) -> list[FeatureCheck]:
        """Nothing says what its build was asked for, unless the user does."""
        if not self.options.pti:
            return []
        return [check for check in self.spec.variables.checks if check.needs]

    def steps(self) -> list[Step]:
        return [*interpreter_steps(self.build), *self.install_steps(), *self.check_steps(), *self.test_steps()]
