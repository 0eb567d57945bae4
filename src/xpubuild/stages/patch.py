"""Applies the series in a scratch folder first, so that the tree gets all of it or none."""

import os
import re
from pathlib import Path

from xpubuild.buildenv.runner import shown
from xpubuild.engine.stage import Attempt, Step, action
from xpubuild.errors import UsageError, XpubuildError
from xpubuild.files import remove, short_digest
from xpubuild.formats.pins import Patch
from xpubuild.host import tree
from xpubuild.host.archive import stays_inside
from xpubuild.host.git import WITHOUT_USER_SETTINGS, git, try_git
from xpubuild.host.process import Captured
from xpubuild.sources.listing import load_listing, save_listing, stored_entry
from xpubuild.sources.workdir_edits import changes_in_workdir, save_as_patch, set_new_code_aside
from xpubuild.sources.workdir_tree import DELETED, write_repositories, write_tree
from xpubuild.spec.places import OPS_PIN
from xpubuild.stages.base import BuildStage, if_so, present
from xpubuild.wording import some_of
from xpubuild.workdir.results import PatchResult
from xpubuild.workdir.saved import load_saved


class Patches(BuildStage):
    name = "patch"
    result_type = PatchResult
    needs = ("source",)

    def inputs(self) -> dict[str, str]:
        series = self.build.resolved.patches
        return {
            "patches": ", ".join(f"{patch.name} ({short_digest(patch.content)[:6]})" for patch in series),
            **present({"your recipe": self.spec.own_recipe}),
        }

    def spoiled(self) -> str:
        if self.options.develop:
            return ""
        changes = changes_in_workdir(self.layout)
        return if_so(changes, f"{some_of(changes)} changed in {self.layout.source}")

    def refuse_to_lose_work(self) -> None:
        changes = changes_in_workdir(self.layout)
        if all(version == DELETED for version in changes.values()):
            return
        patch = save_as_patch(self.layout, changes)
        choices = load_saved(self.layout.workdir).given_choices()
        flags = choices.changed(patch=(*choices.options.patch, str(patch))).without_secrets().as_flags()
        command = shown(self.layout, ["xpubuild", "build", "--workdir", self.layout.workdir, *flags])
        raise UsageError(
            f"{some_of(changes)} changed in {self.layout.source}, and a wheel's id would not show that. "
            f"Nothing was built. The changes are now also in {patch}.",
            f"To build them, run `{command}`. To build without them, add --redo patch.",
        )

    def steps(self) -> list[Step]:
        series = self.build.resolved.patches
        if not series:
            return [action("there are no patches to apply", self._run)]
        return [Step(tuple(f"# git apply {patch.name}" for patch in series), self._run, doing="applying the patches")]

    def _run(self, attempt: Attempt) -> None:
        files = load_listing(self.layout, "source")
        if self.build.resolved.patches:
            files = self._patched(attempt, files)
        if not self.options.develop:
            set_new_code_aside(self.layout, attempt, files)
            write_tree(self.layout, attempt, files)
            write_repositories(self.layout, attempt, self.build.fetcher.git(), self.build.results.source().repositories)
        save_listing(self.layout, attempt, files)

    def _patched(self, attempt: Attempt, files: tree.Listing) -> tree.Listing:
        series, folder = self.build.resolved.patches, self.layout.scratch / "patch"
        remove(folder)
        git("init", "--quiet", "--template=", folder, env=WITHOUT_USER_SETTINGS)
        touched: set[str] = set()
        for patch in series:
            touched |= _paths_in(patch, folder)
        tree.write_files(folder, {name: files[name] for name in touched if name in files})
        attempt.record(PatchResult([patch.name for patch in series if self._apply(attempt, patch, folder)]))

        patched = {name: entry for name, entry in files.items() if name not in touched}
        for name in tree.files_in(folder):
            patched[name] = stored_entry(self.layout, *tree.read_file(folder / name))
        moves_the_pin = OPS_PIN in files and OPS_PIN in patched and patched[OPS_PIN].blob != files[OPS_PIN].blob
        if self.spec.toolchain and moves_the_pin:
            raise XpubuildError(f"A patch changes {OPS_PIN}.", "Drop that part of it, and use --xpu-ops URL@REF.")
        remove(folder)
        return patched

    def _apply(self, attempt: Attempt, patch: Patch, folder: Path) -> bool:
        """False if it is rightly skipped."""
        result = _git_apply(patch, folder)
        if not result.code:
            return True
        if not _git_apply(patch, folder, "--check", "--reverse").code:
            attempt.note(f"{patch.name} is already in the source; skipping it.")
            return False
        # A source file with CRLF line ends, which the patch lost on its way here.
        if not _git_apply(patch, folder, "--ignore-whitespace").code:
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


def _git_apply(patch: Patch, folder: Path, *options: str) -> Captured:
    file = folder / ".git" / "current.patch"
    file.write_bytes(patch.content)
    return try_git("-C", folder, "apply", "--whitespace=nowarn", *options, file, env=WITHOUT_USER_SETTINGS)


def _paths_in(patch: Patch, folder: Path) -> set[str]:
    # Reversed, a rename shows its old name.
    forwards = _git_apply(patch, folder, "--numstat", "-z").output
    backwards = _git_apply(patch, folder, "--numstat", "-z", "--reverse").output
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
