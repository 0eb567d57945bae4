"""Removes the objects for which the compiler would read other bytes today, though ninja or ccache would keep them."""

import functools
import os
import re
import tempfile
import time
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from xpubuild.cache.includes import Headers, SearchPath, search_paths
from xpubuild.cache.relocation import whole_paths_from
from xpubuild.config.layout import Layout
from xpubuild.config.places import OPS_DIRECTORY
from xpubuild.environment.host_programs import find_ccache
from xpubuild.environment.runner import Runner
from xpubuild.errors import XpubuildError
from xpubuild.files import remove, signature_of
from xpubuild.source.build_tree import rebuild_nested, remove_linked, searched_archives, step_times
from xpubuild.source.compile_commands import host_commands
from xpubuild.source.external_inputs import ExternalInputs, Watched, changed_among
from xpubuild.source.kernels import CompileRecord, kernel_objects, record_of
from xpubuild.source.listing import load_listing
from xpubuild.source.roles import may_be_built
from xpubuild.system import cancel
from xpubuild.vcs.tree import LINK

# A command line has a limit.
_MOST_NAMED = 100


class Object(NamedTuple):
    directory: Path  # where its ninja runs: the build tree, or the nested project's
    name: str

    @property
    def path(self) -> str:
        return f"{self.directory}/{self.name}"


class _Made(NamedTuple):
    started_ns: int  # a moment too early, since a command goes on after it has written its object
    written_ns: int


class Removed(NamedTuple):
    objects: list[Object]
    # Those among them that are new since the last scan. If they came from the cache, it would give them again.
    just_made: list[Object]
    causes: set[str]


class _Scan:
    """Compares objects with the record of the last scan, and makes the next record."""

    def __init__(self, layout: Layout, locate: Callable[[str], str]) -> None:
        self._layout, self._locate = layout, functools.cache(locate)
        self._before = before = ExternalInputs.of(layout)
        self._changed = set(changed_among(before.headers))
        self.has_changes = bool(self._changed or before.added_or_removed())
        self.inputs = ExternalInputs.of(layout)
        if self.has_changes:
            self.inputs = ExternalInputs(rules=before.rules, named_by_rules=before.named_by_rules)
        self._headers = Headers(self._locate)
        self._time_of_change = functools.cache(lambda file: _time_of_change(self._locate(file)))

    def is_new(self, each: Object, made: _Made) -> bool:
        return self._before.objects.get(each.path) != made.written_ns

    def is_due(self, each: Object, made: _Made) -> bool:
        return self.has_changes or self.is_new(each, made)

    def judge(
        self,
        each: Object,
        made: _Made,
        read: set[str],
        external: set[str],
        paths: list[SearchPath],
        needs_all_listed: bool,
    ) -> set[str]:
        """The files that make it stale. If there are none, the record accounts for it from now on."""
        unread = self._headers.unread(read, paths)
        if self.is_new(each, made):
            causes = {file for file in external | unread if self._time_of_change(file) > made.started_ns}
        else:
            causes = (read & self._changed) | unread.symmetric_difference(self._before.unread.get(each.path, ()))
        if needs_all_listed:
            causes |= unread
        if not causes:
            inputs = self.inputs
            inputs.objects[each.path], inputs.unread[each.path] = made.written_ns, sorted(unread)
            inputs.headers.update((file, Watched.of(self._locate(file))) for file in external - inputs.headers.keys())
        return causes

    def save(self) -> None:
        for directory, answers in self._headers.asked.items():
            self.inputs.add_searches(self._locate(directory), answers)
        self.inputs.save(self._layout)


