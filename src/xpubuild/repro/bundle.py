"""Gathers all that a build downloads, by running the fetching stages against an empty store."""

import platform
import sys
import tempfile
from pathlib import Path

from xpubuild.config.places import is_url
from xpubuild.config.recipes import numbers, series_of
from xpubuild.config.suites import Suite
from xpubuild.config.user_options import UserOptions
from xpubuild.engine.events import Listener
from xpubuild.engine.executor import execute_or_raise
from xpubuild.engine.planner import plan
from xpubuild.engine.stage import Attempt, Step, action, shown_lines
from xpubuild.environment.fetcher import PIP
from xpubuild.environment.runner import Runner
from xpubuild.errors import UsageError
from xpubuild.files import remove
from xpubuild.pipeline.preflight import Ask, before_any_change, lock_approval
from xpubuild.pipeline.prepare import Prepared, prepare
from xpubuild.pipeline.stages.base import BuildStage
from xpubuild.pipeline.stages.companions import companion_version, fetch_companion, smoke_test_requirements
from xpubuild.pipeline.stages.source import Source
from xpubuild.pipeline.stages.system import System
from xpubuild.provision import conda, sandbox_root, venvs
from xpubuild.provision.emulator import emulation_recipe, may_emulate
from xpubuild.provision.level_zero import header_steps
from xpubuild.provision.ocloc import FetchedOcloc
from xpubuild.provision.toolchains.base import toolchain_kind
from xpubuild.source.bundle import Manifest, write_bundle
from xpubuild.system.pythons import line_of
from xpubuild.testing.running import requirement_lines
from xpubuild.workdir.cache_directory import use_cache

# The glibc of the oldest distro, SLES 15, and all that came before it.
_LINUX_WHEELS = (
    *(f"manylinux_2_{minor}_x86_64" for minor in range(5, 32)),
    "manylinux2014_x86_64",
    "manylinux1_x86_64",
)
# pip reads environment markers as for its own Python, so it would miss what only an older one needs.
_BEFORE_PYTHON_311 = ("tomli", "exceptiongroup")


class Gather(BuildStage):
    name = "bundle"
    may_change_the_host = True

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        self.companion_commits: dict[str, str] = {}

    def inputs(self) -> dict[str, str]:
        return {}

    def steps(self) -> list[Step]:
        steps = [*self._toolchain_steps(), *self._python_steps()]
        if self.options.companions:
            steps.append(action("fetch the companions", self._fetch_companions))
        if self.options.makes_its_sandbox:
            steps += header_steps(self.build)
            tar = ("tar", "-c", "-f", sandbox_root.archive_path(self.build), "-C", self.layout.root, ".")
            steps.append(self.runner.command(*tar, where="host", doing="packing the root file system"))
        return steps

    def _toolchain_steps(self) -> list[Step]:
        kind, ocloc = toolchain_kind(self.runner), FetchedOcloc.for_bundle(self.build)
        steps = []
        if kind:
            steps += kind.bundle_steps()
        if ocloc:
            steps.append(action("download ocloc", ocloc.add_to_bundle))
        return steps

    def _python_steps(self) -> list[Step]:
        steps = []
        interpreter = conda.python_prefix(self.build)
        if interpreter:
            steps.append(conda.bundle_step(self.build, interpreter))
        packages = [venvs.RECENT_PIP, *venvs.requirements_without_mkl(self.build)]
        packages += smoke_test_requirements(self.options) + self.spec.pip_runtime
        if numbers(self.build.python.version) < (3, 11):
            packages += _BEFORE_PYTHON_311
        steps.append(self._pip_download(packages, self.build.fetcher.registry(PIP)))
        for suite in self.options.suite.values():
            if suite.requirements:
                steps.append(self._suites_requirements(suite))
        # Each on its own, since two may name different versions of one package.
        groups = [self.release.mkl, *(library.packages for library in self.spec.extra_libraries)]
        if may_emulate(self.spec):
            groups.append(emulation_recipe().runtime)
        for pins in filter(None, groups):
            steps.append(self._pip_download(["--no-deps", *pins], self.build.fetcher.registry(PIP)))
        return steps

    def _suites_requirements(self, suite: Suite) -> Step:
        """A line such as `-r FILE` is two words here."""
        words = []
        for line in requirement_lines(suite, self.layout):
            words += line.split(maxsplit=1) if line.startswith("-") else [line]
        if numbers(self.build.python.version) < (3, 11):
            words += _BEFORE_PYTHON_311
        return self._pip_download(words, self.build.fetcher.registry(PIP))

    def _pip_download(self, arguments: list[str], index: str) -> Step:
        version = self.build.python.version or platform.python_version()
        platforms = ("win_amd64",) if self.spec.windows else _LINUX_WHEELS
        argv: list[object] = [sys.executable, "-m", "pip", "download", "--only-binary=:all:"]
        argv += [f"--python-version={series_of(version)}", *(f"--platform={name}" for name in platforms)]
        if version.endswith("t"):
            argv.append(f"--abi=cp{line_of(version).replace('.', '')}")
        if index:
            argv += ["--index-url", index]
        argv += ["--dest", self.build.fetcher.store / "wheels", *arguments]
        return self.runner.command(*argv, where="host", doing="downloading Python packages")

    def _fetch_companions(self, attempt: Attempt) -> None:
        fetcher = self.build.fetcher
        for name in self.options.companions:
            companion = self.release.companions[name]
            if companion.index:
                requirement = f"{companion.package}=={companion_version(self.build, name)}"
                self._pip_download(["--no-deps", requirement], fetcher.mirror_url(companion.index)).run(attempt)
            else:
                self.companion_commits[name], _ = fetch_companion(self.build, fetcher.git(attempt.note), name)


