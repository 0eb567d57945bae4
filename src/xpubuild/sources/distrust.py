"""The objects whose cached results a new header has made wrong. They are compiled without the cache, once."""

import shlex

import msgspec

from xpubuild.buildenv.runner import Runner
from xpubuild.engine.stage import Attempt
from xpubuild.files import remove, update_file
from xpubuild.host.tree import Listing
from xpubuild.sources.hidden_headers import NewHeaders, files_read_by_object, namesakes
from xpubuild.sources.kernels import compiled_kernels, files_read_by
from xpubuild.sources.roles import HEADER_SUFFIXES
from xpubuild.wording import counted

_STAMP = "xpubuild-sources.json"


class _Stamp(msgspec.Struct):
    headers: str = ""  # that the source last had, one a line
    objects: list[str] = []
    distrust: str = ""  # An earlier release set this for all objects at once.


class Distrust:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._build = runner, runner.build
        self._folder = runner.build.layout.build
        try:
            self._stamp = msgspec.json.decode((self._folder / _STAMP).read_bytes(), type=_Stamp)
        except (FileNotFoundError, msgspec.DecodeError):
            self._stamp = _Stamp()

    def notice_new_headers(self, listing: Listing, attempt: Attempt) -> None:
        headers = sorted(name for name in listing if name.endswith(HEADER_SUFFIXES))
        hiding = namesakes(self._stamp.headers.splitlines(), headers)
        users = self._users_of(hiding) if hiding else []
        if users:
            files = counted(len(users), "file")
            attempt.note(f"A new {', '.join(hiding[:3])} may hide an older header from {files}; compiling afresh.")
        for name in users:
            remove(self._folder / name)
        self._stamp.headers = "\n".join(headers)
        self._stamp.objects = sorted({*self._stamp.objects, *users})
        self._save()

    def targets_within(self, target: str) -> list[str]:
        """What to build without the cache before `target` is built."""
        if self._stamp.distrust:
            return [target]
        # Nothing is cached on Windows.
        if not self._stamp.objects or self._build.spec.windows:
            return []
        return sorted(set(shlex.split(self._ninja("inputs", target))).intersection(self._stamp.objects))

    def trust_again(self, targets: list[str]) -> None:
        self._stamp.objects = sorted(set(self._stamp.objects).difference(targets))
        if not self._build.options.target:
            self._stamp.distrust = ""
        self._save()

    def _users_of(self, new_headers: list[str]) -> list[str]:
        """The objects for which a compile may now find one of them in the place of an older header."""
        files_read = files_read_by_object(self._ninja("deps"))
        for kernel in compiled_kernels(self._build):
            files_read[kernel.relative_to(self._folder).as_posix()] = files_read_by(kernel) or new_headers
        headers = NewHeaders(new_headers, self._text_of)
        return [name for name, files in files_read.items() if headers.may_change(files)]

    def _text_of(self, name: str) -> str:
        path = self._build.machine.path(self._folder / name)
        # ninja compiles the users of a missing file again by itself.
        if not path.is_file():
            return ""
        return path.read_text(errors="replace")

    def _ninja(self, *tool: str) -> str:
        return self._build.machine.capture(["ninja", "-t", *tool], self._runner.environment("build"), self._folder).text

    def _save(self) -> None:
        update_file(self._folder / _STAMP, msgspec.json.encode(self._stamp).decode())
