"""Applies the series in a scratch directory first, so that the tree gets all of it or none."""

import os
import re
from pathlib import Path

from xpubuild.config.places import OPS_PIN
from xpubuild.engine.stage import Attempt, Step, action
from xpubuild.errors import XpubuildError
from xpubuild.files import remove, short_digest
from xpubuild.pipeline.stages.base import BuildStage, if_so
from xpubuild.source.listing import load_listing, save_listing, stored_entry
from xpubuild.source.roles import digests_of_parts
from xpubuild.system.archive import stays_inside
from xpubuild.system.process import Captured
from xpubuild.vcs import tree
from xpubuild.vcs.git import WITHOUT_USER_SETTINGS, git, try_git
from xpubuild.wording import some_of
from xpubuild.workdir.pins import Patch
from xpubuild.workdir.results import PatchResult


class Patches(BuildStage):
    name = "patch"
    result_type = PatchResult
    reads = ("source",)

    def inputs(self) -> dict[str, str]:
        series = self.build.resolved.patches
        return {
            "patches": ", ".join(f"{patch.name} ({short_digest(patch.content)[:6]})" for patch in series),
            "own_recipe": self.spec.own_recipe,
        }

    def why_dirty(self) -> str:
        edits = self.workspace.edits()
        return if_so(edits, f"{some_of(edits)} changed in {self.layout.source}")

    def steps(self) -> list[Step]:
        series = self.build.resolved.patches
        if not series:
            return [action("there are no patches to apply", self._run)]
        return [Step(tuple(f"# git apply {patch.name}" for patch in series), self._run, doing="applying the patches")]

    def _run(self, attempt: Attempt) -> None:
        files = load_listing(self.layout, "source")
        if self.build.resolved.patches:
            files = self._patched(attempt, files)
        self.workspace.write_patched(self.build, attempt, files)
        save_listing(self.layout, attempt, files)
        ignored, repositories = self.workspace.commits_that_cmake_ignores, self.build.results.source().repositories
        commits = {path: commit for path, _, commit in repositories if path not in ignored}
        attempt.hand_on(digests_of_parts(self.release, files, commits, self.workspace.files_to_rewrite(files)))

    def _patched(self, attempt: Attempt, files: tree.Listing) -> tree.Listing:
        series, directory = self.build.resolved.patches, self.layout.scratch / "patch"
        remove(directory)
        git("init", "--quiet", "--template=", directory, env=WITHOUT_USER_SETTINGS)
        touched: set[str] = set()
        for patch in series:
            touched |= _paths_in(patch, directory)
        tree.write_files(directory, {name: files[name] for name in touched if name in files})
        attempt.record(PatchResult([patch.name for patch in series if self._apply(attempt, patch, directory)]))

        patched = {name: entry for name, entry in files.items() if name not in touched}
        for name in tree.files_in(directory):
            patched[name] = stored_entry(self.layout, *tree.read_file(directory / name))
        moves_the_pin = OPS_PIN in files and OPS_PIN in patched and patched[OPS_PIN].blob != files[OPS_PIN].blob
        if self.spec.toolchain and moves_the_pin:
            raise XpubuildError(f"A patch changes {OPS_PIN}.", "Drop that part of it, and use --xpu-ops URL@REF.")
        remove(directory)
        return patched

    def _apply(self, attempt: Attempt, patch: Patch, directory: Path) -> bool:
        """False if it is rightly skipped."""
        if _is_in_the_source(patch, directory):
            attempt.note(f"{patch.name} is already in the source; skipping it.")
            return False
        result = _git_apply(patch, directory)
        if not result.code:
            return True
        # A source file with CRLF line ends, which the patch lost on its way here.
        if not _git_apply(patch, directory, "--ignore-whitespace").code:
            attempt.note(f"{patch.name} applied only with differences in white space ignored.")
            return True
        is_release = self.build.resolved.source.identity == self.release.commit or self.spec.source_package
        if patch.shipped and not is_release:
            attempt.note(f"{patch.name} was made for the release, and does not fit this source; skipping it.")
            return False
        attempt.write(result.errors)
        raise XpubuildError(
            f"{patch.name} does not apply: {_conflict(patch, result.errors)}. The tree was left as it was.",
            "Rebase the patch on this source, or drop it.",
        )


def _git_apply(patch: Patch, directory: Path, *options: str) -> Captured:
    file = directory / ".git" / "current.patch"
    file.write_bytes(patch.content)
    return try_git("-C", directory, "apply", "--whitespace=nowarn", *options, file, env=WITHOUT_USER_SETTINGS)


def _is_in_the_source(patch: Patch, directory: Path) -> bool:
    """git looks for a hunk's lines anywhere in the file, so a patch that is in can still fit a twin of its code."""
    backwards = _git_apply(patch, directory, "--check", "--verbose", "--reverse")
    if backwards.code:
        return False
    forwards = _git_apply(patch, directory, "--check", "--verbose")
    if forwards.code:
        return True
    is_moved = [re.search(r"Hunk #\d+ succeeded at \d+ \(offset", run.errors) for run in (forwards, backwards)]
    if all(is_moved):
        raise XpubuildError(
            f"{patch.name} fits one place in the source, and seems to be applied at another. Neither is at its lines.",
            "Make it again from this source, or with more context: git diff -U20.",
        )
    return bool(is_moved[0])


def _paths_in(patch: Patch, directory: Path) -> set[str]:
    # Reversed, a rename shows its old name.
    forwards = _git_apply(patch, directory, "--numstat", "-z").output
    backwards = _git_apply(patch, directory, "--numstat", "-z", "--reverse").output
    names = {row.split("\t", 2)[-1] for row in os.fsdecode(forwards + backwards).split("\0") if row}
    return {name for name in names if stays_inside(name)}


def _conflict(patch: Patch, errors: str) -> str:
    failed = re.search(r"patch failed: (.+):(\d+)", errors)
    if not failed:
        return errors.partition("\n")[0].removeprefix("error: ") or "git gave no reason"
    path, line = failed.groups()
    text = patch.content.decode(errors="replace")
    section = text[max(text.find(f"/{path}"), 0) :]
    first_lines = re.findall(r"(?m)^@@ -(\d+)\S* \S+ @@", section)
    number = 1
    if line in first_lines:
        number += first_lines.index(line)
    return f"hunk {number} of {path}, at line {line}, conflicts"
