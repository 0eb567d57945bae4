"""Gets things from elsewhere, through the user's mirrors and into the cache."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from xpubuild.config.places import is_url, mirrored
from xpubuild.engine.events import Progress
from xpubuild.engine.stage import Attempt, Step
from xpubuild.system.download import Download, Downloader
from xpubuild.vcs.mirrors import Mirrors

# The names under [mirrors] for whole package registries.
PIP, CONDA_FORGE, DEBIAN = "pip", "conda-forge", "debian"


@dataclass(frozen=True)
class Fetcher:
    mirrors: Mapping[str, str]
    offline: bool
    store: Path  # where downloads and git mirrors are kept
    bundle: Path | None = None  # an unpacked one

    def mirror(self, address: str) -> str:
        return mirrored(address, self.mirrors)

    def mirror_url(self, address: str) -> str:
        """For programs that take only URLs."""
        location = self.mirror(address)
        if is_url(location):
            return location
        return Path(location).as_uri()

    def registry(self, name: str) -> str:
        """What [mirrors] gives for a package registry; empty for its client's own default."""
        if name not in self.mirrors:
            return ""
        return self.mirror_url(name)

    def git(self, note: Callable[[str], None] = lambda _: None) -> Mirrors:
        return Mirrors(self.store / "git", self.mirrors, self.offline, note, is_bundle=self.bundle is not None)

    def download_of(self, url: str, sha256: str = "") -> Download:
        return Download(url, self.mirror(url), sha256)

    def downloader(self, note: Callable[[str], None] = lambda _: None) -> Downloader:
        return Downloader(self.store / "downloads", offline=self.offline, note=note)

    def fetch(self, attempt: Attempt, downloads: Sequence[Download]) -> list[Path]:
        """Shows their progress as one sum."""
        done: dict[str, int] = {}
        totals: dict[str, int] = {}

        def show(download: Download, size: int, total: int | None) -> None:
            done[download.url] = size
            totals[download.url] = total or size
            # Copies, since other threads add to both.
            attempt.progress(Progress(sum(list(done.values())), sum(list(totals.values())), "bytes"))

        downloader = Downloader(self.store / "downloads", offline=self.offline, progress=show, note=attempt.note)
        return downloader.fetch_all(downloads)

    def fetch_step(self, what: str, downloads: Sequence[Download]) -> Step:
        sources = tuple(download.source for download in downloads)
        return Step((f"# download {what}",), lambda attempt: self.fetch(attempt, downloads), downloads=sources)
