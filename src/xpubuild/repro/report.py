"""One archive, and a Markdown summary, for a bug report."""

import io
import json
import os
import shlex
import tarfile
from dataclasses import dataclass
from pathlib import Path

import msgspec

from xpubuild.diagnose.doctor.gather import all_checks
from xpubuild.diagnose.explain.finding import Finding
from xpubuild.diagnose.explain.own_build import explain_stage
from xpubuild.environment.build import Build
from xpubuild.files import MEGABYTE, replacing, tail_of
from xpubuild.pipeline.lock.sharing import for_sharing
from xpubuild.pipeline.lock.unpushed import with_unpushed_commits
from xpubuild.pipeline.prepare import status_of
from xpubuild.redact import Anonymizer, without_hidden_login
from xpubuild.store import encode_stored
from xpubuild.templates import render
from xpubuild.wording import some_of
from xpubuild.workdir import lock as lock_format
from xpubuild.workdir.lock import Lock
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
    anonymizer = Anonymizer(os.environ, [*options.mirrors.values(), options.remote_cache])
    carried = with_unpushed_commits(lock_format.read_lock(build.layout.lock_file))
    shared = for_sharing(carried.lock, anonymizer, with_untracked=True)
    lock = msgspec.convert(anonymizer.document(msgspec.to_builtins(shared.lock, builtin_types=[bytes])), Lock)
    stage = status_of(build.layout.workdir).stage_to_show()
    findings = anonymizer.document(msgspec.to_builtins(_findings(stage, build.layout.lock_file)))
    checks = anonymizer.document(msgspec.to_builtins(all_checks(build, [])))

    ran_on = build.results.verify().ran_on
    facts = {"lock": lock, "stage": stage, "findings": findings, "checks": checks, "ran_on": ran_on}
    markdown = render("report.md", **facts, command=anonymizer.text(_rebuilding(build)))
    texts = {
        lock_format.NAME: encode_stored(lock).decode(),
        "doctor.json": json.dumps({"checks": checks}, indent=2),
        "diagnosis.json": json.dumps({"findings": findings}, indent=2),
        "report.md": markdown,
    }
    log = _log_of(stage)
    if stage and log:
        texts[f"{stage.name}.log"] = anonymizer.text(tail_of(log, LOG_LIMIT))
    if build.spec.distro.image:
        texts["Containerfile"] = render("Containerfile", distro=build.spec.distro, lock=lock)
    files = {name: text.encode() for name, text in texts.items()}
    files[lock_format.CHECKSUMS] = lock_format.checksums(files)

    warnings = [
        f"Nothing of {place} is pushed to `origin`, so nobody else can rebuild it. Push it, or add a `bundle --lock`."
        for place in carried.left_behind
    ]
    pins = [source.pin for source in (shared.lock.source, shared.lock.ops) if source]
    if untracked := [name for pin in pins for name, edit in pin.edits.items() if edit.is_untracked]:
        warnings.append(f"It holds these untracked files: {', '.join(untracked)}.")
    if shared.redacted:
        warnings.append("A patch or edit held a secret or a name. That was removed, so it may no longer apply.")
    if shared.left_out:
        warnings.append(f"These untracked files may hold credentials, and are left out: {some_of(shared.left_out)}.")
    return BugReport(files, markdown, warnings)


def _rebuilding(build: Build) -> str:
    words = ["xpubuild", "build", "--fresh", "--lock", "report.tar.gz"]
    fetched = build.results.cache()
    # A directory is of no use to the reader. An address that needs a password does no harm without it.
    if fetched.stores and fetched.server.startswith(("http:", "https:")):
        words += ["--from-nightly", without_hidden_login(fetched.server).replace("`", "%60")]
    return shlex.join(words)


def _log_of(stage: StageStatus | None) -> Path | None:
    if stage is None or stage.log is None or not os.path.isfile(stage.log):
        return None
    return Path(stage.log)


def _findings(stage: StageStatus | None, lock_file: Path) -> list[Finding]:
    log = _log_of(stage)
    if stage is None or log is None or stage.state != "failed":
        return []
    return explain_stage(log, lock_file)


def write_archive(report: BugReport, path: Path) -> None:
    with replacing(path) as partial, partial.open("wb") as file, tarfile.open("report.tar", "w:gz", file) as tar:
        for name, content in report.files.items():
            member = tarfile.TarInfo(f"xpubuild-report/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
