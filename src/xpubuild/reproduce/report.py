"""One archive, and a Markdown summary, for a bug report."""

import io
import json
import os
import tarfile
from dataclasses import dataclass
from pathlib import Path

import msgspec

from xpubuild.buildenv.build import Build
from xpubuild.doctor.gather import all_checks
from xpubuild.explain.finding import Finding
from xpubuild.explain.findings import explain_file
from xpubuild.files import MEGABYTE, replacing, tail_of
from xpubuild.formats import lock as lock_format
from xpubuild.formats.lock import Lock
from xpubuild.pipeline.reopen import status_of
from xpubuild.render.templates import render
from xpubuild.reproduce.scrub import Scrubber
from xpubuild.stored import encode_stored
from xpubuild.workdir.status import StageStatus

# Issue trackers refuse large attachments, and a build stops soon after its error.
LOG_LIMIT = 20 * MEGABYTE


@dataclass(frozen=True)
class BugReport:
    files: dict[str, bytes]
    markdown: str
    warnings: list[str]


def make_report(build: Build) -> BugReport:
    options = build.options
    scrubber = Scrubber({**os.environ, **options.variables}, [*options.mirrors.values(), options.remote_cache])
    original = lock_format.read_lock(build.layout.lock_file)
    lock = msgspec.convert(scrubber.value(msgspec.to_builtins(original, builtin_types=[bytes])), Lock)
    stage = status_of(build.layout.workdir).stage_to_show()
    findings = scrubber.value(msgspec.to_builtins(_findings(stage)))
    checks = scrubber.value(msgspec.to_builtins(all_checks(build, [])))

    ran_on = build.results.verify().ran_on
    markdown = render("report.md", lock=lock, stage=stage, findings=findings, checks=checks, ran_on=ran_on)
    texts = {
        lock_format.NAME: encode_stored(lock).decode(),
        "doctor.json": json.dumps({"checks": checks}, indent=2),
        "diagnosis.json": json.dumps({"findings": findings}, indent=2),
        "report.md": markdown,
    }
    log = _log_of(stage)
    if stage and log:
        texts[f"{stage.name}.log"] = scrubber.text(tail_of(log, LOG_LIMIT))
    if build.spec.distro.image:
        texts["Containerfile"] = render("Containerfile", distro=build.spec.distro, lock=lock)
    files = {name: text.encode() for name, text in texts.items()}
    files[lock_format.CHECKSUMS] = lock_format.checksums(files)

    warnings = []
    if _code_in(original) != _code_in(lock):
        warnings.append("A patch or edit held a secret or a name. That was removed, so it may no longer apply.")
    return BugReport(files, markdown, warnings)


def _log_of(stage: StageStatus | None) -> Path | None:
    if stage is None or stage.log is None or not os.path.isfile(stage.log):
        return None
    return Path(stage.log)


def _findings(stage: StageStatus | None) -> list[Finding]:
    log = _log_of(stage)
    if stage is None or log is None or stage.state != "failed":
        return []
    return explain_file(log)


def _code_in(lock: Lock) -> list[bytes]:
    edits = list(lock.source.pin.edits.values())
    if lock.ops:
        edits += lock.ops.pin.edits.values()
    return [patch.content for patch in lock.patches] + [edit.content for edit in edits]


def write_archive(report: BugReport, path: Path) -> None:
    with replacing(path) as partial, partial.open("wb") as file, tarfile.open("report.tar", "w:gz", file) as tar:
        for name, content in report.files.items():
            member = tarfile.TarInfo(f"xpubuild-report/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
