import multiprocessing
import resource
import statistics
import time
from dataclasses import dataclass
from typing import NamedTuple

from harness import sh


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    detail: str = ""
    at_least: float | None = None
    at_most: float | None = None

    @property
    def holds(self):
        return (self.at_least is None or self.value >= self.at_least) and (
            self.at_most is None or self.value <= self.at_most
        )

    def __str__(self):
        target = f">= {self.at_least:g}" if self.at_most is None else f"<= {self.at_most:g}"
        return (
            f"{'ok' if self.holds else 'MISSED':<7}{self.name}: {self.value:.3g} (target {target}) {self.detail}"
        ).rstrip()


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float  # of all the processes that the work waited for
    result: object


def timed(work):
    def cpu():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    wall, before = time.perf_counter(), cpu()
    result = work()
    return Timing(time.perf_counter() - wall, cpu() - before, result)


def cpu_side_by_side(*works):
    """The CPU seconds of each. They run at once, since a virtual core's speed drifts by a fifth within minutes."""
    forking = multiprocessing.get_context("fork")
    seconds = forking.Array("d", len(works))

    def run(index):
        seconds[index] = timed(works[index]).cpu_seconds

    processes = [forking.Process(target=run, args=[index]) for index in range(len(works))]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    assert not any(process.exitcode for process in processes)
    return list(seconds)


def seconds_of(result, name):
    return next(stage["seconds"] for stage in result["stages"] if stage["name"] == name)


def misses(result, kind):
    # A build that did not run `compile` has no counts.
    return (result["cache"] or {}).get(kind, {}).get("misses", 0)


def _taking_turns(tool, build):
    """The seconds of a build and of invoke's own start. A busy moment slows both."""
    invoke = (tool.program[0], "-m", "invoke", "--version")
    pairs = [(timed(build).seconds, timed(lambda: sh(*invoke)).seconds) for _ in range(11)]
    return map(statistics.median, zip(*pairs, strict=True))


def beside_invoke(tool, label, build, at_most):
    ours, baseline = _taking_turns(tool, build)
    detail = f"{ours:.2f} s / {baseline:.2f} s"
    return Figure(f"{label}: build / invoke --version", ours / baseline, detail, at_most=at_most)


def no_change(tool, label):
    ours, baseline = _taking_turns(tool, lambda: tool.run("build"))
    name = f"{label}, nothing changed: seconds beyond invoke --version"
    return Figure(name, ours - baseline, f"{ours:.2f} s - {baseline:.2f} s", at_most=0.4)
