"""Writes the environment scripts, sources them, and checks that they give the right compilers."""

from pathlib import Path

import msgspec

from xpubuild.buildenv.build import Build, BuildStage
from xpubuild.engine.stage import Attempt, Step, action
from xpubuild.errors import XpubuildError
from xpubuild.host.ocloc import known_targets
from xpubuild.spec.recipes import numbers
from xpubuild.spec.toolchain import compiler_fits, misfit
from xpubuild.workdir.results import Tools


def settings(build: Build) -> dict[str, str]:
    """All that shapes the compiled code, other than the source."""
    spec = build.spec
    variables = spec.variables.environment | spec.variables.cmake
    return {
        "device": build.options.device,
        "arch": ",".join(spec.arch) or "none",
        "profile": build.options.profile,
        "pti": "on" if spec.pti else "off",
        "toolchain": build.toolchain_name,
        **{name: value.replace(spec.layout.venv.as_posix(), "<venv>") for name, value in variables.items()},
    }


class WriteEnvironment(BuildStage):
    name = "env"
    needs = ("toolchain", "python")

    def inputs(self) -> dict[str, str]:
        # Not the system's own ocloc, which the system stage may be about to install; that one is an output.
        found = self.build.machine.which("ocloc") if self.spec.targets and self.spec.on_host else None
        own_ocloc = str(found) if found and found.parent != Path("/usr/bin") else ""
        return {**settings(self.build), "source folder": str(self.layout.checkout or ""), "ocloc": own_ocloc}

    def steps(self) -> list[Step]:
        script = self.layout.text(self.build.environment.script_file("build"))
        return [action(f"write {script}; the commands below run in the environment that it gives", self._run)]

    def _run(self, attempt: Attempt) -> None:
        from xpubuild.cache import identity

        environment, machine, spec = self.build.environment, self.build.machine, self.spec
        environment.tools = Tools({}, [])
        environment.forget()
        env = environment.captured("build")
        cxx = machine.which(env["CXX"], env["PATH"])
        if cxx is None:
            raise XpubuildError(f"The environment has no `{env['CXX']}`.", "`xpubuild doctor` names what to install.")
        cxx = cxx if spec.windows else environment.host_compilers()["g++"]
        programs = {"host": identity.host_compiler(machine, cxx, env), "ocloc": identity.Program()}
        self._check_host_compiler(programs["host"].banner, programs["host"].version)
        targets = spec.arch
        if spec.toolchain:
            root = Path(env.get("SYCL_ROOT") or env.get("CMPLR_ROOT") or spec.toolchain.root / "no-CMPLR_ROOT")
            programs["sycl"] = identity.sycl_compiler(
                machine, root / "bin" / ("icx.exe" if spec.windows else "icpx"), env
            )
            if not programs["sycl"].version:
                raise XpubuildError(
                    f"The toolchain's environment has no working SYCL compiler: {programs['sycl'].banner}",
                    "Run again with --redo toolchain, or name a toolchain with --toolchain.",
                )
            if not compiler_fits(programs["sycl"].version, self.release):
                raise XpubuildError(*misfit(programs["sycl"].version, self.release))
        if spec.targets and (ocloc := machine.which("ocloc", env["PATH"])):
            if ocloc.parent == self.layout.env / "bin":
                ocloc = ocloc.readlink()
            programs["ocloc"] = identity.offline_compiler(machine, ocloc, env)
            known = known_targets(machine, ocloc, env)
            targets = [
                next((name for name in (target.name, *target.aliases) if name in known), target.name)
                for target in spec.targets
            ]
        elif spec.targets:
            raise XpubuildError(
                "ocloc is not installed, and AOT compilation needs it.",
                "Install the GPU driver's ocloc (`xpubuild doctor` says how), or build with --arch none.",
            )
        environment.tools = Tools(programs, targets)
        environment.forget()
        environment.write("runtime")
        environment.write("build")
        attempt.result.update(msgspec.to_builtins(environment.tools))
        if spec.windows and not self.options.no_compiler_cache:
            attempt.note("The compiler caches are not used on Windows.")
        elif not environment.ccache and not self.options.no_compiler_cache:
            attempt.note("ccache 4.4 or later is not installed, so nothing will be cached.")
        for name in ("build", "runtime"):
            attempt.produced(environment.script_file(name))
        for file in (file for program in programs.values() for file in program.files):
            attempt.produced(machine.path(Path(file)), "unchanged")

    def _check_host_compiler(self, banner: str, version: str) -> None:
        fix = "Install a fitting one, and name it with --set CXX=g++-12."
        if not version:
            raise XpubuildError(f"The host compiler must be gcc or MSVC, and is: {banner}", fix)
        if not self.spec.windows and numbers(version) < numbers(self.release.oldest_gcc):
            raise XpubuildError(f"gcc {version} is too old: PyTorch needs {self.release.oldest_gcc} or later.", fix)
