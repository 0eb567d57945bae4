"""Follows a running ninja: how many steps it has done, what share of the time that is, and its memory."""

import re
import time
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from xpubuild.engine.events import Progress
from xpubuild.engine.stage import Attempt
from xpubuild.resolve.build_spec import BuildSpec
from xpubuild.source.build_tree import step_times
from xpubuild.system.leftovers import memory_of_family

# ninja counts the steps that bring its own rules up to date apart, before it knows the real ones.
_STATUS = re.compile(rb"(?m)^\[(\d+)/(\d+)\] (?!Re-checking globbed directories|Re-running CMake)")
# Only the log's end is read, so a flood of output costs nothing.
_TAIL_BYTES = 256 * 1024
_SECONDS_BETWEEN_SAMPLES = 1


class SlowSteps:
    """Kernels, device links and the nested build: few of ninja's steps, and most of its time."""

    def __init__(self, spec: BuildSpec, outputs: Sequence[str]) -> None:
        """`outputs` are all that ninja can make, relative to the build tree."""
        release, costs = spec.release, spec.release.step_costs
        self._directory = spec.layout.build
        all_kernels = _matching(outputs, release.kernel_objects)
        kernels = [name for name in all_kernels if not (self._directory / name).exists()]
        all_links = _matching(outputs, release.device_objects)
        links = [name for name in all_links if kernels or not (self._directory / name).exists()]

        self._costs = dict.fromkeys(kernels, costs.kernel)
        for name in links:
            kernels_in_it = len(all_kernels) / len(all_links)
            self._costs[name] = max(1, costs.device_link * kernels_in_it * len(spec.targets))
        self._times_before = {name: self._time_of(name) for name in self._costs}

        self._nested_cost = 0.0
        self._nested = self._directory / release.nested_build
        if release.nested_build and any(name.startswith(release.nested_build) for name in outputs):
            self._nested_cost = costs.nested_build
        self._nested_at_start = self._nested_share()

    def progress(self, done: int, total: int) -> Progress:
        finished = [name for name in self._costs if self._time_of(name) not in (None, self._times_before[name])]
        cost_done = done + sum(self._costs[name] - 1 for name in finished)
        cost_in_all = total + sum(cost - 1 for cost in self._costs.values())
        nested_share = self._nested_share()
        cost_done += self._nested_cost * max(0, nested_share - self._nested_at_start)
        cost_in_all += self._nested_cost * (1 - self._nested_at_start)
        detail = ""
        if 0 < nested_share < 1:
            detail = f"oneDNN at {nested_share:.0%}"
        return Progress(done, total, share=min(1, cost_done / cost_in_all), detail=detail)

    def _time_of(self, name: str) -> int | None:
        try:
            return (self._directory / name).stat().st_mtime_ns
        except FileNotFoundError:
            return None

    def _nested_share(self) -> float:
        """ninja holds back the nested build's output until its end, so this reads that build's own files."""
        if not self._nested_cost:
            return 0
        for rules in self._nested.glob("src/*/build.ninja"):
            objects = set(re.findall(r"(?m)^build (\S+\.o(?:bj)?):", rules.read_text(errors="replace")))
            return len(objects & step_times(rules.parent).keys()) / max(1, len(objects))
        return 0


def _matching(outputs: Sequence[str], patterns: Sequence[str]) -> list[str]:
    """The patterns are globs, and only their last part is compared."""
    names = [PurePosixPath(pattern).name for pattern in patterns]
    relative = [output for output in outputs if not Path(output).is_absolute()]
    return [output for output in relative if any(map(PurePosixPath(output).match, names))]


class Watcher:
    def __init__(self, attempt: Attempt, slow_steps: SlowSteps) -> None:
        self.attempt, self.slow_steps = attempt, slow_steps
        self.done = self.total = self.peak_memory = 0
        self._position = attempt.log_position()
        self._sampled_at = 0.0

    def __call__(self, pid: int) -> None:
        if time.monotonic() - self._sampled_at > _SECONDS_BETWEEN_SAMPLES:
            self._sampled_at = time.monotonic()
            self.peak_memory = max(self.peak_memory, memory_of_family(pid))
            self.show_progress()

    def show_progress(self) -> None:
        self._read_counts()
        if self.total:
            self.attempt.progress(self.slow_steps.progress(self.done, self.total))

    def _read_counts(self) -> None:
        with self.attempt.log_path.open("rb") as log:
            log.seek(max(self._position, self.attempt.log_position() - _TAIL_BYTES))
            text = log.read(_TAIL_BYTES)
            self._position = log.tell()
        counts = [(int(done), int(total)) for done, total in _STATUS.findall(text)]
        if not counts:
            return
        usual_total = self.total or max(total for _, total in counts)
        # The nested build prints counts of its own; ours is the one whose total hardly moves.
        ours = [(done, total) for done, total in counts if abs(total - usual_total) <= usual_total // 2]
        self.done, self.total = (ours or counts)[-1]
