"""With --develop, these take the place of the wheel and verify stages."""

from pathlib import Path

from xpubuild.engine.planner import changed_inputs
from xpubuild.engine.stage import Step, remark
from xpubuild.environment.runner import Runner
from xpubuild.pipeline.backends import backend_of
from xpubuild.pipeline.stages.base import StageInEnvironment
from xpubuild.pipeline.stages.verify import Verify
from xpubuild.pipeline.stages.wheel import Wheel


class InstallEditable(StageInEnvironment):
    name = Wheel.name
    result_type = Wheel.result_type
    reads = ("configure", "compile")

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        if self.spec.backend == "setuptools":
            # There ninja itself installs the ops' libraries into the checkout.
            self.reads = ("configure", "patch.compiled_outside_ops")

    def inputs(self) -> dict[str, str]:
        return {"version": self.build.version}

    def steps(self) -> list[Step]:
        backend = backend_of(self.runner)
        install = backend.update_editable() if self._was_only_compiled_again() else backend.install_editable()
        return [self.workspace.building(self.build, install), remark("the checkout is now installed as editable")]

    def _was_only_compiled_again(self) -> bool:
        checkpoints = self.build.results.checkpoints
        last = checkpoints.read(self.name)
        if last is None or changed_inputs(self, checkpoints) != set() or self.options.redo:
            return False
        return checkpoints.versions_of(["configure"]).items() <= last.read.items()


class VerifyEditable(Verify):
    # An edit reaches an editable install even if the stages between have nothing to do.
    reads = ("patch.code", "compile", "wheel")

    @property
    def venv(self) -> Path:
        return self.layout.venv

    def package_directories(self) -> list[Path]:
        # setup.py leaves the libraries in the checkout, and scikit-build-core installs them.
        return [self.layout.source / self.release.package, *super().package_directories()]
