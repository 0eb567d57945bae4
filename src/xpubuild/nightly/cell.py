"""Builds one cell in a process of its own, so that a crash or time-out ends that cell alone."""

import os
import sys
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path

import msgspec

from xpubuild.buildenv.build import Build
from xpubuild.buildenv.runner import Runner
from xpubuild.errors import XpubuildError
from xpubuild.explain.finding import Finding
from xpubuild.files import MEGABYTE, PRIVATE, remove, replacing, short_digest, tail_of, write_atomically
from xpubuild.formats.lock import NAME as LOCK_NAME
from xpubuild.host import process
from xpubuild.nightly.axes import NAMING_AXES
from xpubuild.nightly.blame import blame
from xpubuild.nightly.history import History, Record
from xpubuild.nightly.matrix import Cell, slug
from xpubuild.nightly.publish import add_wheel, copy_atomically
from xpubuild.pipeline.prepare import prepare
from xpubuild.redact import blot_out, without_secrets
from xpubuild.spec.user_options import UserOptions
from xpubuild.stages.sequence import stages_of
from xpubuild.wheels.publishing import companion_wheels
from xpubuild.workdir.results import Hits

LOG_LIMIT = 5 * MEGABYTE
# Paths differ between shards, and have no say in the wheel.
_INPUTS_THAT_ARE_PLACES = ("workdir", "folder")


class _TimedOut(Exception):
    pass


class _StageReport(msgspec.Struct):
    state: str
    log: str | None


class _BuildReport(msgspec.Struct):
    """What we read of the JSON that `build` prints."""

    status: str = "failed"
    stages: list[_StageReport] = []
    wheel: str | None = None
    lock: str | None = None
    cache: dict[str, Hits] | None = None
    findings: list[Finding] = []
    failed_stage: str = ""
    error: str = "It was interrupted."


