"""A plain directory, known by the content of its files."""

from pathlib import Path

from xpubuild.config.layout import Layout
from xpubuild.engine.stage import Attempt
from xpubuild.environment.runner import Runner
from xpubuild.files import short_digest
from xpubuild.source.kinds.base import Listed, Pinner, SourceKind
from xpubuild.source.recognising import facts_of_directory
from xpubuild.vcs.tree import ChangedMeanwhile, Listing, list_directory
from xpubuild.workdir.pins import Pin


def _identity(files: Listing) -> str:
    return short_digest(sorted((name, entry.mode, entry.blob) for name, entry in files.items()))


class Kind(SourceKind):
    def pin(self, pinner: Pinner) -> Pin:
        identity = _identity(self._files(pinner.spec.layout))
        return Pin(identity=identity, facts=facts_of_directory(Path(self.origin.location)))

    def describe(self, runner: Runner, directory: str) -> str:
        return f"copy {self.origin.location} to {directory}"

    def list_files(self, runner: Runner, attempt: Attempt, pin: Pin) -> Listed:
        files = self._files(runner.build.layout)
        if _identity(files) != pin.identity:
            raise ChangedMeanwhile(self.origin.location)
        return Listed(files)

    def _files(self, layout: Layout) -> Listing:
        top = Path(self.origin.location)
        return list_directory(top, skip=(top / "build", top / "dist", layout.workdir, layout.cache))
