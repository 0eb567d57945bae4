"""Writes the environment scripts, sources them, and checks that they give the right compilers."""

from pathlib import Path

from xpubuild.cache import identity
from xpubuild.cache.identity import Program
from xpubuild.config.recipes import numbers
from xpubuild.engine.stage import Attempt, Step, action
from xpubuild.environment.build_settings import build_settings
from xpubuild.environment.capture import capture
from xpubuild.environment.host_programs import find_ccache, find_own_ocloc, host_compilers, own_compiler
from xpubuild.environment.scripts import describe_build, script_file
from xpubuild.environment.write import link_helpers, write_environment
from xpubuild.errors import XpubuildError
from xpubuild.files import short_digest
from xpubuild.pipeline.stages.base import BuildStage, if_so
from xpubuild.provision.ocloc import FetchedOcloc
from xpubuild.provision.pip_libraries import library_steps
from xpubuild.resolve.arch import Target
from xpubuild.resolve.toolchain import Toolchain, judge_compiler
from xpubuild.system.ocloc import known_targets
from xpubuild.workdir.results import EnvResult

Variables = dict[str, str]


class WriteEnvironment(BuildStage):
    name = "env"
    result_type = EnvResult
    directories = ("env",)
    reads = ("toolchain", "python")

    def inputs(self) -> dict[str, str]:
        # Not the system's own ocloc, which the system stage may be about to install; that one is an output.
        own_ocloc = self.spec.ocloc_targets and self.spec.on_host and find_own_ocloc(self.build)
        locked = sorted((name, package.sha256) for name, package in self.build.resolved.ocloc_packages.items())
        compiler = own_compiler(self.build)
        return {
            **build_settings(self.spec),
            "compiler": str(compiler or ""),
            "checkout": str(self.layout.checkout or ""),
            "ocloc": str(own_ocloc or ""),
            "locked_ocloc": if_so(locked, short_digest(locked)),
            "ops_checkout": str(self.layout.ops_checkout or ""),
        }

    def steps(self) -> list[Step]:
        script = self.layout.text(script_file(self.layout, "build"))
        steps = [action(f"write {script}; the commands below run in the environment that it gives", self._run)]
        fetched = FetchedOcloc.for_build(self.build)
        if fetched and not fetched.in_cache():
            what = f"take ocloc from Debian's {fetched.recipe.suite}, checked against its signed index, into the cache"
            steps.insert(0, Step((f"# {what}",), fetched.provide, doing="fetching ocloc"))
        return [*library_steps(self.runner), *steps]

    def _run(self, attempt: Attempt) -> None:
        tools = self._find_tools(attempt)
        write_environment(self.build, tools, self.runner.jobs)
        attempt.record(tools)
        self._note_missing_caches(attempt)
        attempt.produced(script_file(self.layout, "build"))
        attempt.produced(script_file(self.layout, "runtime"))
        for library in self.spec.extra_libraries:
            attempt.produced(library.directory / "lib")
        for program in tools.programs.values():
            for file in program.files:
                attempt.produced(self.build.machine.path(Path(file)), "unchanged")

    def _find_tools(self, attempt: Attempt) -> EnvResult:
        tools = EnvResult({"ocloc": Program()}, [])
        fetched, fetched_program = FetchedOcloc.for_build(self.build), ""
        if fetched:
            tools.ocloc_packages = fetched.provide(attempt)
            fetched_program = str(fetched.program(tools.ocloc_packages))
        link_helpers(self.build, fetched_program)
        env = capture(self.build.machine, describe_build(self.build, [], self.runner.jobs))

        tools.programs["host"] = self._host_compiler(env)
        if self.spec.toolchain:
            tools.programs["sycl"] = self._sycl_compiler(attempt, self.spec.toolchain, env)
        if self.spec.ocloc_targets:
            ocloc = self._ocloc(env)
            tools.programs["ocloc"] = identity.offline_compiler(self.build.machine, ocloc, env, bool(fetched))
            known = known_targets(self.build.machine, ocloc, env)
            tools.targets = [_known_name(target, known) for target in self.spec.targets]
        return tools

    def _host_compiler(self, env: Variables) -> Program:
        path = self.build.machine.which(env["CXX"], env["PATH"])
        if path is None:
            raise XpubuildError(f"The environment has no `{env['CXX']}`.", "`xpubuild doctor` names what to install.")
        if not self.spec.windows:
            path = host_compilers(self.build)["g++"]
        compiler = identity.host_compiler(self.build.machine, path, env)
        fix, oldest = "Install a fitting one, and name it with --set CXX=g++-12.", self.release.oldest_gcc
        if not compiler.version:
            raise XpubuildError(f"The host compiler must be gcc or MSVC, and is: {compiler.banner}", fix)
        if not self.spec.windows and numbers(compiler.version) < numbers(oldest):
            raise XpubuildError(f"gcc {compiler.version} is too old: PyTorch needs {oldest} or later.", fix)
        return compiler

    def _sycl_compiler(self, attempt: Attempt, toolchain: Toolchain, env: Variables) -> Program:
        root = Path(env.get("SYCL_ROOT") or env.get("CMPLR_ROOT") or toolchain.root / "no-CMPLR_ROOT")
        driver = "icx.exe" if self.spec.windows else toolchain.compiler
        compiler = identity.sycl_compiler(self.build.machine, root / "bin" / driver, env)
        if not compiler.version:
            raise XpubuildError(
                f"The toolchain's environment has no working SYCL compiler: {compiler.banner}",
                "Run again with --redo toolchain, or name a toolchain with --toolchain.",
            )
        warning = judge_compiler(compiler.version, self.release)
        # If the directory's name told the version, the plan has said so.
        if warning and not compiler.version.startswith(toolchain.version):
            attempt.note(warning)
        return compiler

    def _ocloc(self, env: Variables) -> Path:
        ocloc = self.build.machine.which("ocloc", env["PATH"])
        if ocloc is None:
            raise XpubuildError(
                "ocloc is not installed, and AOT compilation needs it.",
                f"Install the GPU driver's ocloc (`xpubuild doctor` says how), or build with {self.spec.without_aot}.",
            )
        if ocloc.parent == self.layout.env / "bin":
            return ocloc.readlink()
        return ocloc

    def _note_missing_caches(self, attempt: Attempt) -> None:
        if self.options.no_compiler_cache:
            return
        if self.spec.windows:
            attempt.note("The compiler caches are not used on Windows.")
        elif not find_ccache(self.build):
            attempt.note("ccache 4.4 or later is not installed, so nothing will be cached.")


def _known_name(target: Target, known: set[str]) -> str:
    return next((name for name in (target.name, *target.aliases) if name in known), target.name)