@dataclass
class CellRun:
    cell: Cell
    options: UserOptions  # with the night's commits for its refs
    workdir: Path
    history: History
    night: str
    last_pass: Record | None

    def run(self) -> Record:
        record = Record(night=self.night, cell=self.cell.name, axes=self.cell.axes, state="failed")
        try:
            build = prepare(self.options.changed(workdir=str(self.workdir)), may_fetch=True).build
        except XpubuildError as error:
            record.error = without_secrets(f"{error.message} {error.fix}")
            return record
        record.commit = build.resolved.source.commits.get("", "")
        record.inputs = _digest_of_inputs(build)
        if self.last_pass and self._still_holds(self.last_pass, record, build):
            self._test_again(self.last_pass, record, build)
            return record
        report = self._build_and_log(record, build, self.night)
        if report and report.wheel:
            self._publish(record, build, Path(report.wheel), report)
        return record

    def _still_holds(self, last_pass: Record, record: Record, build: Build) -> bool:
        has_its_wheels = all((self.history.folder / name).is_file() for name in last_pass.wheels)
        public, _, build_id = build.version.partition("+")
        version = f"-{public}.dev{last_pass.night[:8]}+{build_id}-"
        return last_pass.inputs == record.inputs and has_its_wheels and version in "".join(last_pass.wheels[:1])

    def _test_again(self, last_pass: Record, record: Record, build: Build) -> None:
        """A test may read anything. Under the last pass's date the workdir has nothing else to do."""
        if not build.options.test or self._build_and_log(record, build, last_pass.night):
            record.state, record.wheels, record.lock = "unchanged", last_pass.wheels, last_pass.lock

    def _build_and_log(self, record: Record, build: Build, night: str) -> _BuildReport | None:
        """None if it failed, and the record then says how."""
        started = time.monotonic()
        try:
            report = self._build(night, deadline=started + self.cell.timeout)
        except _TimedOut:
            record.state = "timeout"
            error = f"It was stopped after {self.cell.timeout:g} seconds."
            report = _BuildReport(lock=str(self.workdir / LOCK_NAME), error=error)
        record.seconds = round(time.monotonic() - started, 1)
        self._keep_lock_and_log(record, report)
        if report.status == "ok" and report.wheel:
            return report
        record.stage, record.error, record.findings = report.failed_stage, report.error, report.findings
        if self.last_pass:
            blame(record, build, self.cell, self.last_pass.commit)
        return None

    def _build(self, night: str, deadline: float) -> _BuildReport:
        def watch(_pid: int) -> None:
            if time.monotonic() > deadline:
                raise _TimedOut

        argv = [sys.executable, "-m", "xpubuild", "build", "--json", "--settings", str(self._write_settings(night))]
        # The options are all in the settings file by now.
        env = {name: value for name, value in os.environ.items() if not name.startswith("XPUBUILD_")}
        with open(f"{self.workdir}.json", "w+b") as document, open(f"{self.workdir}.log", "wb") as log:
            code = process.run(argv, env, document, errors=log, watch=watch)
            document.seek(0)
            try:
                return msgspec.json.decode(document.read(), type=_BuildReport)
            except msgspec.DecodeError:
                return _BuildReport(error=f"The build ended with exit code {code}, and no result.")

    def _write_settings(self, night: str) -> Path:
        import tomli_w

        options = self.options.changed(workdir=str(self.workdir), dev_date=night[:8])
        file = Path(f"{self.workdir}.toml")
        # It may hold a mirror's password.
        write_atomically(file, tomli_w.dumps(options.as_settings()), PRIVATE)
        return file

    def _keep_lock_and_log(self, record: Record, report: _BuildReport) -> None:
        folder = self.history.cell_folder(self.night, self.cell.name)
        logs = [f"{self.workdir}.log", *(stage.log for stage in report.stages if stage.log and stage.state == "failed")]
        text = "\n".join(tail_of(Path(log), LOG_LIMIT) for log in logs)
        with replacing(folder / "build.log") as partial:
            partial.write_bytes(without_secrets(text).encode())
            blot_out(partial, self.options.options.secrets)
        record.log = (folder / "build.log").relative_to(self.history.folder).as_posix()
        if report.lock and os.path.isfile(report.lock):
            copy_atomically(Path(report.lock), folder / LOCK_NAME)
            record.lock = (folder / LOCK_NAME).relative_to(self.history.folder).as_posix()

    def _publish(self, record: Record, build: Build, wheel: Path, report: _BuildReport) -> None:
        index, wheels = self._index_name(build), [wheel, *companion_wheels(build)]
        try:
            dependencies = _download_dependencies(build, wheel)
        except XpubuildError as error:
            record.error = without_secrets(error.message)
            return
        for dependency in dependencies:
            add_wheel(self.history, index, dependency)
        record.wheels = [add_wheel(self.history, index, file) for file in wheels]
        record.state, record.wheel_bytes = "passed", wheel.stat().st_size
        record.hit_rate = _hit_rate(report.cache or {})
        # Published, the older wheels would only fill the workdir.
        current = tuple(file.name for file in wheels)
        for file in wheel.parent.glob("*.whl*"):
            if not file.name.startswith(current):
                remove(file)

    def _index_name(self, build: Build) -> str:
        """Wheels that pip cannot tell apart get an index each."""
        spec = build.spec
        parts = [spec.distro.name, spec.arch_list, spec.options.profile]
        if not spec.toolchain:
            parts.append("cpu")
        parts += [label for axis, label in self.cell.axes.items() if axis not in (*NAMING_AXES, "device")]
        return "-".join(slug(part) for part in parts)


def _digest_of_inputs(build: Build) -> str:
    all_inputs = []
    for stage in stages_of(build):
        inputs = [(name, value) for name, value in stage.inputs().items() if name not in _INPUTS_THAT_ARE_PLACES]
        all_inputs.append(sorted(inputs))
    return short_digest(all_inputs)


def _hit_rate(cache: dict[str, Hits]) -> float | None:
    hits = sum(kind.hits for kind in cache.values())
    misses = sum(kind.misses for kind in cache.values())
    if not hits + misses:
        return None
    return round(hits / (hits + misses), 3)


def _download_dependencies(build: Build, wheel: Path) -> list[Path]:
    """With --index-url, pip looks nowhere else; and a second index would offer another torch."""
    with zipfile.ZipFile(wheel) as archive:
        metadata = next(name for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
        if b"\nRequires-Dist:" not in archive.read(metadata):
            return []
    folder = build.layout.scratch / "dependencies"
    remove(folder)
    pip = Runner(build).pip(build.layout.venv, "download", "--quiet", "--only-binary=:all:", "--dest", folder, wheel)
    process.must(build.machine.capture(pip.argv), "pip could not fetch the wheel's dependencies")
    return [file for file in folder.glob("*.whl") if file.name != wheel.name]