class StaleObjects:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._build, self._layout = runner, runner.build, runner.build.layout
        # Then each compile lists its unread headers, and any object may be a cache hit.
        self._has_cache = find_ccache(self._build) is not None
        listing = load_listing(self._layout, "patch")
        self._listed = {name for name, entry in listing.items() if entry.mode != LINK}
        self._tops: dict[str, str] = {}
        for top, prefix in ((self._layout.source, ""), (self._layout.ops_checkout, f"{OPS_DIRECTORY}/")):
            if top:
                self._tops[f"{top}{os.sep}"] = self._tops[f"{top.resolve()}{os.sep}"] = prefix

    def remove(self, compiled_afresh: Collection[Object] = ()) -> Removed:
        """Before ninja runs and after. It looks only at new objects, unless something that they rest on has changed."""
        removed = Removed([], [], set())
        # ninja deletes its rules when it is stopped while it renews them.
        if not (self._layout.build / "build.ninja").exists():
            return removed
        scan = _Scan(self._layout, self._build.machine.locate)
        self._follow_rules(scan.inputs)
        objects = {each: made for each, made in self._objects() if scan.is_due(each, made)}
        is_external = functools.cache(self._is_external)
        for each, record in self._records(list(objects)):
            cancel.check()
            made, read = objects.pop(each), set(record.read)
            paths = search_paths(record.command, record.directory, self._own, self._environment)
            may_be_a_hit = self._has_cache and scan.is_new(each, made)
            needs_all_listed = may_be_a_hit and each not in compiled_afresh
            if causes := scan.judge(each, made, read, set(filter(is_external, read)), paths, needs_all_listed):
                removed.objects.append(each)
                removed.causes.update(causes)
                if may_be_a_hit:
                    removed.just_made.append(each)
        # On Windows nothing records what a kernel read.
        kernels = set(kernel_objects(self._build)) if scan.has_changes and objects else set()
        for each, made in objects.items():
            if Path(each.path) in kernels and not scan.is_new(each, made):
                removed.objects.append(each)
            scan.inputs.objects[each.path] = made.written_ns
        self._delete(removed.objects)
        scan.save()
        return removed

    def _delete(self, objects: list[Object]) -> None:
        if any(each.directory != self._layout.build for each in objects):
            rebuild_nested(self._build)
        for each in objects:
            remove(Path(each.path))

    @functools.cached_property
    def _own(self) -> dict[str, tuple[str, ...]]:
        return {name: program.includes for name, program in self._build.results.env().programs.items()}

    @property
    def _environment(self) -> dict[str, str]:
        return self._runner.environment("build")

    def _name_in_source(self, file: str) -> str:
        """Empty unless it is one of the source's files, whose changes the earlier stages see."""
        for top, prefix in self._tops.items():
            name = prefix + file[len(top) :].replace(os.sep, "/")
            if file.startswith(top) and name in self._listed:
                return name
        return ""

    def _is_external(self, file: str) -> bool:
        """What lies in the build tree is ninja's own work."""
        if file.startswith(f"{self._layout.build}{os.sep}"):
            return False
        name = self._name_in_source(file)
        return not (name and may_be_built(self._build.release, name))

    def _objects(self) -> Iterator[tuple[Object, _Made]]:
        top, nested = self._layout.build, self._build.release.nested_build
        for directory in (top, *(top.glob(f"{nested}/src/*-build") if nested else ())):
            for name, (start, end) in step_times(directory).items():
                each = Object(directory, name)
                if name.endswith((".o", ".obj")) and not os.path.isabs(name) and os.path.isfile(each.path):
                    written = os.stat(each.path).st_mtime_ns
                    yield each, _Made(written - (end - start) * 10**6, written)

    def _records(self, objects: Collection[Object]) -> Iterator[tuple[Object, CompileRecord]]:
        """The launcher has those of kernels and of the nested project. ninja and CMake know the rest."""
        top, others = self._layout.build, set()
        for each in objects:
            if record := record_of(Path(each.path)):
                yield each, record
            elif each.directory == top:
                others.add(each.name)
        commands = host_commands(self._layout, others)
        if not commands:
            return
        whole = functools.cache(whole_paths_from(str(top)))
        for heading, files in self._ninja_lists("deps", *(commands if len(commands) <= _MOST_NAMED else ())):
            name = heading.partition(": #deps")[0]
            if name in commands:
                yield Object(top, name), CompileRecord(str(top), "", commands[name], list(map(whole, files)))

    def _follow_rules(self, inputs: ExternalInputs) -> None:
        """For the files that ninja's rules name, such as a generator's or CMake's. It overlooks an old time."""
        top = self._layout.build
        changed = changed_among(inputs.named_by_rules)
        rules = signature_of(os.stat(top / "build.ninja"))
        if rules == inputs.rules and not changed:
            return
        named = self._named_by_rules()
        self._drop_outputs(sorted(named[file] for file in named.keys() & changed))
        archives = searched_archives(self._layout)
        if not archives.isdisjoint(changed):
            remove_linked(self._layout)
        kept = {file: watched for file, watched in inputs.named_by_rules.items() if file not in changed}
        locate = self._build.machine.locate
        wanted = [file for file in {*named, *archives} if self._is_external(file) and not os.path.isdir(locate(file))]
        inputs.named_by_rules = {file: kept.get(file) or Watched.of(locate(file)) for file in wanted}
        inputs.rules = rules

    def _named_by_rules(self) -> dict[str, str]:
        """ninja's name for each file, by its whole path."""
        # What CMake reads has an empty rule of its own, and so is no leaf.
        [(_, around_rules)] = self._ninja_lists("query", "build.ninja")
        names = [line[2:] for line in around_rules if line.startswith("| ")]
        names += (name for name, _ in self._ninja_lists("targets", "rule"))
        return {os.path.normpath(self._layout.build / name): name for name in names}

    def _drop_outputs(self, names: list[str]) -> None:
        top = self._layout.build
        for start in range(0, len(names), _MOST_NAMED):
            for heading, lines in self._ninja_lists("query", *names[start : start + _MOST_NAMED]):
                changed = _time_of_change(self._build.machine.locate(os.path.normpath(top / heading[:-1])))
                for output in lines[lines.index("outputs:") + 1 :]:
                    path = os.path.normpath(top / output)
                    if output == "build.ninja":
                        # Without its rules ninja could not run CMake. `configure` may have just done so.
                        if changed > os.stat(path).st_mtime_ns:
                            (top / "CMakeCache.txt").touch()
                    elif os.path.isfile(path) and not self._name_in_source(path):
                        os.remove(path)

    def _ninja_lists(self, *tool: str) -> Iterator[tuple[str, list[str]]]:
        """Each line of a tool's output, with the indented ones below it. That of `deps` has millions of lines."""
        import mmap

        with tempfile.TemporaryFile() as output:
            if self._build.machine.run(["ninja", "-t", *tool], self._environment, output, cwd=self._layout.build):
                output.seek(0)
                raise XpubuildError(
                    f"`ninja -t {tool[0]}` failed: {os.fsdecode(output.read(500))}", "Run `xpubuild clean`."
                )
            if not os.fstat(output.fileno()).st_size:
                return
            with mmap.mmap(output.fileno(), 0, access=mmap.ACCESS_READ) as text:
                start = 0
                while end := re.compile(rb"\n(?! )").search(text, start):
                    heading, *lines = map(str.strip, os.fsdecode(text[start : end.start()]).split("\n"))
                    start = end.end()
                    if heading:
                        yield heading, lines


def _time_of_change(path: str) -> int:
    """By the time that nobody can set. One in the future is from before the clock went back."""
    try:
        changed = os.stat(path).st_ctime_ns
    except OSError:
        return time.time_ns()
    return changed if changed <= time.time_ns() else 0
