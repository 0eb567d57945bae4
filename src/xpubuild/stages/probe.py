"""Proves in seconds what the build would only show after hours."""

import shlex
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from xpubuild.buildenv.build import Build, BuildStage
from xpubuild.cache.wrappers import sycl_wrapper
from xpubuild.engine.stage import Attempt, Step, action, run_step
from xpubuild.errors import XpubuildError
from xpubuild.files import remove, write_atomically
from xpubuild.render.templates import TEMPLATES
from xpubuild.spec.toolchain import Toolchain
from xpubuild.stages.env import settings

NO_DEVICE = 77


class _Commands(NamedTuple):
    compile: list[object]
    device_link: list[object]  # without its targets and output
    link: list[object]


def _commands(build: Build, toolchain: Toolchain) -> _Commands:
    spec, compiler = build.spec, build.environment.tools.programs.get("sycl")
    sycl, variables = sycl_wrapper(spec) or "icx", spec.variables.environment
    expected = toolchain.root / (toolchain.recipe.marker if toolchain.scripts else "")
    libraries = (Path(compiler.path).parent.parent if compiler else expected) / "lib"
    flags = ["-fsycl", f"-fsycl-targets={'spir64_gen,' if spec.targets else ''}spir64", "-fno-sycl-unnamed-lambda"]
    objects = ("probe.o", "device.o")
    if spec.windows:
        host, host_flags, dependencies, relocatable = "cl", "/std:c++17 /MD /EHsc /w", [], []
        library = "sycl7.lib" if toolchain.recipe.newest_msvc else "sycl.lib"
        link = ["/nologo", *objects, "/Fe:probe.exe", "/link", "/FORCE:MULTIPLE", f"/LIBPATH:{libraries}", library]
    else:
        host, host_flags, dependencies, relocatable = "g++", "-std=c++17 -fPIC -w", ["-MD", "-MF", "probe.d"], ["-fPIC"]
        # The 2024 compilers have two ABIs, and PyTorch uses the newer one.
        preview = (compiler.version if compiler else toolchain.recipe.conda).startswith("2024")
        flags += ["-fpreview-breaking-changes"] if preview else []
        link = [*objects, "-o", "probe.exe", *shlex.split(variables.get("LDFLAGS", ""))]
        link += [f"-L{libraries}", "-lsycl-preview" if preview else "-lsycl"]
    host_options = (
        f"-fsycl-host-compiler={host}",
        f"-fsycl-host-compiler-options={host_flags} {variables.get('CXXFLAGS', '')}".strip(),
    )
    return _Commands(
        [sycl, *dependencies, "-c", "probe.cpp", "-o", "probe.o", *host_options, *flags],
        [sycl, *flags, *relocatable, "-fsycl-link", "probe.o"],
        [host, *link],
    )


class Probe(BuildStage):
    name = "probe"
    needs = ("env",)

    @property
    def folder(self) -> Path:
        return self.layout.workdir / "probe"

    def inputs(self) -> dict[str, str]:
        shaping = ("device", "arch", "pti", "toolchain", "CXXFLAGS", "LDFLAGS")
        return {name: value for name, value in settings(self.build).items() if name in shaping}

    def steps(self) -> list[Step]:
        build, spec, folder = self.build, self.spec, self.folder
        if spec.toolchain is None:
            return [action("a CPU build has no SYCL to probe", lambda _: None)]
        commands = _commands(build, spec.toolchain)
        targets = build.environment.tools.targets or spec.arch

        def device_link(targets: Sequence[str]) -> Step:
            # Not upstream's -Xs, which also gives the SPIR-V this option: a CPU device would refuse to run it.
            aot = ["-Xsycl-target-backend=spir64_gen", f"-device {','.join(targets)}"] if targets else []
            return build.command(*commands.device_link, *aot, "-o", "device.o", cwd=folder)

        steps = [
            action(f"write a SYCL kernel to {self.layout.text(folder)}", self._write),
            build.command(*commands.compile, cwd=folder),
            Step(device_link(targets).shown, lambda attempt: self._link_or_blame(attempt, device_link, targets)),
            build.command(*commands.link, cwd=folder),
            action("run the kernel, if SYCL finds a device", self._run_kernel),
        ]
        if spec.pti and not spec.windows:
            fix = "PTI's CMake package is missing: run again with --redo toolchain, or use --no-pti."
            steps.append(build.command("cmake", "-S", ".", "-B", "pti", cwd=folder, fix=fix))
        return steps

    def _link_or_blame(self, attempt: Attempt, link: Callable[[Sequence[str]], Step], targets: list[str]) -> None:
        try:
            link(targets).run(attempt)
        except XpubuildError:
            if not targets:
                raise
            failing = [target for target in targets if len(targets) == 1 or not _passes(link([target]), attempt)]
            ocloc = self.build.environment.tools.programs["ocloc"].path
            raise XpubuildError(
                f"ocloc ({ocloc}) cannot compile this toolchain's kernels for {', '.join(failing or targets)}.",
                "Install a newer ocloc (--driver rolling), choose other targets with --arch, "
                "or use --arch none to compile kernels at run time.",
            ) from None

    def _write(self, _attempt: Attempt) -> None:
        remove(self.folder)
        project = "cmake_minimum_required(VERSION 3.19)\nproject(probe C CXX)\nfind_package(Pti REQUIRED)\n"
        write_atomically(self.folder / "CMakeLists.txt", project)
        shutil.copyfile(TEMPLATES / "probe.cpp", self.folder / "probe.cpp")

    def _run_kernel(self, attempt: Attempt) -> None:
        result = self.build.machine.capture(
            [str(self.folder / "probe.exe")], self.build.environment.captured("runtime")
        )
        attempt.write(result.everything)
        if result.code == NO_DEVICE:
            attempt.note("SYCL finds no device here, so the kernel was built but not run.")
        elif result.code:
            raise XpubuildError(
                f"A SYCL kernel compiles, but fails when it runs (exit code {result.code}).",
                "Check the driver with `xpubuild doctor`. To build regardless, "
                "hide the device: ONEAPI_DEVICE_SELECTOR='!*:*'.",
            )
        attempt.result["device"] = result.text


def _passes(step: Step, attempt: Attempt) -> bool:
    try:
        run_step(step, attempt)
    except XpubuildError:
        return False
    return True
