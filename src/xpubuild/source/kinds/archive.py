"""A tarball, local or at an address."""

from pathlib import Path

from xpubuild.config.places import is_url
from xpubuild.engine.stage import Attempt
from xpubuild.environment.runner import Runner
from xpubuild.files import sha256_of
from xpubuild.source.kinds.base import UNKNOWN, Listed, Pinner, SourceKind
from xpubuild.source.recognising import facts_of_archive
from xpubuild.system import cancel
from xpubuild.system.archive import unpack_tree
from xpubuild.vcs.tree import ChangedMeanwhile, list_directory
from xpubuild.workdir.pins import Pin


class Kind(SourceKind):
    def pin(self, pinner: Pinner) -> Pin:
        key = self.origin.key
        if not is_url(self.origin.location):
            return pinner.of_file(key, self.origin.location, lambda: self._read(pinner))
        return pinner.keep(key, pinner.known.get(key) or self._read(pinner))

    def _read(self, pinner: Pinner) -> Pin:
        location = self.origin.location
        file = Path(location)
        if is_url(location):
            if not pinner.may_fetch:
                return UNKNOWN
            pinner.before_fetching()
            pinner.warn(f"Downloading {location} to see which release it is.")
            download = pinner.fetcher.download_of(location, pinner.spec.release.archives.get(location, ""))
            file = pinner.fetcher.downloader(pinner.warn).fetch(download)
        return Pin(identity=sha256_of(file), facts=facts_of_archive(file))

    def describe(self, runner: Runner, directory: str) -> str:
        return f"unpack {runner.build.fetcher.mirror(self.origin.location)} to {directory}"

    def list_files(self, runner: Runner, attempt: Attempt, pin: Pin) -> Listed:
        location, fetcher = self.origin.location, runner.build.fetcher
        file = Path(location)
        if is_url(location):
            [file] = fetcher.fetch(attempt, [fetcher.download_of(location, pin.identity)])
        directory = unpack_tree(file, runner.build.layout.unpacked)
        if not is_url(location) and sha256_of(file, cancel.check) != pin.identity:
            raise ChangedMeanwhile(file)
        return Listed(list_directory(directory))
