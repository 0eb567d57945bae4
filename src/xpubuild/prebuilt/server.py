"""Reads what --from-nightly names: the published directory of a nightly server, or a pip index."""

import posixpath
import re
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import quote, unquote, urldefrag, urljoin

import msgspec

from xpubuild.config import recipes
from xpubuild.config.options import Options
from xpubuild.config.places import is_url
from xpubuild.environment.fetcher import Fetcher
from xpubuild.errors import UsageError, XpubuildError
from xpubuild.files import MEGABYTE, read_user_bytes, read_user_text, short_digest
from xpubuild.prebuilt.catalogue import NAME, Catalogue, File, Published
from xpubuild.redact import without_credentials
from xpubuild.store import decode_stored
from xpubuild.system.archive import stays_inside
from xpubuild.system.download import Download

_LIMIT = 100 * MEGABYTE
_FIX = "Give --from-nightly the address of a nightly server's first page, or of a pip index; or drop it."


class Server:
    def __init__(self, options: Options, cache: Path) -> None:
        where = options.from_nightly
        self.name = without_credentials(where)
        address = where if is_url(where) else Path(where).as_uri()
        self.address = address.removesuffix("index.html").rstrip("/") + "/"
        # It exists once the user has trusted the server.
        self.directory = cache / "nightly" / short_digest(without_credentials(self.address))
        # Not the build's own, which may read from a bundle.
        self.fetcher = Fetcher(options.mirrors, options.offline, cache)
        self.pip_index = ""  # if `builds` found it to be one
        self._is_trusted = options.trust_lock

    @property
    def consent(self) -> tuple[str, ...]:
        if self._is_trusted or self.directory.is_dir():
            return ()
        return (f"run code that {self.name} has compiled, and keep it in your compiler cache for later builds",)

    def remember_consent(self) -> None:
        self.directory.mkdir(parents=True, exist_ok=True)

    def builds(self) -> list[Published]:
        try:
            file = self._fetch_anew(self.address + NAME)
        except XpubuildError as error:
            for package in dict.fromkeys(["torch", *(table["package"] for table in recipes.overlays().values())]):
                if wheels := self._in_pip_index(package):
                    self.pip_index = self.fetcher.mirror_url(self.address)
                    return wheels
            raise XpubuildError(error.message, _FIX) from error
        try:
            builds = decode_stored(read_user_bytes(file, "list of builds", _LIMIT), Catalogue, Path(NAME)).builds
        except msgspec.DecodeError as error:
            raise UsageError(f"The {NAME} of {self.name} is damaged: {error}.", _FIX) from error
        for listed in (each for build in builds for each in (build.wheel, *build.packs)):
            if not (stays_inside(listed.path) and listed.sha256):
                raise UsageError(f"{self.name} lists {listed.path!r}, which is no file of its own.", "Do not trust it.")
        return builds

    def download_of(self, file: File) -> Download:
        url = file.path if self.pip_index else self.address + quote(file.path)
        return self.fetcher.download_of(url, file.sha256)

    def fetch(self, file: File) -> Path:
        return self.fetcher.downloader().fetch(self.download_of(file))

    def _fetch_anew(self, url: str, is_page: bool = False) -> Path:
        return self.fetcher.downloader().fetch(Download(url, self.fetcher.mirror(url), mutable=True, is_page=is_page))

    def _in_pip_index(self, package: str) -> list[Published]:
        """There a wheel's path is its whole address."""
        page = f"{self.address}{package}/"
        is_local = self.fetcher.mirror_url(page).startswith("file:")
        links = _Links()
        try:
            links.feed(read_user_text(self._fetch_anew(page + "index.html" * is_local, is_page=True), "index", _LIMIT))
        except XpubuildError:
            return []
        wheels = []
        for link in links.addresses:
            url, fragment = urldefrag(urljoin(page, link))
            sha256 = re.fullmatch("sha256=([0-9a-f]{64})", fragment)
            if url.endswith(".whl") and url.startswith(("http:", "https:", self.address.partition("/")[0])):
                wheels.append(Published(wheel=File(url, sha256[1] if sha256 else "")))
        return wheels


def name_of(wheel: File) -> str:
    return unquote(posixpath.basename(wheel.path))


class _Links(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.addresses: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a":
            self.addresses += [value for name, value in attrs if name == "href" and value]
