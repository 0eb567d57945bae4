"""Applies the series in a scratch folder first, so that the tree gets all of it or none."""

import os
import re
from pathlib import Path

from xpubuild.buildenv.build import BuildStage
from xpubuild.engine.stage import Attempt, Step, action
from xpubuild.errors import XpubuildError
from xpubuild.files import remove, short_digest
from xpubuild.formats.pins import Patch
from xpubuild.host import tree
from xpubuild.host.archive import stays_inside
from xpubuild.host.git import WITHOUT_USER_SETTINGS, git, try_git
from xpubuild.sources.listing import load_listing, save_listing, stored_entry, write_tree
from xpubuild.spec.places import OPS_PIN


class Patches(BuildStage):
    name = "patch"
    needs = ("source",)

    def inputs(self) -> dict[str, str]:
        series = self.build.resolved.patches
        return {"patches": ", ".join(f"{patch.name} ({short_digest(patch.content)[:6]})" for patch in series)}

    def steps(self) -> list[Step]:
        series = self.build.resolved.patches
        if not series:
            return [action("there are no patches to apply", self._run)]
        return [Step(tuple(f"# git apply {patch.name}" for patch in series), self._run)]

    def _run(self, attempt: Attempt) -> None:
        layout, series = self.layout, self.build.resolved.patches
        listing = load_listing(layout, "source")
        if series:
            scratch = layout.scratch / "patch"
            remove(scratch)
            folder = scratch / "tree"
            git("init", "--quiet", "--template=", folder, env=WITHOUT_USER_SETTINGS)
            files = [scratch / f"{number}.patch" for number in range(len(series))]
            for file, patch in zip(files, series, strict=True):
                file.write_bytes(patch.content)
            touched = {name: listing[name] for file in files for name in _paths(file, folder) if name in listing}
            for name, content in tree.contents(touched):
                tree.write_file(folder / name, touched[name].mode, content)
            attempt.result["applied"] = [
                patch.name
                for file, patch in zip(files, series, strict=True)
                if self._apply(attempt, patch, file, folder)
            ]
            pin = listing.get(OPS_PIN)
            for name in touched:
                del listing[name]
            listing |= {name: stored_entry(layout, *tree.read_file(folder / name)) for name in tree.files_in(folder)}
            if self.spec.toolchain and pin and listing.get(OPS_PIN, pin).blob != pin.blob:
                raise XpubuildError(f"A patch changes {OPS_PIN}.", "Drop that part of it, and use --xpu-ops URL@REF.")
            remove(scratch)
        if not self.options.develop:
            write_tree(layout, attempt, listing)
        save_listing(layout, attempt, listing)

    def _apply(self, attempt: Attempt, patch: Patch, file: Path, folder: Path) -> bool:
        apply = ("-C", folder, "apply", "--whitespace=nowarn")
        result = try_git(*apply, file, env=WITHOUT_USER_SETTINGS)
        if not result.code:
            return True
        if not try_git(*apply, "--check", "--reverse", file, env=WITHOUT_USER_SETTINGS).code:
            attempt.note(f"{patch.name} is already in the source; skipping it.")
            return False
        # A source file with CRLF line ends, which the patch lost on its way here.
        if not try_git(*apply, "--ignore-whitespace", file, env=WITHOUT_USER_SETTINGS).code:
            attempt.note(f"{patch.name} applied only with differences in white space ignored.")
            return True
        is_release = self.build.resolved.source.identity == self.release.commit or self.spec.source.kind == "distro"
        if patch.shipped and not is_release:
            attempt.note(f"{patch.name} was made for the release, and does not fit this source; skipping it.")
            return False
        attempt.write(result.errors)
        raise XpubuildError(
            f"{patch.name} does not apply: {_conflict(patch, result.errors)}. The tree was left as it was.",
            "Rebase the patch on this source, or drop it.",
        )


def _paths(file: Path, folder: Path) -> set[str]:
    """Reversed, a rename shows its old name."""
    listings = (
        try_git("-C", folder, "apply", *flags, "--numstat", "-z", file).output for flags in ((), ("--reverse",))
    )
    names = {row.split("\t", 2)[-1] for listing in listings for row in os.fsdecode(listing).split("\0") if row}
    return set(filter(stays_inside, names))


def _conflict(patch: Patch, errors: str) -> str:
    failed = re.search(r"patch failed: (.+):(\d+)", errors)
    if not failed:
        return errors.splitlines()[0].removeprefix("error: ") if errors else "git gave no reason"
    text = patch.content.decode(errors="replace")
    section = text[max(text.find(f"/{failed[1]}"), 0) :]
    hunks = re.findall(r"(?m)^@@ -(\d+)\S* \S+ @@", section)
    number = hunks.index(failed[2]) + 1 if failed[2] in hunks else 1
    return f"hunk {number} of {failed[1]}, at line {failed[2]}, conflicts"
