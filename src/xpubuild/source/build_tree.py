"""Decides what of a build tree can be kept, where ninja and upstream's own tracking would keep too much.

ninja goes by file times. The tree's stamp records what it was given, so that content decides instead.
"""

import os
import re
import time
from pathlib import Path

import msgspec

from xpubuild.config.layout import Layout
from xpubuild.environment.build import Build
from xpubuild.errors import XpubuildError
from xpubuild.files import Signature, remove, short_digest, signature_of
from xpubuild.source.kernels import remove_kernels, remove_kernels_that_read
from xpubuild.source.listing import REWRITTEN_BY_PACKING, load_listing
from xpubuild.source.ops_codegen import forget_generated_code
from xpubuild.source.roles import digest_of
from xpubuild.store import read_stored, write_stored
from xpubuild.vcs.tree import LINK, SUBMODULE

_STAMP = "xpubuild-tree.json"
_LABELS = {
    "sycl": "the SYCL compiler",
    "host": "the host compiler",
    "python": "Python",
    "location": "the source's location",
    "ops_location": "the ops' location",
    "project": "the project",
}


class _Summary(msgspec.Struct, kw_only=True):
    """The part of the stamp that every build reads."""

    # The size of ninja's log after the last command of ours in which the source held still.
    clean_log_size: int | None = None


class Stamp(_Summary, kw_only=True):
    basis: dict[str, str] = {}  # what the tree cannot outlive
    nested: str = ""  # a digest of the nested project's source
    launcher: str = ""  # and of the launcher's settings
    debug_files: set[str] = set()
    files: dict[str, tuple[str, Signature | None]] = {}  # each with its content's version


def was_built_by_hand(layout: Layout) -> bool:
    summary = read_stored(layout.build / _STAMP, _Summary) or _Summary()
    return summary.clean_log_size not in (None, _log_size(layout))


def is_foreign(layout: Layout) -> bool:
    return layout.build.exists() and not (layout.build / _STAMP).exists()


def install_manifest(layout: Layout) -> list[str]:
    """What CMake says that it installed."""
    manifest = layout.build / "install_manifest.txt"
    return manifest.read_text(errors="replace").splitlines() if manifest.is_file() else []


def installed_files(layout: Layout) -> set[str]:
    """Those that went into the source."""
    paths = map(Path, install_manifest(layout))
    return {path.relative_to(layout.source).as_posix() for path in paths if path.is_relative_to(layout.source)}


def step_times(directory: Path) -> dict[str, tuple[int, int]]:
    """When each output's step started and ended, in milliseconds."""
    log = directory / ".ninja_log"
    if not log.is_file():
        return {}
    rows = re.findall(r"(?m)^(\d+)\t(\d+)\t\S+\t(.+)\t\w+\r?$", log.read_text(errors="replace"))
    return {output: (int(start), int(end)) for start, end, output in rows}


def searched_archives(layout: Layout) -> set[str]:
    """Where the linker may find a static library for each `-lNAME`. ninja knows only those that have a path."""
    rules = (layout.build / "build.ninja").read_text(errors="replace")
    lines = set(re.findall(r"\n  LINK_(?:FLAGS|LIBRARIES|PATH) = (.*)", rules))
    options = re.findall(r'(?<!\S)"?-([lL])"?((?<=")[^"]+|\S+)', "\n".join(lines))
    directories = {value for option, value in options if option == "L"}
    for facts in layout.build.glob("CMakeFiles/*/CMakeCXXCompiler.cmake"):
        for found in re.findall(r'IMPLICIT_LINK_DIRECTORIES "(.+)"', facts.read_text(errors="replace")):
            directories.update(found.split(";"))
    files = {name[1:] if name.startswith(":") else f"lib{name}.a" for option, name in options if option == "l"}
    return {os.path.normpath(layout.build / directory / file) for directory in directories for file in files}


def remove_linked(layout: Layout) -> None:
    for name in step_times(layout.build):
        if name.startswith(("lib/", "bin/")) and not name.endswith(".a"):
            remove(layout.build / name)


def rebuild_nested(build: Build) -> None:
    """Has the next build run the nested project's ninja again."""
    for stamp in list(build.layout.build.glob(f"{build.release.nested_build}/src/*-stamp/*-build")):
        remove(stamp)


