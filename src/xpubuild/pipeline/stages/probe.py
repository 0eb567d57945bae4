"""Proves in seconds what the build would only show after hours."""

import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path

from xpubuild.cache.wrappers import sycl_wrapper
from xpubuild.engine.stage import Attempt, Step, action, remark, run_step
from xpubuild.environment.build_settings import build_settings
from xpubuild.environment.scripts import target_names
from xpubuild.errors import XpubuildError
from xpubuild.files import remove
from xpubuild.pipeline.stages.base import StageInEnvironment
from xpubuild.resolve.toolchain import Toolchain
from xpubuild.templates import TEMPLATES

# The probe's exit code where SYCL finds no device.
NO_DEVICE = 77
_OBJECTS = ("probe.o", "device.o")


class Probe(StageInEnvironment):
    name = "probe"
    directories = ("probe",)
    reads = ("env",)

    def inputs(self) -> dict[str, str]:
        relevant = ("device", "arch", "pti", "toolchain", "variable:CXXFLAGS", "variable:LDFLAGS")
        return {name: value for name, value in build_settings(self.spec).items() if name in relevant}

    def steps(self) -> list[Step]:
        if self.spec.toolchain is None:
            return [remark("a CPU build has no SYCL to probe")]
        steps = [
            action(f"write a SYCL kernel to {self.layout.text(self.directory)}", self._write),
            self._compile(),
            self._device_link(self._targets).with_action(self._link_or_blame),
            self._link(),
            action("run the kernel, if SYCL finds a device", self._run_kernel),
        ]
        if not self.spec.windows:
            steps += self._library_steps()
        return steps

    @property
    def _toolchain(self) -> Toolchain:
        assert self.spec.toolchain is not None, "a CPU build has no commands here"
        return self.spec.toolchain

    @property
    def _targets(self) -> list[str]:
        chosen = target_names(self.spec, self.build.results.env().targets)
        return chosen + [target.name for target in self.spec.ocloc_targets if target not in self.spec.targets]

    @property
    def _uses_preview_abi(self) -> bool:
        """The 2024 compilers have two ABIs on Linux, and PyTorch uses the newer one."""
        compiler = self.build.results.env().programs.get("sycl")
        version = compiler.version if compiler else self._toolchain.recipe.conda
        return version.startswith("2024") and not self.spec.windows

    def _sycl_flags(self) -> list[str]:
        targets = "spir64_gen,spir64" if self.spec.ocloc_targets else "spir64"
        flags = ["-fsycl", f"-fsycl-targets={targets}", "-fno-sycl-unnamed-lambda"]
        if self._uses_preview_abi:
            flags.append("-fpreview-breaking-changes")
        return flags

    def _compile(self) -> Step:
        argv: list[object] = [sycl_wrapper(self.spec) or "icx"]
        if self.spec.windows:
            host, host_flags = "cl", "/std:c++17 /MD /EHsc /w"
        else:
            host, host_flags = "g++", "-std=c++17 -fPIC -w"
            argv += ["-MD", "-MF", "probe.d"]
        host_flags = f"{host_flags} {self.spec.variables.environment.get('CXXFLAGS', '')}".strip()
        argv += ["-c", "probe.cpp", "-o", "probe.o"]
        argv += [f"-fsycl-host-compiler={host}", f"-fsycl-host-compiler-options={host_flags}"]
        return self.runner.command(*argv, *self._sycl_flags(), cwd=self.directory, doing="compiling a SYCL kernel")

    def _device_link(self, targets: Sequence[str]) -> Step:
        argv: list[object] = [sycl_wrapper(self.spec) or "icx", *self._sycl_flags()]
        if not self.spec.windows:
            argv.append("-fPIC")
        argv += ["-fsycl-link", "probe.o"]
        doing = "linking its device code"
        if targets:
            # Not upstream's -Xs, which also gives the SPIR-V this option: a CPU device would refuse to run it.
            argv += ["-Xsycl-target-backend=spir64_gen", f"-device {','.join(targets)}"]
            doing = f"compiling it for {','.join(targets)}"
        return self.runner.command(*argv, "-o", "device.o", cwd=self.directory, doing=doing)

    def _link(self) -> Step:
        libraries = self._compiler_root() / "lib"
        if self.spec.windows:
            library = "sycl7.lib" if self._toolchain.recipe.newest_msvc else "sycl.lib"
            argv = ["cl", "/nologo", *_OBJECTS, "/Fe:probe.exe", "/link", "/FORCE:MULTIPLE"]
            argv += [f"/LIBPATH:{libraries}", library]
        else:
            library = "-lsycl-preview" if self._uses_preview_abi else "-lsycl"
            flags = shlex.split(self.spec.variables.environment.get("LDFLAGS", ""))
            argv = ["g++", *_OBJECTS, "-o", "probe.exe", *flags, f"-L{libraries}", library]
        return self.runner.command(*argv, cwd=self.directory, doing="linking a program")

    def _compiler_root(self) -> Path:
        compiler, toolchain = self.build.results.env().programs.get("sycl"), self._toolchain
        if compiler:
            return Path(compiler.path).parent.parent
        # A plan can only say where it expects the compiler.
        if toolchain.scripts:
            return toolchain.root / toolchain.recipe.marker
        return toolchain.root

    def _library_steps(self) -> list[Step]:
        """What the nested oneDNN, Kineto and ATen will look for, hours into the build."""
        wanted = [f"-DWITH_PTI={int(self.spec.pti)}"]
        fix = "If a header in level_zero/ is missing, install libze-dev or level-zero-devel."
        if self.release.includes_level_zero:
            wanted.append("-DWITH_LEVEL_ZERO=1")
        else:
            fix += " Or use --no-pti."
        configure = self.runner.command(
            *("cmake", "-S", ".", "-B", "libraries", *wanted),
            cwd=self.directory,
            doing="looking for OpenCL and PTI",
            fix="The toolchain is not whole: run again with --redo toolchain. If only PTI is missing, use --no-pti.",
        )
        if not (self.spec.pti or self.release.includes_level_zero):
            return [configure]
        argv = ("cmake", "--build", "libraries")
        return [configure, self.runner.command(*argv, cwd=self.directory, doing="compiling against them", fix=fix)]

    def _link_or_blame(self, attempt: Attempt) -> None:
        targets = self._targets
        try:
            self._device_link(targets).run(attempt)
        except XpubuildError:
            if not targets:
                raise
            failing = self._failing_alone(attempt, targets) or targets
            ocloc = self.build.results.env().programs["ocloc"].path
            working = ",".join(target for target in targets if target not in failing)
            others = f"keep the others with --arch {working}" if working else "choose other targets with --arch"
            raise XpubuildError(
                f"ocloc ({ocloc}) cannot compile this toolchain's kernels for {', '.join(failing)}.",
                f"Install a newer ocloc (--driver rolling), {others}, "
                f"or use {self.spec.without_aot} to compile kernels at run time.",
            ) from None

    def _failing_alone(self, attempt: Attempt, targets: list[str]) -> list[str]:
        if len(targets) == 1:
            return targets
        failing = []
        for target in targets:
            try:
                run_step(self._device_link([target]), attempt)
            except XpubuildError:
                failing.append(target)
        return failing

    def _write(self, _attempt: Attempt) -> None:
        remove(self.directory)
        self.directory.mkdir()
        for file in (TEMPLATES / "probe").iterdir():
            shutil.copyfile(file, self.directory / file.name)

    def _run_kernel(self, attempt: Attempt) -> None:
        result = self.build.machine.capture([str(self.directory / "probe.exe")], self.runner.environment("runtime"))
        attempt.write(result.everything)
        if result.code == NO_DEVICE:
            attempt.note("SYCL finds no device here, so the kernel was built but not run.")
        elif result.code:
            # Not a filter with `!`, on which the 2024.2 runtime aborts.
            raise XpubuildError(
                f"A SYCL kernel compiles, but fails when it runs (exit code {result.code}).",
                "Check the driver with `xpubuild doctor`. To build regardless, "
                "hide the device by choosing another maker's: ONEAPI_DEVICE_SELECTOR='cuda:*'.",
            )
        attempt.record({"device": result.text})
