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
from xpubuild.explain.findings import explain_file
from xpubuild.files import MEGABYTE, replacing, tail_of
from xpubuild.formats import lock as lock_format
from xpubuild.render.templates import render
from xpubuild.reproduce.scrub import Scrubber
from xpubuild.stored import encode_stored
from xpubuild.workdir.status import read_status, telling_stage

# Issue trackers refuse large attachments, and a build stops soon after its error.
LOG_LIMIT = 20 * MEGABYTE


@dataclass(frozen=True)
class Report:
    files: dict[str, bytes]
    markdown: str
    warnings: list[str]


def make_report(build: Build) -> Report:
    options, original = build.options, lock_format.read_lock(build.layout.lock_file)
    scrubber = Scrubber({**os.environ, **options.variables}, [*options.mirrors.values(), options.remote_cache])
    lock = msgspec.convert(scrubber.value(msgspec.to_builtins(original, builtin_types=[bytes])), lock_format.Lock)
    stage = telling_stage(read_status(build.layout.workdir))
    log = Path(stage.log) if stage and stage.log and os.path.isfile(stage.log) else None
    failed = stage is not None and stage.state == "failed"
    findings = scrubber.value(msgspec.to_builtins(explain_file(log) if log and failed else []))
    checks = scrubber.value(msgspec.to_builtins(all_checks(build, [])))
    markdown = render("report.md", lock=lock, stage=stage, findings=findings, checks=checks)
    texts = {
        "doctor.json": json.dumps({"checks": checks}, indent=2),
        "diagnosis.json": json.dumps({"findings": findings}, indent=2),
        "report.md": markdown,
    }
    if log and stage:
        texts[f"{stage.name}.log"] = scrubber.text(tail_of(log, LOG_LIMIT))
    if build.spec.distro.image:
        texts["Containerfile"] = render("Containerfile", distro=build.spec.distro, lock=lock)
    code_changed = any(before != after for before, after in zip(_code(original), _code(lock), strict=True))
    warnings = (
        ["A patch or edit held a secret or a name. That was removed, so it may no longer apply."]
        if code_changed
        else []
    )
    files = {lock_format.NAME: encode_stored(lock)} | {name: text.encode() for name, text in texts.items()}
    return Report({**files, lock_format.CHECKSUMS: lock_format.checksums(files)}, markdown, warnings)


def _code(lock: lock_format.Lock) -> list[bytes]:
    edits = [edit for source in (lock.source, lock.ops) if source for edit in source.pin.edits.values()]
    return [*(patch.content for patch in lock.patches), *(edit.content for edit in edits)]


def write_archive(report: Report, path: Path) -> None:
    with replacing(path) as partial, partial.open("wb") as file, tarfile.open("report.tar", "w:gz", file) as tar:
        for name, content in report.files.items():
            member = tarfile.TarInfo(f"xpubuild-report/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
