"""Explains the log of one of our own stages, whose lock file tells what a stranger's log leaves to guesses."""

import re
from pathlib import Path

from xpubuild.diagnose.explain.finding import SOURCE_ERROR, UNKNOWN, Finding
from xpubuild.diagnose.explain.root_cause import explain_file
from xpubuild.wording import some_of
from xpubuild.workdir.lock import Lock, read_lock

_FILE_OF_ERROR = re.compile(r"(.+?)(?::\d+(?::\d+)?|\(\d+(?:,\d+)?\) ?): (?:fatal )?error\b")
_PATCHED_FILE = re.compile(rb"(?m)^\+\+\+ b/([^\t\r\n]+)")
_OPS = "torch-xpu-ops"
_COMMIT_DIGITS = 12


def explain_stage(log: Path, lock_file: Path) -> list[Finding]:
    findings = explain_file(log)
    if not lock_file.is_file() or not any(map(_file_of, findings)):
        return findings
    lock = read_lock(lock_file)
    first_of_kind: dict[str, Finding] = {}
    for finding in findings:
        finding = _with_the_facts(finding, lock)
        first_of_kind.setdefault(finding.kind, finding)
    return list(first_of_kind.values())


def _file_of(finding: Finding) -> str:
    """That of a compiler's error, unless the error proves a cause elsewhere."""
    found = _FILE_OF_ERROR.match(finding.text)
    return "/" + found[1].replace("\\", "/") if found and not finding.sure else ""


def _with_the_facts(finding: Finding, lock: Lock) -> Finding:
    file = _file_of(finding)
    if not file:
        return finding
    source = lock.ops if f"/{_OPS}/" in file and lock.ops else lock.source
    patches = [patch.name for patch in lock.patches if _is_among(file, _files_of(patch.content))]
    if _is_among(file, list(source.pin.edits)):
        cause, fix = "The error is in a file that you have edited.", "Fix it where the compiler says."
    elif patches:
        cause, fix = f"The error is in a file that {some_of(patches)} changes.", "Correct that patch, or leave it out."
    elif finding.kind in (UNKNOWN, SOURCE_ERROR):
        cause, fix = _about_the_rest(lock)
    else:
        return finding
    return Finding(SOURCE_ERROR, finding.line, finding.text, cause, fix, finding.context)


def _about_the_rest(lock: Lock) -> tuple[str, str]:
    """For an error in a file that the user has left alone."""
    pinned = next((each.commit for each in lock.repositories if each.path.endswith(_OPS)), "")
    commits = {
        "PyTorch": lock.source.pin.commits.get("", ""),
        _OPS: lock.ops.pin.commits.get("", "") if lock.ops else pinned,
    }
    built = " with ".join(f"{name} {commit[:_COMMIT_DIGITS]}" for name, commit in commits.items() if commit)
    cause = f"This is {built or lock.source.location}"
    edits = [name for each in (lock.source, lock.ops, lock.onednn) if each for name in each.pin.edits]
    changes = [
        *(f"your edit of {name}" for name in edits),
        *(patch.name for patch in lock.patches if not patch.shipped),
    ]
    if changes:
        return f"{cause}, and {some_of(changes)}.", "See whether it compiles without those changes."
    return f"{cause}, without edits.", "`xpubuild bisect --broken-build` finds the commit that broke it."


def _files_of(patch: bytes) -> list[str]:
    return [name.decode(errors="replace") for name in _PATCHED_FILE.findall(patch)]


def _is_among(file: str, names: list[str]) -> bool:
    return any(file.endswith(f"/{name}") for name in names)
