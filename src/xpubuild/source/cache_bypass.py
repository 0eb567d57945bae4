"""The objects whose cached results a new header has made wrong. They are compiled without the cache, once."""

import shlex

from xpubuild.engine.stage import Attempt
from xpubuild.environment.runner import Runner
from xpubuild.files import remove
from xpubuild.source.build_tree import BuildTree
from xpubuild.source.hidden_headers import NewHeaders, files_read_by_object, namesakes
from xpubuild.source.kernels import compiled_kernels, files_read_by
from xpubuild.source.roles import HEADER_SUFFIXES
from xpubuild.vcs.tree import Listing
from xpubuild.wording import counted


class CacheBypass:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._build = runner, runner.build
        self._directory = runner.build.layout.build
        self._tree = BuildTree(runner.build.layout)
        self._stamp = self._tree.stamp

    def notice_new_headers(self, listing: Listing, attempt: Attempt) -> None:
        headers = sorted(name for name in listing if name.endswith(HEADER_SUFFIXES))
        hiding = namesakes(self._stamp.headers, headers)
        users = self._users_of(hiding) if hiding else []
        if users:
            files = counted(len(users), "file")
            attempt.note(f"A new {', '.join(hiding[:3])} may hide an older header from {files}; compiling afresh.")
        for name in users:
            remove(self._directory / name)
        self._stamp.headers = headers
        self._stamp.uncached = sorted({*self._stamp.uncached, *users})
        self._tree.save()

    def targets_within(self, target: str) -> list[str]:
        """What to build without the cache before `target` is built."""
        # Nothing is cached on Windows.
        if not self._stamp.uncached or self._build.spec.windows:
            return []
        return sorted(set(shlex.split(self._ninja("inputs", target))).intersection(self._stamp.uncached))

    def mark_compiled(self, targets: list[str]) -> None:
        self._stamp.uncached = sorted(set(self._stamp.uncached).difference(targets))
        self._tree.save()

    def _users_of(self, new_headers: list[str]) -> list[str]:
        """The objects for which a compile may now find one of them in the place of an older header."""
        files_read = files_read_by_object(self._ninja("deps"))
        for kernel in compiled_kernels(self._build):
            files_read[kernel.relative_to(self._directory).as_posix()] = files_read_by(kernel) or new_headers
        headers = NewHeaders(new_headers, self._text_of)
        return [name for name, files in files_read.items() if headers.may_change(files)]

    def _text_of(self, name: str) -> str:
        path = self._build.machine.path(self._directory / name)
        # ninja compiles the users of a missing file again by itself.
        if not path.is_file():
            return ""
        return path.read_text(errors="replace")

    def _ninja(self, *tool: str) -> str:
        return self._build.machine.capture(
            ["ninja", "-t", *tool], self._runner.environment("build"), self._directory
        ).text