class BuildTree:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._prefix = f"{layout.source}/"
        self.stamp = read_stored(layout.build / _STAMP, Stamp) or Stamp()

    def save(self) -> None:
        write_stored(self._layout.build / _STAMP, self.stamp)

    # Before CMake runs.

    def why_unusable(self, build: Build) -> str:
        if not self._layout.build.exists():
            return ""
        if not self.stamp.basis:
            return "this xpubuild has no record of it"
        basis = _basis(build)
        changed = [label for name, label in _LABELS.items() if basis.get(name) != self.stamp.basis.get(name)]
        return f"{' and '.join(changed)} changed" if changed else ""

    def prepare_for_configure(self, build: Build) -> None:
        nested = _nested_digest(build)
        if nested != self.stamp.nested and build.release.nested_build:
            # Upstream does not rebuild the nested project when its source changes.
            remove(self._layout.build / build.release.nested_build)
        self.remove_installed()
        remove(self._layout.build / "CMakeCache.txt")
        self.stamp.basis, self.stamp.nested = _basis(build), nested
        self.save()

    def remove_installed(self) -> None:
        """CMake never uninstalls, so a file that the source no longer has would stay in the wheel."""
        source = self._layout.source
        try:
            source_files = load_listing(self._layout, "source")
        except XpubuildError:
            return
        for name in installed_files(self._layout) - source_files.keys():
            path = source / name
            is_behind_a_link = not path.parent.resolve().is_relative_to(source.resolve())
            if not (is_behind_a_link or path.is_dir()):
                remove(path)

    # Around each command that may run CMake or ninja.

    @property
    def is_clean(self) -> bool:
        """Whether it holds nothing but what the stamp says."""
        return self.stamp.clean_log_size == _log_size(self._layout)

    def times_show_what_to_install(self) -> bool:
        """Whether each file that is to be installed anew will be over a second newer than its copy, as CMake needs."""
        if not self.is_clean or time.time_ns() - _last_run_ns(self._layout) < 2 * 10**9:
            return False
        installed = set(map(os.path.basename, install_manifest(self._layout)))
        return installed.isdisjoint(map(os.path.basename, self._changed(self._versions())))

    def mark_clean(self) -> None:
        # The command may have added to it.
        self.stamp = BuildTree(self._layout).stamp
        self.stamp.clean_log_size = _log_size(self._layout)
        self.save()

    def begin_command(self, build: Build) -> None:
        """Makes sure that ninja takes nothing for compiled that is not."""
        versions = self._versions()
        changed, dirty = self._changed(versions), self._dirty(versions)
        self._forget_untracked_results(build, changed, dirty)
        last_run = _last_run_ns(self._layout)
        for name in versions.keys() & {*changed, *dirty}:
            self._make_newer(name, versions[name], last_run)
        self.stamp.files = {name: (version, self._signature(name)) for name, version in versions.items()}
        self.stamp.clean_log_size = None
        self.save()

    def written_since(self) -> list[str]:
        """The files that were written since `begin_command`, even if they were put back as they were."""
        return [name for name, (_, signature) in self.stamp.files.items() if self._signature(name) != signature]

    def _versions(self) -> dict[str, str]:
        listing = load_listing(self._layout, "patch")
        versions = {name: entry.version for name, entry in listing.items() if entry.mode != SUBMODULE}
        versions.pop(REWRITTEN_BY_PACKING, None)
        return versions

    def _changed(self, versions: dict[str, str]) -> list[str]:
        """The files that were edited, added or removed since the last command."""
        known = {name: version for name, (version, _) in self.stamp.files.items()}
        if not known:
            return []
        return [name for name in versions | known if versions.get(name) != known.get(name)]

    def _dirty(self, versions: dict[str, str]) -> list[str]:
        """The files that seem as they were last time, but may have been compiled with other content meanwhile."""
        if self.is_clean:
            return []
        return [name for name in self.written_since() if versions.get(name) == self.stamp.files[name][0]]

    def _forget_untracked_results(self, build: Build, changed: list[str], dirty: list[str]) -> None:
        """A new time on these files is not enough where upstream does not track what depends on them."""
        release, spec = build.release, build.spec
        # The launcher changes what a kernel's command makes, which ninja cannot see.
        changes = (spec.strips_aot, spec.strips_fp64_emulation, spec.is_quick)
        launcher = short_digest(build.results.env().programs["ocloc"].identity, *changes)
        if launcher != self.stamp.launcher:
            remove_kernels(build)
            self.stamp.launcher = launcher
        remove_kernels_that_read(
            build, [*changed, *dirty, *self.stamp.debug_files.symmetric_difference(spec.debug_files)]
        )
        self.stamp.debug_files = set(spec.debug_files)
        forget_generated_code(self._layout, release.ops_codegen, changed + dirty)
        # For a file that has changed, `prepare_for_configure` does more than this.
        if release.nested_build and any(name.startswith(f"{release.nested_source}/") for name in dirty):
            rebuild_nested(build)

    def _make_newer(self, name: str, version: str, last_run: int) -> None:
        path = Path(self._prefix + name)
        if not path.is_file():
            return
        # After a kill, ninja's log may be older than its outputs. Through a link, ninja sees the target's time.
        if self.is_clean and path.stat().st_mtime_ns > last_run:
            return
        if version.startswith(LINK) and not path.resolve().is_relative_to(self._layout.source.resolve()):
            return
        os.utime(path)

    def _signature(self, name: str) -> Signature | None:
        try:
            return signature_of(os.lstat(self._prefix + name))
        except OSError:
            return None


def _basis(build: Build) -> dict[str, str]:
    programs = build.results.env().programs
    basis = {name: f"{each.version} {each.identity} {each.path}" for name, each in programs.items() if name in _LABELS}
    basis["python"] = f"{build.results.python().version} {build.python.path}"
    basis["location"] = str(build.layout.source)
    if build.layout.ops_checkout:
        # ccache resolves the link to the ops in dependency files, which would go on naming the earlier checkout.
        basis["ops_location"] = str(build.layout.ops_checkout.resolve())
    basis["project"] = f"{build.release.package} with {build.spec.backend}"
    return basis


def _nested_digest(build: Build) -> str:
    release, listing = build.release, load_listing(build.layout, "patch")
    prefixes = (f"{release.nested_source}/", release.nested_recipe or "/")
    # CMake reads these only when it first configures a project.
    flags = [build.options.variables.get(name) for name in ("CFLAGS", "CXXFLAGS")]
    return short_digest(digest_of(listing, (name for name in listing if name.startswith(prefixes))), flags)


def _log_size(layout: Layout) -> int:
    log = layout.build / ".ninja_log"
    return log.stat().st_size if log.is_file() else 0


def _last_run_ns(layout: Layout) -> int:
    log = layout.build / ".ninja_log"
    return log.stat().st_mtime_ns if log.is_file() else 0
