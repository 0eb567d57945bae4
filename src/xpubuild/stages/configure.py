"""Runs CMake, and fails if it turned off anything that was asked for."""

import os
import re

from xpubuild.buildenv import routes
from xpubuild.buildenv.build import Build, BuildStage
from xpubuild.engine.stage import Attempt, Step, action
from xpubuild.errors import XpubuildError
from xpubuild.files import short_digest
from xpubuild.stages.env import settings

_OFF = re.compile(r"(?i)(0|off|no|false|n|ignore|.*notfound|)")
_BUILD_FILE = re.compile(r"(CMakeLists\.txt|\.cmake|\.in|\.bzl|\.yaml|setup\.py|xpu\.txt)$|^(tools|torchgen)/")


class Configure(BuildStage):
    name = "configure"

    def __init__(self, build: Build) -> None:
        super().__init__(build)
        # In the edit-and-test loop, only an edit that CMake must see is worth its time.
        self.needs = ("env",) if self.options.develop else ("patch", "env")

    def inputs(self) -> dict[str, str]:
        return {**settings(self.build), "the build files": self._shape() if self.options.develop else ""}

    def _shape(self) -> str:
        resolved = self.build.resolved
        edits = [
            (
                name,
                edit.mode,
                edit.content if _BUILD_FILE.search(name) or name.startswith(self.release.nested_source) else b"",
            )
            for pin in (resolved.source, resolved.ops)
            for name, edit in (sorted(pin.edits.items()) if pin else ())
            if edit.added or not edit.mode or _BUILD_FILE.search(name) or name.startswith(self.release.nested_source)
        ]
        return short_digest(resolved.source.identity, resolved.source.submodules_digest, edits)

    def steps(self) -> list[Step]:
        from xpubuild.sources.build_tree import prepare_for_configure

        build = self.build
        features = dict.fromkeys(item.feature for item in self.spec.variables.expect)
        return [
            action(
                "keep the build tree, unless the compiler, Python or location changed",
                lambda attempt: prepare_for_configure(build, attempt),
            ),
            *(build.command(*step.command, cwd=self.layout.source / step.folder) for step in self.release.prepare),
            routes.configure_command(build),
            action(f"check that CMake kept on: {', '.join(features) or 'all that was asked for'}", self._check),
        ]

    def _check(self, attempt: Attempt) -> None:
        from xpubuild.buildenv.scripts import OUTCOME_FILE

        folder = self.layout.build
        # Not build.ninja: ninja deletes it when it is stopped while rerunning CMake, and `compile` mends that.
        for name in ("CMakeCache.txt", OUTCOME_FILE):
            attempt.produced(folder / name)
        outcome = dict(
            line.partition("=")[::2] for line in (folder / OUTCOME_FILE).read_text(errors="replace").splitlines()
        )
        lost = [
            item
            for item in self.spec.variables.expect
            if item.on == bool(_OFF.fullmatch(outcome.get(item.variable, "")))
        ]
        if self.spec.toolchain and (
            "TARGET torch_xpu_ops" not in outcome or any(item.variable == "USE_XPU" for item in lost)
        ):
            raise XpubuildError(
                "CMake ended well, but PyTorch was configured without XPU.",
                "CMake's warnings in the log say why; `xpubuild doctor` checks the toolchain.",
            )
        if lost:
            names = ", ".join(
                f"{item.feature} ({item.variable} is {outcome.get(item.variable) or 'unset'})" for item in lost
            )
            raise XpubuildError(
                f"CMake ended well, but turned off {names}.",
                "CMake's warnings in the log say why. To do without it: "
                "--no-pti, --set USE_NUMPY=0 or --set BLAS=Eigen.",
            )
        toolchain = self.spec.toolchain
        if toolchain and toolchain.scripts and (series := toolchain.recipe.clashing_mkl):
            for path in re.findall(r"(?m)^MKL\w*:\w+=(.+)", (folder / "CMakeCache.txt").read_text(errors="replace")):
                if re.search(rf"mkl[/\\]{series}", os.path.realpath(path)):
                    raise XpubuildError(
                        f"CMake picked oneMKL {series} ({path}), which clashes with {toolchain.name}.",
                        "Run again with --redo python, or remove that oneMKL.",
                    )
