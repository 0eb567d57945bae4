"""Builds one cell in a process of its own, so that a crash or time-out ends that cell alone."""

import json
import os
import shlex
import sys
import time
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from xpubuild.buildenv.build import Build
from xpubuild.errors import XpubuildError
from xpubuild.explain.findings import Finding
from xpubuild.files import MEGABYTE, remove, short_digest, tail_of, write_atomically
from xpubuild.formats.lock import NAME
from xpubuild.host import process
from xpubuild.host.git import try_git
from xpubuild.nightly.history import History, Record
from xpubuild.nightly.matrix import Cell, slug
from xpubuild.nightly.publish import add_wheel, copy_atomically
from xpubuild.pipeline.prepare import prepare
from xpubuild.redact import without_credentials
from xpubuild.spec.options import CHOICE_ATTRIBUTES, as_flags, as_settings
from xpubuild.spec.tables import Table
from xpubuild.stages.sequence import stages_of

MOST_COMMITS = 50
LOG_LIMIT = 5 * MEGABYTE


class _TimedOut(Exception):
    pass


@dataclass
class CellRun:
    cell: Cell
    options: Table  # with the night's commits for its refs
    workdir: Path
    history: History
    night: str
    earlier: list[Record]  # this cell's, oldest first

    def run(self) -> Record:
        record = Record(night=self.night, cell=self.cell.name, axes=self.cell.axes, state="failed")
        last_good = next((item for item in reversed(self.earlier) if item.state == "passed"), None)
        try:
            build = prepare({**self.options, "workdir": str(self.workdir)}, may_fetch=True).build
        except XpubuildError as error:
            record.error = without_credentials(f"{error.message} {error.fix}")
            return record
        record.commit = build.resolved.source.commits.get("", "")
        # Paths differ between shards, and have no say in the wheel.
        inputs = [
            sorted(item for item in stage.inputs().items() if item[0] not in ("workdir", "folder"))
            for stage in stages_of(build)
        ]
        record.inputs = short_digest(inputs)
        if (
            last_good
            and last_good.inputs == record.inputs
            and all((self.history.folder / name).is_file() for name in last_good.wheels)
        ):
            record.state, record.wheels, record.lock = "unchanged", last_good.wheels, last_good.lock
            return record

        started = time.monotonic()
        try:
            result = self._build(started + self.cell.timeout)
        except _TimedOut:
            record.state, result = ("timeout", {"error": f"It was stopped after {self.cell.timeout:g} seconds."})
        record.seconds = round(time.monotonic() - started, 1)
        self._keep_lock_and_log(record, result)
        if result.get("status") == "ok":
            try:
                self._publish(record, build, result)
            except XpubuildError as error:
                record.error = error.message
        else:
            record.stage, record.error = result.get("failed_stage", ""), result["error"]
            record.findings = msgspec.convert(result.get("findings", []), list[Finding])
            if last_good and last_good.commit and record.commit not in ("", last_good.commit):
                self._blame(record, build, last_good.commit)
        return record

    def _xpubuild(self, *arguments: str) -> tuple[list[str], dict[str, str]]:
        # The options are all in the settings file by now.
        env = {name: value for name, value in os.environ.items() if not name.startswith("XPUBUILD_")}
        return [sys.executable, "-m", "xpubuild", *arguments, "--settings", f"{self.workdir}.toml"], env

    def _build(self, deadline: float) -> dict[str, Any]:
        import tomli_w

        def watch(_pid: int) -> None:
            if time.monotonic() > deadline:
                raise _TimedOut

        argv, env = self._xpubuild("build", "--json")
        settings = as_settings({**self.options, "workdir": str(self.workdir), "dev_date": self.night[:8]})
        # It may hold a mirror's password.
        write_atomically(Path(argv[-1]), tomli_w.dumps(settings), 0o600)
        with open(f"{self.workdir}.json", "w+b") as document, open(f"{self.workdir}.log", "wb") as log:
            code = process.run(argv, env, document, errors=log, watch=watch)
            document.seek(0)
            try:
                return {"error": "It was interrupted.", **json.load(document)}
            except ValueError:
                return {"error": f"The build ended with exit code {code}, and no result."}

    def _keep_lock_and_log(self, record: Record, result: dict[str, Any]) -> None:
        folder = self.history.cell_folder(self.night, self.cell.name)
        failed = [
            Path(stage["log"]) for stage in result.get("stages", []) if stage["state"] == "failed" and stage["log"]
        ]
        text = "\n".join(tail_of(log, LOG_LIMIT) for log in (Path(f"{self.workdir}.log"), *failed))
        write_atomically(folder / "build.log", without_credentials(text))
        record.log = (folder / "build.log").relative_to(self.history.folder).as_posix()
        if (self.workdir / NAME).is_file() and ("lock" in result or record.state == "timeout"):
            copy_atomically(self.workdir / NAME, folder / NAME)
            record.lock = (folder / NAME).relative_to(self.history.folder).as_posix()

    def _publish(self, record: Record, build: Build, result: dict[str, Any]) -> None:
        wheel = Path(result["wheel"])
        companions = build.companion_wheels
        index = "-".join(
            map(slug, (build.spec.distro.name, ",".join(build.spec.arch) or "none", build.options.profile))
        )
        index += "" if build.spec.toolchain else "-cpu"
        for dependency in self._dependencies(wheel):
            add_wheel(self.history, index, dependency)
        record.wheels = [add_wheel(self.history, index, file) for file in (wheel, *companions)]
        record.state, record.wheel_bytes = "passed", wheel.stat().st_size
        counts = (result.get("cache") or {}).values()
        if total := sum(item["hits"] + item["misses"] for item in counts):
            record.hit_rate = round(sum(item["hits"] for item in counts) / total, 3)
        # Published, the older wheels would only fill the workdir.
        for old in wheel.parent.glob("*.whl*"):
            if not old.name.startswith(tuple(file.name for file in (wheel, *companions))):
                remove(old)

    def _dependencies(self, wheel: Path) -> list[Path]:
        """With --index-url, pip looks nowhere else; and a second index would offer another torch."""
        with zipfile.ZipFile(wheel) as archive:
            metadata = next(name for name in archive.namelist() if name.endswith(".dist-info/METADATA"))
            if b"\nRequires-Dist:" not in archive.read(metadata):
                return []
        folder = self.workdir / "scratch" / "dependencies"
        remove(folder)
        build = prepare({**self.options, "workdir": str(self.workdir)}).build
        command = build.pip(
            build.layout.venv, "download", "--quiet", "--only-binary=:all:", "--dest", folder, wheel
        ).shown[0]
        process.must(
            process.capture(*self._xpubuild("shell", "--command", command)),
            "pip could not fetch the wheel's dependencies",
        )
        return [file for file in folder.glob("*.whl") if file.name != wheel.name]

    def _blame(self, record: Record, build: Build, good: str) -> None:
        try:
            repository = build.git_mirrors().history(build.spec.source.location, good, record.commit)
            listing = ("log", f"--max-count={MOST_COMMITS}", "-z", "--format=%H %s", f"{good}..{record.commit}")
            log = try_git("-C", repository, *listing)
            record.commits = [(row[:40], row[41:]) for row in log.output.decode(errors="replace").split("\0") if row]
        except XpubuildError as error:
            record.error += f" The commits since it last passed could not be listed: {error.message}"
        record.bisect = self._bisect_command(record, build, good)

    def _bisect_command(self, record: Record, build: Build, good: str) -> str:
        words = ["xpubuild", "bisect", "--good", good[:12], "--bad", record.commit[:12]]
        tests_failed = record.stage == "verify"
        taken = {*CHOICE_ATTRIBUTES} - {"ref", "with_", *([] if tests_failed else ["test"])}
        words += as_flags({name: value for name, value in self.cell.options.items() if name in taken})
        if not tests_failed:
            words.append("--broken-build")
        elif not build.options.test:
            words += ["--test", f"python -c 'import {build.release.package}'"]
        return without_credentials(shlex.join(words))
