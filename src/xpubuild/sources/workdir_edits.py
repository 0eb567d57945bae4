"""An edit in the workdir's source is part of no wheel's id. So it is never built as it stands, and never lost."""

import shutil
from pathlib import Path

from xpubuild.engine.stage import Attempt
from xpubuild.files import remove, write_atomically
from xpubuild.host.git import WITHOUT_USER_SETTINGS, git, try_git
from xpubuild.host.tree import Listing, write_files
from xpubuild.sources.displacing import repositories_with_own_commits, save_files, save_repository, unused_place
from xpubuild.sources.listing import load_listing
from xpubuild.sources.strangers import is_build_unfinished, not_made_by_builds, users_new_code
from xpubuild.sources.workdir_tree import DELETED, source_tree, users_edits, write_tree
from xpubuild.spec.places import Layout
from xpubuild.wording import some_of


def changes_in_workdir(layout: Layout) -> dict[str, str]:
    """What the user edited, deleted or added there that a build would read, with its version now."""
    if is_build_unfinished(layout):
        return {}
    added = source_tree(layout).on_disk(users_new_code(layout))
    return users_edits(layout) | {name: entry.version for name, entry in added.items()}


def set_new_code_aside(layout: Layout, attempt: Attempt, listing: Listing) -> None:
    names = [name for name in users_new_code(layout) if name not in listing]
    if not names:
        return
    folder = save_files(layout, names, attempt.log_path.stem)
    for name in names:
        source_tree(layout).delete(name)
    attempt.note(f"Files added to {layout.source} were moved to {folder}: {some_of(names)}.")


def undo_changes(layout: Layout, attempt: Attempt) -> None:
    """Leaves what the build itself generated."""
    listing, edits = load_listing(layout, "patch"), users_edits(layout)
    set_new_code_aside(layout, attempt, listing)
    if edits:
        write_tree(layout, attempt, listing, keep=listing.keys() - edits.keys())


def save_as_patch(layout: Layout, changes: dict[str, str]) -> Path:
    """The patch applies after those that the build has already. Only for the workdir's holder."""
    listing, folder = load_listing(layout, "patch"), layout.scratch / "edits"
    remove(folder)
    git("init", "--quiet", "--bare", "--template=", folder / "git", env=WITHOUT_USER_SETTINGS)
    before = _stored_tree(folder, {name: listing[name] for name in changes if name in listing})
    existing = [name for name, version in changes.items() if version != DELETED]
    after = _stored_tree(folder, source_tree(layout).on_disk(existing))
    content = git("--git-dir", folder / "git", "diff", "--binary", before, after, env=WITHOUT_USER_SETTINGS).output
    remove(folder)
    # The same edits are refused again and again, and need only one file.
    for earlier in layout.displaced.glob("edits*.patch"):
        if earlier.read_bytes() == content:
            return earlier
    patch = unused_place(layout, "edits", ".patch")
    write_atomically(patch, content)
    return patch


def _stored_tree(folder: Path, files: Listing) -> str:
    work_tree = folder / "files"
    work_tree.mkdir()
    write_files(work_tree, files)
    where = ("-C", work_tree, "--git-dir", folder / "git", "--work-tree", work_tree)
    git(*where, "add", "--all", "--force", env=WITHOUT_USER_SETTINGS)
    shutil.rmtree(work_tree)
    return try_git("--git-dir", folder / "git", "write-tree", env=WITHOUT_USER_SETTINGS).text


def users_files(layout: Layout) -> set[str]:
    """All that may be the user's work in the workdir's source."""
    if layout.source.is_symlink() or not source_tree(layout).written_names():
        return set()
    edited = {name for name, version in users_edits(layout).items() if version != DELETED}
    return edited | not_made_by_builds(layout)


def has_users_work(layout: Layout) -> bool:
    return bool(users_files(layout) or repositories_with_own_commits(layout))


def save_users_work(layout: Layout) -> None:
    """Before the whole source is deleted."""
    names = users_files(layout)
    if names:
        save_files(layout, names, "clean")
    for name in names:
        source_tree(layout).delete(name)
    for path in repositories_with_own_commits(layout):
        save_repository(layout, path, "clean")
