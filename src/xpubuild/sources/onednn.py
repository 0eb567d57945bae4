"""Puts the commit that --onednn names in the place of the source's own oneDNN for the GPU."""

from xpubuild.buildenv.runner import Runner
from xpubuild.engine.stage import Attempt
from xpubuild.host.tree import content_of, moved_to
from xpubuild.sources.clones import CLONE_IN_CMAKE
from xpubuild.sources.kinds.base import Listed, source_kind
from xpubuild.sources.listing import stored_entry


def replace_onednn(runner: Runner, attempt: Attempt, source: Listed) -> None:
    build = runner.build
    if build.spec.onednn is None or build.resolved.onednn is None:
        return
    onednn = source_kind(build.spec.onednn).list_files(runner, attempt, build.resolved.onednn)
    chosen, recipe = onednn.repositories[0], source.files.get(build.release.nested_recipe)
    text = content_of(recipe).decode(errors="surrogateescape") if recipe else ""
    clone = CLONE_IN_CMAKE.search(text)
    if recipe and clone:
        # The build clones from our mirror of its usual address, so the commit goes into that one.
        mirrors = build.fetcher.git(attempt.note)
        mirrors.fetch(clone[1], chosen.commit, also_at=str(mirrors.path(chosen.url)))
        text = text[: clone.start(2)] + chosen.commit + text[clone.end(2) :]
        content = text.encode(errors="surrogateescape")
        source.files[build.release.nested_recipe] = stored_entry(build.layout, recipe.mode, content)
        return
    # Earlier releases build one submodule twice: for the CPU, and for the GPU.
    folder = build.release.nested_source
    source.files = {name: entry for name, entry in source.files.items() if not name.startswith(f"{folder}/")}
    source.files |= moved_to(folder, onednn.files)
    others = [repository for repository in source.repositories if repository.path != folder]
    source.repositories = [*others, chosen._replace(path=folder)]
