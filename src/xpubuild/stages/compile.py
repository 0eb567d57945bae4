"""Runs ninja, shows its progress, and goes on with fewer jobs when a compiler is killed for memory."""

import re
import time
from pathlib import Path

from xpubuild.buildenv import routes
from xpubuild.buildenv.build import BuildStage
from xpubuild.engine.stage import Attempt, Step, action, run_step
from xpubuild.errors import XpubuildError
from xpubuild.files import remove
from xpubuild.host.leftovers import memory_of_family
from xpubuild.stages.env import settings

_STATUS = re.compile(rb"(?m)^\[(\d+)/(\d+)\] ")
# Only the log's end is read, so a flood of output costs nothing.
_TAIL_BYTES = 256 * 1024


class Watcher:
    def __init__(self, attempt: Attempt) -> None:
        self.attempt, self.total, self.peak_memory = attempt, 0, 0
        self.position, self.sampled_at = attempt.log_path.stat().st_size, 0.0

    def __call__(self, pid: int) -> None:
        self.read_progress()
        if time.monotonic() - self.sampled_at > 1:
            self.sampled_at = time.monotonic()
            self.peak_memory = max(self.peak_memory, memory_of_family(pid))

    def read_progress(self) -> None:
        with self.attempt.log_path.open("rb") as log:
            log.seek(max(self.position, log.seek(0, 2) - _TAIL_BYTES))
            text = log.read(_TAIL_BYTES)
            self.position = log.tell()
        counts = [(int(done), int(total)) for done, total in _STATUS.findall(text)]
        if counts:
            # The nested build prints counts of its own; ours is the one whose total hardly moves.
            known = self.total if self.total > 2 else max(total for _, total in counts)
            done, self.total = min(reversed(counts), key=lambda count: abs(count[1] - known) > known // 2)
            self.attempt.progress(done, self.total)


class Compile(BuildStage):
    name = "compile"
    needs = ("patch", "configure")

    def inputs(self) -> dict[str, str]:
        return {"arch": settings(self.build)["arch"], "target": self.options.target}

    def steps(self) -> list[Step]:
        from xpubuild.sources.build_tree import prepare_for_compile

        previous = self.build.checkpoints.read(self.name)
        spoiled = self.build.checkpoints.spoiled_outputs(previous) if previous else {}
        distrust_cache = False

        def prepare(attempt: Attempt) -> None:
            nonlocal distrust_cache
            # ninja goes by file times, and would take a damaged library for a new one.
            for name in spoiled:
                remove(self.layout.workdir / name)
            if not (self.layout.build / "build.ninja").exists():
                run_step(self.build.command("cmake", self.layout.build), attempt)
            distrust_cache = prepare_for_compile(self.build, attempt)

        return [
            action("if the source changed, drop the SYCL objects: upstream loses their dependencies", prepare),
            Step(
                self._ninja(self.build.environment.jobs.total).shown, lambda attempt: self._run(attempt, distrust_cache)
            ),
        ]

    def _ninja(self, jobs: int, env: dict[str, str] | None = None, watch: Watcher | None = None) -> Step:
        target = self.options.target or routes.default_target(self.build)
        # CMake takes a file of the same second for the same file, even one that a kill cut short.
        env = {"CMAKE_INSTALL_ALWAYS": "1", **(env or {})}
        return self.build.command(
            "cmake", "--build", self.layout.build, "--target", target, "--parallel", jobs, env=env, watch=watch
        )

    def _run(self, attempt: Attempt, distrust_cache: bool) -> None:
        from xpubuild.buildenv.jobs import Jobs, remember_limit
        from xpubuild.cache.wrappers import read_statistics, reset_statistics
        from xpubuild.sources.build_tree import compile_finished

        environment, folder = self.build.environment, self.layout.build
        env = {"CCACHE_RECACHE": "1"} if distrust_cache else {}
        watcher, steps_before = Watcher(attempt), _ninja_log(folder)
        reset_statistics(self.layout)
        last_try, first_try = False, True
        while True:
            start = attempt.log_path.stat().st_size
            ninja = self._ninja(environment.jobs.total, env, watcher)
            try:
                run_step(Step((), ninja.run) if first_try else ninja, attempt)
                break
            except XpubuildError:
                if last_try or not _ran_out_of_memory(attempt.log_path, start):
                    raise
            finally:
                watcher.read_progress()
            fewer = max(1, environment.jobs.local // 2)
            last_try, first_try = fewer == 1, False
            attempt.note(
                f"A compiler was killed for memory. Going on with {fewer} job{'s' * (fewer > 1)}, and remembering that."
            )
            remember_limit(self.spec, fewer)
            environment.jobs = Jobs(fewer, fewer)
            environment.forget()
        if watcher.total:
            attempt.progress(watcher.total, watcher.total)
        if not self.options.target:
            compile_finished(self.layout)
        durations = {name: span for name, span in _ninja_log(folder).items() if steps_before.get(name) != span}
        slowest = sorted(((end - start, Path(name).name) for name, (start, end) in durations.items()), reverse=True)
        attempt.result.update(
            jobs=environment.jobs.total,
            cache=read_statistics(self.layout),
            peak_memory=watcher.peak_memory,
            slowest=[[name, milliseconds / 1000] for milliseconds, name in dict(slowest).items()][:3],
        )
        for library in (*folder.glob("lib/*.so"), *folder.glob("bin/*.dll")):
            attempt.produced(library, "size")


def _ninja_log(folder: Path) -> dict[str, tuple[int, int]]:
    """When each output's step started and ended, in milliseconds."""
    log = folder / ".ninja_log"
    rows = (line.split("\t") for line in log.read_text(errors="replace").splitlines()) if log.is_file() else ()
    return {row[3]: (int(row[0]), int(row[1])) for row in rows if len(row) == 5 and (row[0] + row[1]).isdigit()}


def _ran_out_of_memory(log: Path, start: int) -> bool:
    from xpubuild.explain.findings import explain_stream

    with log.open("rb") as stream:
        stream.seek(start)
        return any(finding.kind == "out-of-memory" for finding in explain_stream(stream))
