"""Proves in seconds what the build would only show after hours."""

import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from xpubuild.cache.wrappers import sycl_wrapper
from xpubuild.engine.stage import Attempt, Step, action, run_step
from xpubuild.errors import XpubuildError
from xpubuild.files import remove, write_atomically
from xpubuild.render.templates import TEMPLATES
from xpubuild.stages.context import BuildStage
from xpubuild.stages.env import settings

NO_DEVICE = 77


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
        tools = build.environment.tools
        compiler = tools.programs.get("sycl")
        # The 2024 compilers have two ABIs, and PyTorch uses the newer one.
        preview = not spec.windows and (compiler.version if compiler else spec.toolchain.recipe.conda).startswith(
            "2024"
        )
        sycl = sycl_wrapper(spec) or "icx"
        flags = ["-fsycl", f"-fsycl-targets={'spir64_gen,' if spec.targets else ''}spir64", "-fno-sycl-unnamed-lambda"]
        flags += ["-fpreview-breaking-changes"] if preview else []
        variables = spec.variables.environment
        expected = spec.toolchain.root / (spec.toolchain.recipe.marker if spec.toolchain.scripts else "")
        root = Path(compiler.path).parent.parent if compiler else expected
        if spec.windows:
            host, host_flags, extra = "cl", "/std:c++17 /MD /EHsc /w", []
            link = [
                "cl",
                "/nologo",
                "probe.o",
                "device.o",
                "/Fe:probe.exe",
                "/link",
                "/FORCE:MULTIPLE",
                f"/LIBPATH:{root / 'lib'}",
            ]
            link.append("sycl7.lib" if spec.toolchain.recipe.newest_msvc else "sycl.lib")
        else:
            host, host_flags, extra = "g++", "-std=c++17 -fPIC -w", ["-MD", "-MF", "probe.d"]
            link = ["g++", "probe.o", "device.o", "-o", "probe.exe", *shlex.split(variables.get("LDFLAGS", ""))]
            link += [f"-L{root / 'lib'}", "-lsycl-preview" if preview else "-lsycl"]
        host_options = (
            f"-fsycl-host-compiler={host}",
            f"-fsycl-host-compiler-options={host_flags} {variables.get('CXXFLAGS', '')}".strip(),
        )

        def device_link(targets: Sequence[str]) -> Step:
            # Not upstream's -Xs, which also gives the SPIR-V this option: a CPU device would refuse to run it.
            aot = ["-Xsycl-target-backend=spir64_gen", f"-device {','.join(targets)}"] if targets else []
            pic = [] if spec.windows else ["-fPIC"]
            return build.command(sycl, *flags, *pic, "-fsycl-link", "probe.o", *aot, "-o", "device.o", cwd=folder)

        targets = tools.targets or spec.arch
        everything = device_link(targets)

        def link_for_each_target(attempt: Attempt) -> None:
            try:
                everything.run(attempt)
            except XpubuildError:
                if not targets:
                    raise
                failing = [
                    target for target in targets if len(targets) == 1 or not _passes(device_link([target]), attempt)
                ]
                raise XpubuildError(
                    f"ocloc ({tools.programs['ocloc'].path}) cannot compile this "
                    f"toolchain's kernels for {', '.join(failing or targets)}.",
                    "Install a newer ocloc (--driver rolling), choose other targets with --arch, "
                    "or use --arch none to compile kernels at run time.",
                ) from None

        steps = [
            action(f"write a SYCL kernel to {self.layout.text(folder)}", self._write),
            build.command(sycl, *extra, "-c", "probe.cpp", "-o", "probe.o", *host_options, *flags, cwd=folder),
            Step(everything.shown, link_for_each_target),
            build.command(*link, cwd=folder),
            action("run the kernel, if SYCL finds a device", self._run_kernel),
        ]
        if spec.pti and not spec.windows:
            fix = "PTI's CMake package is missing: run again with --redo toolchain, or use --no-pti."
            steps.append(build.command("cmake", "-S", ".", "-B", "pti", cwd=folder, fix=fix))
        return steps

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
