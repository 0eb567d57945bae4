"""A plain folder, known by the content of its files."""

from pathlib import Path

from xpubuild.buildenv.runner import Runner
from xpubuild.engine.stage import Attempt
from xpubuild.files import short_digest
from xpubuild.formats.pins import Pin
from xpubuild.host.tree import ChangedMeanwhile, Listing, list_folder
from xpubuild.sources.kinds.base import Listed, SourceKind
from xpubuild.sources.pinning import Pinner
from xpubuild.sources.recognising import facts_of_folder
from xpubuild.spec.places import Layout


def _identity(files: Listing) -> str:
    return short_digest(sorted((name, entry.mode, entry.blob) for name, entry in files.items()))


class Kind(SourceKind):
    def pin(self, pinner: Pinner) -> Pin:
        identity = _identity(self._files(pinner.spec.layout))
        return Pin(identity=identity, facts=facts_of_folder(Path(self.origin.location)))

    def describe(self, runner: Runner, folder: str) -> str:
        return f"copy {self.origin.location} to {folder}"

    def list_files(self, runner: Runner, attempt: Attempt, pin: Pin) -> Listed:
        files = self._files(runner.build.layout)
        if _identity(files) != pin.identity:
            raise ChangedMeanwhile(self.origin.location)
        return Listed(files)

    def _files(self, layout: Layout) -> Listing:
        top = Path(self.origin.location)
        return list_folder(top, skip=(top / "build", top / "dist", layout.workdir, layout.cache))