def make_bundle(given: UserOptions, output: Path, listener: Listener, ask: Ask, dry: bool) -> Manifest:
    options = given.options
    if options.source == "distro" or options.develop or options.offline or options.bundle:
        raise UsageError("`bundle` does not go with --source distro, --develop, --offline or --bundle.", "Drop it.")
    if not output.parent.is_dir() or output.is_dir():
        raise UsageError(f"Cannot write {output}.", "Give --output a file in a directory that exists.")
    # Beside the output: the temporary directory is often too small.
    with tempfile.TemporaryDirectory(prefix=".xpubuild-", dir=None if dry else output.parent) as scratch:
        store = Path(scratch, "store")
        prepared = prepare(
            given.changed(workdir=str(Path(scratch, "work"))),
            may_fetch=not dry,
            warn=listener.note,
            approve=lock_approval(given, listener, ask),
            store=store,
        )
        gather = Gather(Runner(prepared.build))
        if dry:
            for stage in _stages_up_to(gather):
                listener.noted("bundle", "\n".join(shown_lines(stage.steps())))
            return Manifest()
        _run(prepared, _stages_up_to(gather), listener, ask)
        for history in store.glob("git/*-history.git"):
            remove(history)
        return write_bundle(store, output, _manifest(prepared, gather))


def _stages_up_to(gather: Gather) -> list[BuildStage]:
    stages = [Source(gather.runner), gather]
    if gather.options.makes_its_sandbox:
        stages.insert(0, System(gather.runner))
    return stages


def _run(prepared: Prepared, stages: list[BuildStage], listener: Listener, ask: Ask) -> None:
    build = prepared.build
    decisions = plan(stages, build.results.checkpoints)
    if build.options.makes_its_sandbox:
        before_any_change(prepared, decisions, listener, ask)
    use_cache(build.layout.cache)
    execute_or_raise(decisions, build.results.checkpoints, listener)


def _manifest(prepared: Prepared, gather: Gather) -> Manifest:
    kind = toolchain_kind(gather.runner)
    return Manifest(
        pins={key: pin for key, pin in prepared.saved.pins.items() if is_url(key)},
        companions=gather.companion_commits,
        toolchain=kind.method_in_bundle() if kind else "",
    )
