"""The workdir's copy of the source: what was written there, and who has changed what since."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from xpubuild.config.layout import Layout
from xpubuild.engine.stage import Attempt
from xpubuild.source.backups import save_files
from xpubuild.source.listing import REWRITTEN_BY_PACKING
from xpubuild.source.untracked import Rewrite, Untracked, read_generated, write_generated
from xpubuild.vcs.tree import Listing, Tree, files_in
from xpubuild.wording import some_of

DELETED = ""


class SourceCopy:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.index = Tree(layout.source, layout.state / "tree.json")
        self.untracked = Untracked(layout, self.index)

    def write(
        self, attempt: Attempt, listing: Listing, keep: Collection[str] = (), drop: Collection[str] = ()
    ) -> Path | None:
        """Brings the copy to `listing`, but for the files in `keep`, and removes the untracked files in `drop`.

        What the user would lose is saved first, in the backup that this gives. Files that the build rewrote stay as
        they are, until `restore_rewritten`.
        """
        # From here on the copy has a record of its own, whatever becomes of the checkpoints.
        write_generated(self._layout, read_generated(self._layout))
        edits, written = self.edited_files(), self.index.written_names()
        rewritten = (self.rewritten_names() & listing.keys() & written) - edits.keys()
        dropped = self.files_as_they_are([name for name in drop if name not in listing and name not in written])
        lost = list(dropped)
        for name, version in (edits | self._untracked_in_the_way(listing)).items():
            is_wanted = name in listing and listing[name].version == version
            if version != DELETED and name not in keep and not is_wanted:
                lost.append(name)
        backup = None
        if lost:
            backup = save_files(self._layout, lost, attempt.log_path.stem)
            attempt.note(f"There is a backup of {some_of(lost)} in {backup}.")
        for name in dropped:
            self.index.delete(name)
        self.index.sync(listing, rewritten.union(keep))
        return backup

    def _untracked_in_the_way(self, listing: Listing) -> dict[str, str]:
        """Those that stand where the source now has a file, with their versions."""
        written, found = self.index.written_names(), set()
        for name in listing.keys() - written:
            path = self.index.directory / name
            if path.is_symlink() or path.is_file():
                found.add(name)
            elif path.is_dir():
                found.update(f"{name}/{inner}" for inner in files_in(path))
        return {name: entry.version for name, entry in self.index.on_disk(found - written).items()}

    def files_as_they_are(self, names: Collection[str]) -> Listing:
        """Of those that exist."""
        return self.index.on_disk(name for name in names if os.path.lexists(self.index.directory / name))

    def edited_files(self) -> dict[str, str]:
        """The source's files that someone other than the build has changed, with their versions now."""
        rewritten = read_generated(self._layout).rewritten
        edits = {}
        for name, version in self.index.changed_files().items():
            is_generated = name in rewritten and rewritten[name].version == version
            if not is_generated and name != REWRITTEN_BY_PACKING:
                edits[name] = version
        return edits

    def new_code(self) -> list[str]:
        return self.untracked.new_code()

    def changes(self) -> dict[str, str]:
        """What was edited, deleted or added that a build would read, with its version now."""
        added = self.index.on_disk(self.new_code())
        return self.edited_files() | {name: entry.version for name, entry in added.items()}

    def rewritten_names(self) -> set[str]:
        """The source's files that the build has ever rewritten."""
        return read_generated(self._layout).rewritten.keys() - {REWRITTEN_BY_PACKING}

    def rewritten_and_changed(self, listing: Listing) -> set[str]:
        """Those of them that the source has changed since. Merely to learn that a file is rewritten is no change."""
        rewritten = read_generated(self._layout).rewritten
        names = self.rewritten_names() & listing.keys()
        return {name for name in names if listing[name].version != rewritten[name].original}

    def generated_names(self) -> set[str]:
        return self.rewritten_names() | read_generated(self._layout).created

    def restore_rewritten(self, listing: Listing) -> None:
        """So that configure generates from the source's own files, and not from its earlier work."""
        rewritten = self.rewritten_names() - self.edited_files().keys()
        if rewritten:
            self.index.sync(listing, listing.keys() - rewritten)

    def record_as_generated(self, versions: Mapping[str, str]) -> None:
        """These changes are the build's work."""
        generated, written = read_generated(self._layout), self.index.written_versions()
        for name, version in versions.items():
            if name in written:
                earlier = generated.rewritten.get(name)
                original = earlier.original if earlier else written[name]
                generated.rewritten[name] = Rewrite(version, self._keep_time(name, version, earlier), original)
            else:
                generated.created.add(name)
        write_generated(self._layout, generated)

    def _keep_time(self, name: str, version: str, earlier: Rewrite | None) -> int:
        """The same content gets its earlier time back, so that ninja compiles nothing for it."""
        path = self._layout.source / name
        if not path.exists():
            return 0
        if earlier and earlier.version == version:
            os.utime(path, ns=(earlier.changed_ns, earlier.changed_ns))
        return path.stat().st_mtime_ns
