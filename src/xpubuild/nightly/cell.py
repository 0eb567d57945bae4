"""Builds one cell, and publishes what came of it."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from xpubuild.config.places import OPS_DIRECTORY
from xpubuild.config.user_options import UserOptions
from xpubuild.engine.planner import inputs_of
from xpubuild.environment.build import Build
from xpubuild.environment.runner import Runner
from xpubuild.errors import XpubuildError
from xpubuild.files import copy_atomically, remove, sha256_of, short_digest, slug
from xpubuild.nightly.child import INTERRUPTED, Child
from xpubuild.nightly.history import History
from xpubuild.nightly.indexes import add_wheel
from xpubuild.nightly.matrix import NAMING_AXES, Cell
from xpubuild.nightly.packed_sources import publish_sources
from xpubuild.nightly.recording import Recording
from xpubuild.nightly.refs import ranges_between
from xpubuild.nightly.results import BUILDER, Pair, Record, Summary
from xpubuild.nightly.shared_builds import begin_export, publish_cache, publish_traits
from xpubuild.pipeline.document import BuildDocument
from xpubuild.pipeline.lock.sharing import for_sharing
from xpubuild.pipeline.prepare import prepare
from xpubuild.pipeline.stages.sequence import stages_of
from xpubuild.pipeline.stages.verify import Verify
from xpubuild.redact import redactor
from xpubuild.source.external_inputs import ExternalInputs
from xpubuild.store import write_stored
from xpubuild.system import process
from xpubuild.wheels.contents import requirements_of
from xpubuild.wheels.publishing import companion_wheels, write_checksum
from xpubuild.workdir.lock import NAME as LOCK_NAME
from xpubuild.workdir.lock import read_lock
from xpubuild.workdir.results import Hits

# Paths differ between shards, and have no say in the wheel.
_INPUTS_THAT_ARE_PLACES = ("workdir", "folder")


@dataclass
class CellRun:
    cell: Cell
    options: UserOptions  # with the night's commits for its refs
    workdir: Path
    history: History
    night: str
    say: Callable[[str], None]

    def __post_init__(self) -> None:
        self.recording = Recording(self.history, self.cell, self.night, BUILDER)
        self.result = self.recording.result
        self.record = Record(night=self.night, cell=self.cell.name, axes=self.cell.axes, result=self.result)
        self.options = self.options.changed(suite=self.recording.suites())
        self.directory = self.history.cell_directory(self.night, self.cell.name)
        self.earlier = self.history.summaries_of(self.cell.name)[::-1]
        self.ops_url = ""

    def run(self, bisects: bool, publishes_cache: bool) -> Record:
        try:
            build = prepare(self.options.changed(workdir=str(self.workdir)), may_fetch=True).build
        except XpubuildError as error:
            self.result.error = f"{error.message} {error.fix}"
        else:
            self._build_unless_unchanged(build, publishes_cache and not build.spec.windows)
            self._list_commits(build)
        self.recording.finish(self.record, bisects)
        return self.record

    def _build_unless_unchanged(self, build: Build, publishes_cache: bool) -> None:
        record = self.record
        record.package = build.release.package
        record.commit = build.resolved.source.commits.get("", "")
        if build.resolved.ops and build.spec.ops:
            record.xpu_ops_commit, self.ops_url = build.resolved.ops.commits.get("", ""), build.spec.ops.location
        record.inputs = _digest_of_inputs(build)
        last_pass = next((earlier for earlier in self.earlier if earlier.build_state == "passed"), None)
        if last_pass and (last_pass.packs or not publishes_cache) and self._still_holds(last_pass, build):
            self._test_again(last_pass, build)
            return
        try:
            report = self._build_and_log(build, self.night, publishes_cache)
            if report and report.wheel:
                self._publish(build, Path(report.wheel), report)
            if record.wheel:
                publish_traits(self.history, build, record)
            if record.wheel and publishes_cache:
                record.packs = publish_cache(self.history, build, record.cell, self.earlier)
        finally:
            remove(build.layout.cache_export)

    def _still_holds(self, last_pass: Summary, build: Build) -> bool:
        files = list(last_pass.wheels)
        if self.cell.options.options.suite:
            files.append(last_pass.sources)
        has_its_files = all((self.history.directory / name).is_file() for name in files)
        public, _, build_id = build.version.partition("+")
        version = f"-{public}.dev{last_pass.night[:8]}+{build_id}-"
        is_same = last_pass.inputs == self.record.inputs and version in "".join(last_pass.wheels[:1])
        # A system header may have been upgraded, which no input shows.
        return is_same and has_its_files and not ExternalInputs.of(build.layout).changes()

    def _test_again(self, last_pass: Summary, build: Build) -> None:
        """A test may read anything. Under the last pass's date the workdir has nothing else to do."""
        record = self.record
        record.is_unchanged = True
        record.xpu_ops_commit = record.xpu_ops_commit or last_pass.xpu_ops_commit
        if verified := self.history.record(*last_pass.key):
            self.result.ran_on = verified.result.ran_on
        if (build.options.test or build.options.suite) and not self._build_and_log(build, last_pass.night):
            # That speaks against the published wheel, unlike a failure to build it again.
            if not record.download and (record.timed_out or self.result.stage == Verify.name):
                record.download, record.sources = last_pass.wheel, last_pass.sources
            return
        record.wheels, record.lock, record.packs = last_pass.wheels, last_pass.lock, last_pass.packs
        record.sources = record.sources or last_pass.sources

    def _build_and_log(self, build: Build, night: str, exports: bool = False) -> BuildDocument | None:
        """None if it failed, and the result then says how."""
        record, child, started = self.record, Child("build", self.workdir, self.say), time.monotonic()
        report = self._build(child, night, build if exports else None)
        record.seconds = round(time.monotonic() - started, 1)
        self.result.ran_on = report.ran_on
        self._keep_lock_and_log(child, report)
        self._note_the_ops(build, report)
        for suite in report.suites:
            self.recording.add_suite(suite)
        has_tests = self.cell.options.options.suite or build.options.test
        if has_tests and (report.wheel or report.rejected):
            record.sources = publish_sources(self.history, build)
        if report.status == "ok" and report.wheel:
            return report
        self._note_failure(build, report)
        return None

    def _build(self, child: Child, night: str, exported: Build | None) -> BuildDocument:
        options, deadline = self.options.changed(dev_date=night[:8]), time.monotonic() + self.cell.timeout
        try:
            # ccache does not pass a result from one remote store to another, so these must be local first.
            if exported and (exported.options.remote_cache or exported.options.from_nightly):
                child.run([], options.changed(until="compile"), self.cell.timeout, BuildDocument)
            if exported:
                begin_export(exported)
            return child.run([], options, deadline - time.monotonic(), BuildDocument)
        except process.TimedOut:
            self.record.timed_out = True
            error = f"It was stopped after {self.cell.timeout:g} seconds."
            return BuildDocument(lock=str(self.workdir / LOCK_NAME), error=error)
        except XpubuildError as error:
            return BuildDocument(error=error.message)

    def _keep_lock_and_log(self, child: Child, report: BuildDocument) -> None:
        logs = [child.log]
        for stage in report.stages:
            if stage.log and (stage.state == "failed" or (stage.name == "verify" and report.suites)):
                logs.append(Path(stage.log))
        self.recording.keep_log(logs, self.directory / "build.log")
        if report.lock and os.path.isfile(report.lock):
            write_stored(self.directory / LOCK_NAME, for_sharing(read_lock(Path(report.lock)), redactor).lock)
            self.record.lock = self.history.relative(self.directory / LOCK_NAME)

    def _note_the_ops(self, build: Build, report: BuildDocument) -> None:
        """If the source's xpu.txt chooses them, only the source stage finds out their commit."""
        if self.ops_url or not any(stage.name == "source" and stage.state == "done" for stage in report.stages):
            return
        for path, url, commit in build.results.source().repositories:
            if path == OPS_DIRECTORY:
                self.record.xpu_ops_commit, self.ops_url = commit, url

    def _note_failure(self, build: Build, report: BuildDocument) -> None:
        record, result, rejected = self.record, self.result, report.rejected
        record.findings = report.findings
        if not rejected or rejected.by != "suite":
            result.stage, result.error = report.failed_stage, report.error or INTERRUPTED
            result.rejected_by_test = rejected is not None
        if rejected:
            wheel = Path(rejected.wheel)
            copy_atomically(wheel, self.directory / wheel.name)
            write_checksum(self.directory / wheel.name, sha256_of(wheel))
            record.download = self.history.relative(self.directory / wheel.name)
            self._measure(wheel, report)
            _remove_other_wheels(build, [wheel, *companion_wheels(build)])

    def _list_commits(self, build: Build) -> None:
        pair = self.record.pair if self.ops_url else Pair(self.record.commit)
        # A night that failed early may know only one of its commits.
        previous = Pair(
            next((earlier.commit for earlier in self.earlier if earlier.commit), ""),
            next((earlier.xpu_ops_commit for earlier in self.earlier if earlier.xpu_ops_commit), ""),
        )
        last_pass = next((earlier.pair for earlier in self.earlier if earlier.good), Pair())
        since = {start: ranges_between(start, pair, build, self.ops_url) for start in {previous, last_pass}}
        self.record.new_commits, self.result.ranges = since[previous], since[last_pass]

    def _publish(self, build: Build, wheel: Path, report: BuildDocument) -> None:
        record, index, wheels = self.record, self._index_name(build), [wheel, *companion_wheels(build)]
        try:
            dependencies = _download_dependencies(build, wheel)
        except XpubuildError as error:
            self.result.error = error.message
            return
        for dependency in dependencies:
            add_wheel(self.history, index, dependency)
        record.wheels = [add_wheel(self.history, index, file) for file in wheels]
        self._measure(wheel, report)
        _remove_other_wheels(build, wheels)

    def _measure(self, wheel: Path, report: BuildDocument) -> None:
        self.record.wheel_bytes = wheel.stat().st_size
        self.record.hit_rate = _hit_rate(report.cache or {})

    def _index_name(self, build: Build) -> str:
        """Wheels that pip cannot tell apart get an index each."""
        spec = build.spec
        parts = [spec.distro.name, spec.arch_list, spec.options.profile]
        if not spec.toolchain:
            parts.append("cpu")
        parts += [label for axis, label in self.cell.axes.items() if axis not in (*NAMING_AXES, "device")]
        return "-".join(slug(part) for part in parts)


