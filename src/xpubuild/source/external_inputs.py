"""What a build tree was made from, apart from the source's own files: system headers, ignored files, and absences."""

import os
from collections.abc import Mapping
from pathlib import Path

import msgspec

from xpubuild.cache.includes import names_in
from xpubuild.config.layout import Layout
from xpubuild.files import MEGABYTE, Signature, sha256_of, signature_of, write_atomically
from xpubuild.store import read_stored

_FILE = "xpubuild-inputs.json"


class Watched(msgspec.Struct, array_like=True, frozen=True, gc=False):
    path: str  # as we reach it, which in a sandbox is not as the build does
    signature: Signature | None
    digest: str  # empty for a large file, such as a static library

    @classmethod
    def of(cls, path: str) -> "Watched":
        signature = _signature(path)
        is_small = signature is not None and signature[0] < 4 * MEGABYTE and os.path.isfile(path)
        return cls(path, signature, sha256_of(Path(path))[:16] if is_small else "")

    @property
    def has_changed(self) -> bool:
        return _signature(self.path) != self.signature and not (
            self.digest and self.of(self.path).digest == self.digest
        )


class _Searched(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """A directory in which headers were looked for. The names are joined with slashes, which is fastest to read."""

    signature: Signature | None
    present: str
    absent: str

    def answers(self) -> dict[str, bool]:
        answers = dict.fromkeys(self.present.split("/"), True) | dict.fromkeys(self.absent.split("/"), False)
        answers.pop("", None)
        return answers


class ExternalInputs(msgspec.Struct, kw_only=True):
    """Every build checks these, so that must take no more than a look at each file's times."""

    objects: dict[str, int] = {}  # those that it accounts for, with their times
    unread: dict[str, list[str]] = {}  # by object: headers that the search finds, and that are known to be harmless
    headers: dict[str, Watched] = {}
    directories: dict[str, _Searched] = {}
    rules: Signature | None = None  # of the build.ninja that names the following
    named_by_rules: dict[str, Watched] = {}

    @classmethod
    def of(cls, layout: Layout) -> "ExternalInputs":
        return read_stored(layout.build / _FILE, cls) or cls()

    def save(self, layout: Layout) -> None:
        write_atomically(layout.build / _FILE, msgspec.json.encode(self))

    def changes(self) -> list[str]:
        return [*changed_among(self.headers), *self.added_or_removed(), *changed_among(self.named_by_rules)]

    def added_or_removed(self) -> list[str]:
        """Where a search for a header would now have another outcome."""
        paths = []
        for directory, searched in self.directories.items():
            if _signature(directory) != searched.signature:
                names = names_in(directory)
                paths += [f"{directory}/{name}" for name, was in searched.answers().items() if was != (name in names)]
        return paths

    def add_searches(self, directory: str, answers: Mapping[str, bool]) -> None:
        signature, names = _signature(directory), names_in(directory)
        earlier = self.directories.get(directory)
        answers = {**(earlier.answers() if earlier else {}), **answers}
        # It may have changed since the search.
        if any(was != (name in names) for name, was in answers.items()):
            signature = (0, 0, 0)
        present = "/".join(name for name, is_there in answers.items() if is_there)
        absent = "/".join(name for name, is_there in answers.items() if not is_there)
        self.directories[directory] = _Searched(signature, present, absent)


def changed_among(files: Mapping[str, Watched]) -> list[str]:
    return [name for name, file in files.items() if file.has_changed]


def _signature(path: str) -> Signature | None:
    try:
        return signature_of(os.stat(path))
    except OSError:
        return None
