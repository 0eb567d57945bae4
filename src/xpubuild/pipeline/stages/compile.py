"""Runs ninja, and goes on with fewer jobs when a compiler is killed for memory."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import msgspec

from xpubuild.cache.wrappers import read_statistics, reset_statistics
from xpubuild.diagnose.explain.root_cause import explain_stream
from xpubuild.engine.checkpoints import Checkpoint
from xpubuild.engine.events import Progress
from xpubuild.engine.stage import Attempt, Step, action, run_step
from xpubuild.errors import XpubuildError
from xpubuild.files import remove
from xpubuild.pipeline.backends import backend_of
from xpubuild.pipeline.ninja import SlowSteps, Watcher
from xpubuild.pipeline.stages.base import StageInEnvironment, if_so
from xpubuild.source.build_tree import BuildTree, installed_files, step_times, was_built_by_hand
from xpubuild.source.compile_commands import write_compile_commands
from xpubuild.source.external_inputs import ExternalInputs
from xpubuild.source.stale_objects import Object, StaleObjects
from xpubuild.wording import counted, some_of
from xpubuild.workdir.results import CompileResult, Hits

_SLOWEST_SHOWN = 3
_MOST_ROUNDS = 4
_LIBRARIES = (".so", ".dll")


class Compile(StageInEnvironment):
    name = "compile"
    result_type = CompileResult
    reads = ("patch.compiled", "configure")
    _installs_only_changes = False

    def inputs(self) -> dict[str, str]:
        # ninja writes the commit into the package.
        return {
            "arch": self.spec.arch_list,
            "target": self.options.target,
            "commit": self.build.resolved.source.identity,
        }

    def why_dirty(self) -> str:
        if was_built_by_hand(self.layout):
            return "ninja has run in the build tree since"
        changes = ExternalInputs.of(self.layout).changes()
        return if_so(changes, f"{some_of(changes)} changed")

    def steps(self) -> list[Step]:
        prepare = partial(self._prepare, previous=self.build.results.checkpoints.read(self.name))
        return [
            action("drop the objects that a change reaches unseen by ninja", prepare),
            self.workspace.building(self.build, self._ninja([self._target]).with_action(self._run)),
        ]

    def _prepare(self, attempt: Attempt, previous: Checkpoint | None) -> None:
        # ninja goes by file times, and would take a damaged library for a new one.
        for name in list(self.build.results.checkpoints.dirty_outputs(previous)) if previous else ():
            remove(self.layout.workdir / name)
        # To copy every library and header again would add seconds to each edit.
        if self.options.develop and previous and previous.state == "done" and not previous.inputs.get("target"):
            self._installs_only_changes = BuildTree(self.layout).times_show_what_to_install()
        if not (self.layout.build / "build.ninja").exists():
            run_step(self.workspace.building(self.build, self.runner.command("cmake", self.layout.build)), attempt)

    @property
    def _target(self) -> str:
        return self.options.target or backend_of(self.runner).default_target

    def _ninja(
        self, targets: Sequence[str], afresh_in: Path | None = None, watch: Callable[[int], None] | None = None
    ) -> Step:
        env = {"CCACHE_RECACHE": "1"} if afresh_in else {}
        if self._installs_only_changes:
            env["CMAKE_INSTALL_ALWAYS"] = "0"
        argv = ("cmake", "--build", afresh_in or self.layout.build, "--target", *targets)
        return self.runner.command(*argv, "--parallel", self.runner.jobs.total, env=env, watch=watch, doing="compiling")

    def _run(self, attempt: Attempt) -> None:
        directory = self.layout.build
        times_before = step_times(directory)
        reset_statistics(self.layout)
        try:
            watcher = self._compile_until_nothing_is_stale(attempt)
        finally:
            # After a compile error the editor is needed most.
            write_compile_commands(self.build)
        self.runner.has_compiled = not self.options.target
        if watcher.total:
            attempt.progress(Progress(watcher.total, watcher.total))
        cache = msgspec.convert(read_statistics(self.layout), dict[str, Hits])
        slowest = _slowest(times_before, step_times(directory))
        attempt.record(CompileResult(self.runner.jobs.total, cache, watcher.peak_memory, slowest))
        installed = [self.layout.source / name for name in installed_files(self.layout) if name.endswith(_LIBRARIES)]
        for library in (*directory.glob("lib/*.so"), *directory.glob("bin/*.dll"), *filter(Path.exists, installed)):
            attempt.produced(library, "size")

    def _compile_until_nothing_is_stale(self, attempt: Attempt) -> Watcher:
        """A cache hit can be checked only once it is there. One that is stale may be why the build failed."""
        stale = StaleObjects(self.runner)
        stale.remove()
        compiled_afresh: set[Object] = set()
        for _ in range(_MOST_ROUNDS):
            try:
                watcher = self._compile_within_memory(attempt, [self._target])
            except XpubuildError:
                if not (removed := stale.remove(compiled_afresh)).objects:
                    raise
            else:
                if not (removed := stale.remove(compiled_afresh)).objects:
                    return watcher
            files = counted(len(removed.objects), "file")
            attempt.note(f"Compiling {files} again, because of {some_of(removed.causes) or 'a header'}.")
            for directory in {each.directory for each in removed.just_made}:
                names = [each.name for each in removed.just_made if each.directory == directory]
                self._compile_within_memory(attempt, names, afresh_in=directory)
            compiled_afresh.update(removed.just_made)
        raise XpubuildError(f"{some_of(removed.causes)} kept changing during the build.", "Run the same command again.")

    def _all_outputs(self) -> list[str]:
        # One target may need none of the slow steps.
        if self.options.target:
            return []
        argv = ["ninja", "-t", "targets", "all"]
        listing = self.build.machine.capture(argv, self.runner.environment("build"), self.layout.build).text
        return [line.rpartition(": ")[0] for line in listing.splitlines()]

    def _compile_within_memory(
        self, attempt: Attempt, targets: Sequence[str], afresh_in: Path | None = None
    ) -> Watcher:
        watcher = Watcher(attempt, SlowSteps(self.spec, self._all_outputs()))
        is_last_try = False
        while True:
            start = attempt.log_position()
            try:
                self._ninja(targets, afresh_in, watcher).run(attempt)
                return watcher
            except XpubuildError:
                if is_last_try or not _ran_out_of_memory(attempt.log_path, start):
                    raise
            finally:
                watcher.show_progress()
                # Another round may follow within a second.
                self._installs_only_changes = False
            fewer = max(1, self.runner.jobs.local // 2)
            is_last_try = fewer == 1
            attempt.note(f"A compiler was killed for memory. Going on with --jobs {fewer}, and remembering that.")
            self.runner.lower_jobs(fewer)
            attempt.write(f"$ {self._ninja(targets, afresh_in).shown[0]}")


def _slowest(before: dict[str, tuple[int, int]], after: dict[str, tuple[int, int]]) -> list[tuple[str, float]]:
    # By their times, since a step with several outputs has a line for each.
    steps = {times: Path(output).name for output, times in after.items() if before.get(output) != times}
    seconds = [(name, (end - start) / 1000) for (start, end), name in steps.items()]
    return sorted(seconds, key=lambda item: item[1], reverse=True)[:_SLOWEST_SHOWN]


def _ran_out_of_memory(log: Path, start: int) -> bool:
    with log.open("rb") as stream:
        stream.seek(start)
        return any(finding.kind == "out-of-memory" for finding in explain_stream(stream))