def _remove_other_wheels(build: Build, current: list[Path]) -> None:
    """Those of earlier nights, and of bisections, would only fill the workdir."""
    names = tuple(wheel.name for wheel in current)
    for file in build.layout.dist.glob("*.whl*"):
        if not file.name.startswith(names):
            remove(file)


def _digest_of_inputs(build: Build) -> str:
    all_inputs = []
    for stage in stages_of(build):
        inputs = [(name, value) for name, value in inputs_of(stage).items() if name not in _INPUTS_THAT_ARE_PLACES]
        all_inputs.append(sorted(inputs))
    return short_digest(all_inputs)


def _hit_rate(cache: dict[str, Hits]) -> float | None:
    hits = sum(kind.hits for kind in cache.values())
    misses = sum(kind.misses + kind.uncached for kind in cache.values())
    if not hits + misses:
        return None
    return round(hits / (hits + misses), 3)


def _download_dependencies(build: Build, wheel: Path) -> list[Path]:
    """With --index-url, pip looks nowhere else; and a second index would offer another torch."""
    if not requirements_of(wheel):
        return []
    directory = build.layout.scratch / "dependencies"
    remove(directory)
    pip = Runner(build).pip(build.layout.venv, "download", "--quiet", "--only-binary=:all:", "--dest", directory, wheel)
    process.must(build.machine.capture(pip.argv), "pip could not fetch the wheel's dependencies")
    return [file for file in directory.glob("*.whl") if file.name != wheel.name]
