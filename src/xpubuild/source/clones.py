"""Fetches what a release would clone by itself while it configures, and the commit that --onednn names."""

import re
from collections.abc import Iterator

from msgspec import structs

from xpubuild.config.schema import Clone
from xpubuild.engine.stage import Attempt
from xpubuild.environment.build import Build
from xpubuild.environment.runner import Runner
from xpubuild.source.kinds.base import Listed, source_kind
from xpubuild.source.listing import stored_entry
from xpubuild.vcs.builtin import builtin_repository
from xpubuild.vcs.mirrors import Mirrors
from xpubuild.vcs.tree import PLAIN, Listing, content_of, list_commit, moved_to

CLONE_IN_CMAKE = re.compile(r"GIT_REPOSITORY\s+(https://[\w./-]+)\s+GIT_TAG\s+(\w[\w./-]*)\s")
_PLACEHOLDER = b"This directory is here so that the build does not clone it.\n"


def fetch_clones(build: Build, mirrors: Mirrors, source: Listing) -> tuple[dict[str, str], Listing]:
    """Mirrors them. Gives each commit, by address, and the files of those that have a directory in the source."""
    commits: dict[str, str] = {}
    files: Listing = {}
    for clone in _wanted(build, source):
        for url, tag in _addresses(clone, source):
            commits[url] = _server_of(build, mirrors, clone, url).offer_tag(url, tag)
            # A clone that the build made there would stay when the pin moves.
            if clone.directory:
                files |= moved_to(clone.directory, list_commit(mirrors.path(url), commits[url]))
    for directory in build.release.unwanted_clones:
        if not _has_directory(source, directory):
            files[f"{directory}/README"] = stored_entry(build.layout, PLAIN, _PLACEHOLDER)
    return commits, files


def _server_of(build: Build, mirrors: Mirrors, clone: Clone, url: str) -> Mirrors:
    if not clone.builtin:
        return mirrors
    stand_in = builtin_repository(build.layout.cache, clone.builtin)
    return structs.replace(mirrors, prefixes={url: str(stand_in)})


def _wanted(build: Build, files: Listing) -> Iterator[Clone]:
    clones = list(build.release.clones.values())
    if build.spec.toolchain:
        clones.append(Clone(file=build.release.nested_recipe))
    features = ["", *(feature.name for feature in build.spec.built_features)]
    for clone in clones:
        is_there = clone.directory and _has_directory(files, clone.directory)
        if clone.file in files and clone.feature in features and not is_there:
            yield clone


def _addresses(clone: Clone, files: Listing) -> list[tuple[str, str]]:
    text = content_of(files[clone.file]).decode(errors="replace")
    if clone.url:
        return [(clone.url, text.strip())]
    return CLONE_IN_CMAKE.findall(text)


def _has_directory(files: Listing, directory: str) -> bool:
    return any(name.startswith(f"{directory}/") for name in files)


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
    source.replace(build.release.nested_source, onednn)
