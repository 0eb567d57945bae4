"""ninja goes by file times. A record in the build tree of what it was given lets content decide instead."""

import os
from pathlib import Path

import msgspec

from xpubuild.files import remove, write_atomically
from xpubuild.host.tree import LINK, SUBMODULE, Listing
from xpubuild.sources.workdir_tree import REWRITTEN_BY_PACKING
from xpubuild.spec.places import Layout

# For each file: its content's version, and its signature.
_RECORD = "xpubuild-files.json"
# The size of ninja's log after the last run of ours in which the source held still.
_SETTLED = "xpubuild-settled.txt"
_Record = dict[str, tuple[str, str]]


def was_built_by_hand(layout: Layout) -> bool:
    settled = _settled_size(layout)
    return bool(settled) and settled != _log_size(layout)


class CompiledFiles:
    """For one command that may run CMake or ninja."""

    def __init__(self, layout: Layout, listing: Listing) -> None:
        self._layout = layout
        self._prefix = f"{layout.source}/"
        self._versions = {name: entry.version for name, entry in listing.items() if entry.mode != SUBMODULE}
        self._versions.pop(REWRITTEN_BY_PACKING, None)
        self._signatures = {name: self._signature(name) for name in self._versions}
        self._record = _read_record(layout)
        self._is_settled = _settled_size(layout) == _log_size(layout)

    def changed(self) -> list[str]:
        """The files that were edited, added or removed since the last command."""
        edited = [name for name, version in self._versions.items() if self._has_other_version(name, version)]
        return edited + [name for name in self._record if name not in self._versions]

    def doubtful(self) -> list[str]:
        """The files that seem as they were last time, but may have been compiled with other content meanwhile."""
        if not self._record:
            return self._changed_since_ninja_ran()
        if self._is_settled:
            return []
        doubtful = []
        for name, (version, signature) in self._record.items():
            if self._versions.get(name) == version and self._signatures[name] != signature:
                doubtful.append(name)
        return doubtful

    def _changed_since_ninja_ran(self) -> list[str]:
        """For the build tree of an earlier release. In the workdir's own source, every change has a new time."""
        last_run = _last_run_ns(self._layout)
        if not (last_run and self._layout.checkout):
            return []
        existing = [name for name, signature in self._signatures.items() if signature]
        return [name for name in existing if os.lstat(self._prefix + name).st_ctime_ns > last_run]

    def begin(self) -> None:
        """Gives a new time to each file that ninja would wrongly take for compiled."""
        last_run = _last_run_ns(self._layout)
        for name in (*self.changed(), *self.doubtful()):
            self._make_newer(name, last_run)
        remove(self._layout.build / _SETTLED)
        record = {name: (version, self._signatures[name]) for name, version in self._versions.items()}
        if record != self._record:
            write_atomically(self._layout.build / _RECORD, msgspec.json.encode(record))

    def _has_other_version(self, name: str, version: str) -> bool:
        return bool(self._record) and self._record.get(name, ("", ""))[0] != version

    def _make_newer(self, name: str, last_run: int) -> None:
        path = Path(self._prefix + name)
        if name not in self._versions or not path.is_file():
            return
        # After a kill, ninja's log may be older than its outputs. Through a link, ninja sees the target's time.
        if self._is_settled and path.stat().st_mtime_ns > last_run:
            return
        if self._versions[name].startswith(LINK) and not path.resolve().is_relative_to(self._layout.source.resolve()):
            return
        os.utime(path)
        self._signatures[name] = self._signature(name)

    def written_since(self) -> list[str]:
        """The files that were written since `begin`, even if they were put back as they were."""
        return [name for name, signature in self._signatures.items() if self._signature(name) != signature]

    def settle(self) -> None:
        """The build tree holds nothing but what the record says."""
        write_atomically(self._layout.build / _SETTLED, _log_size(self._layout))

    def _signature(self, name: str) -> str:
        try:
            status = os.lstat(self._prefix + name)
        except OSError:
            return ""
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _read_record(layout: Layout) -> _Record:
    try:
        return msgspec.json.decode((layout.build / _RECORD).read_bytes(), type=_Record)
    except (FileNotFoundError, msgspec.DecodeError):
        return {}


def _settled_size(layout: Layout) -> str:
    file = layout.build / _SETTLED
    return file.read_text(errors="replace") if file.is_file() else ""


def _log_size(layout: Layout) -> str:
    log = layout.build / ".ninja_log"
    return str(log.stat().st_size if log.is_file() else 0)


def _last_run_ns(layout: Layout) -> int:
    log = layout.build / ".ninja_log"
    return log.stat().st_mtime_ns if log.is_file() else 0
