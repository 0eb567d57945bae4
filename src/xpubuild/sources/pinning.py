"""Resolves a source to what it is right now, and reads which release it is."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from xpubuild.errors import UsageError, XpubuildError
from xpubuild.files import sha256_of, short_digest
from xpubuild.formats.pins import Pin
from xpubuild.host.git import DamagedMirror, Mirrors, try_git
from xpubuild.spec import recipes
from xpubuild.spec.build_spec import BuildSpec
from xpubuild.spec.facts import CheckoutFacts
from xpubuild.spec.places import is_url, mirrored
from xpubuild.spec.source import Origin, is_commit
from xpubuild.workdir.cache_folder import claim_cache


def _telling_files() -> list[str]:
    return ["version.txt", "pyproject.toml", *(table["marker"] for table in recipes.overlays().values())]


def _facts(files: dict[str, bytes]) -> CheckoutFacts:
    version = re.match(r"\d+\.\d+\.\d+[a-z0-9]*", files.get("version.txt", b"").decode(errors="replace").strip())
    backend = re.search(rb"(?m)^build-backend\s*=\s*[\"']([\w.:]+)", files.get("pyproject.toml", b""))
    return CheckoutFacts(
        version=version[0] if version else "",
        overlay=next((name for name, table in recipes.overlays().items() if table["marker"] in files), ""),
        backend=backend[1].decode() if backend else "setuptools",
    )


def _folder_facts(folder: Path) -> CheckoutFacts:
    return _facts({name: (folder / name).read_bytes() for name in _telling_files() if (folder / name).is_file()})


def _commit_facts(repository: Path, commit: str) -> CheckoutFacts:
    shown = {name: try_git("-C", repository, "cat-file", "blob", f"{commit}:{name}") for name in _telling_files()}
    return _facts({name: result.output for name, result in shown.items() if not result.code})


@dataclass
class Pinner:
    spec: BuildSpec
    store: Path
    known: dict[str, Pin]  # from the workdir or a bundle
    may_fetch: bool
    # A build that was interrupted goes on with the commit that it had.
    follow: bool
    warn: Callable[[str], None]
    used: dict[str, Pin] = field(default_factory=dict)

    def pin(self, origin: Origin, read_facts: bool = True) -> Pin:
        path = Path(origin.location)
        if origin.kind == "builtin":
            from xpubuild.host.builtin import sample_digest

            return Pin(identity=f"{sample_digest()} {origin.ref}".strip())
        if origin.kind == "distro":
            return Pin(identity=f"{self.spec.distro.title}'s package")
        if origin.kind == "checkout":
            from xpubuild.host.checkout import read_checkout

            commits, edits = read_checkout(path)
            return Pin(identity=commits[""], commits=commits, edits=edits, facts=_folder_facts(path))
        if origin.kind == "folder":
            from xpubuild.sources.listing import list_plain_folder

            listing = list_plain_folder(path, self.spec.layout)
            return Pin(
                identity=short_digest(sorted((name, *entry[:2]) for name, entry in listing.items())),
                facts=_folder_facts(path),
            )
        key = origin.key
        if origin.kind == "archive":
            if not is_url(origin.location):
                key += f" {os.stat(path).st_size} {os.stat(path).st_mtime_ns}"
            self.used[key] = self.known.get(key) or self._archive(origin.location)
        else:
            self.used[key] = self._git(origin, self.known.get(key), read_facts)
        if not self.used[key].identity:
            return self.used.pop(key)
        return self.used[key]

    def _archive(self, location: str) -> Pin:
        from xpubuild.host.archive import read_members

        file, options = Path(location), self.spec.options
        if is_url(location):
            if not self.may_fetch:
                return Pin(identity="")
            from xpubuild.host.download import Download, Downloader

            claim_cache(self.spec.layout.cache)
            self.warn(f"Downloading {location} to see which release it is.")
            published = self.spec.release.archives.get(location, "")
            downloader = Downloader(self.store / "downloads", offline=options.offline, note=self.warn)
            file = downloader.fetch(Download(location, mirrored(location, options.mirrors), published))
        return Pin(identity=sha256_of(file), facts=_facts(read_members(file, _telling_files())))

    def _git(self, origin: Origin, known: Pin | None, read_facts: bool) -> Pin:
        options, url, ref = self.spec.options, origin.location, origin.ref
        if ref == self.spec.release.commit and not options.ref:
            return Pin(identity=ref, commits={"": ref})
        mirrors = Mirrors(self.store / "git", options.mirrors, options.offline, self.warn)
        location = mirrored(url, options.mirrors)
        local = not is_url(location)
        may_ask = local or (self.may_fetch and not options.offline)
        if known and (is_commit(ref) or not self.follow or not may_ask):
            return known
        if not (local or self.may_fetch):
            return Pin(identity=ref, commits={"": ref}) if is_commit(ref) else Pin(identity="")
        if not local:
            claim_cache(self.spec.layout.cache)
        try:
            commit = mirrors.resolve(url, ref)
        except UsageError:
            raise
        except XpubuildError:
            if known is None:
                raise
            self.warn(f"Cannot reach {url}; staying at {known.identity[:12]}.")
            return known
        if known and known.identity == commit:
            return known
        if not read_facts:
            return Pin(identity=commit, commits={"": commit})
        try:
            repository = Path(location) if local else mirrors.fetch(url, commit)
        except DamagedMirror as damage:
            mirrors.discard(damage.mirror)
            repository = mirrors.fetch(url, commit)
        if try_git("-C", repository, "cat-file", "-e", f"{commit}^{{commit}}").code:
            raise UsageError(f"{url} has no commit {commit}.", "Check --ref.")
        return Pin(identity=commit, commits={"": commit}, facts=_commit_facts(repository, commit))
