"""Gives a distro without a working ocloc one from another suite, unpacked in the cache."""

from dataclasses import replace
from pathlib import Path

from xpubuild.config.schema import Bootstrap, ForeignPackages
from xpubuild.engine.stage import Attempt
from xpubuild.environment.build import Build
from xpubuild.environment.fetcher import DEBIAN
from xpubuild.environment.host_programs import find_own_ocloc
from xpubuild.errors import XpubuildError
from xpubuild.files import copy_or_link, short_digest
from xpubuild.provision import debian_packages
from xpubuild.provision.debian_packages import DebianPackage
from xpubuild.store import read_stored, write_stored
from xpubuild.system import locks
from xpubuild.system.machine import Machine
from xpubuild.workdir.lock import Package

Packages = dict[str, Package]
_RECORD = "packages.json"


class FetchedOcloc:
    """Once fetched, it is used until a lock file names another or the cache is cleaned: the suite moves daily."""

    def __init__(self, build: Build, recipe: ForeignPackages, archive: Bootstrap) -> None:
        self.build, self.recipe, self.archive = build, recipe, archive
        self._top = build.layout.cache / "toolchains"
        self._usual_record = self._top / f"ocloc-{recipe.suite}.json"

    @classmethod
    def for_build(cls, build: Build) -> "FetchedOcloc | None":
        """None if the build needs no ocloc, or has it from elsewhere."""
        fetched = cls.for_bundle(build)
        if fetched and build.can_inspect_system and find_own_ocloc(build):
            return None
        return fetched

    @classmethod
    def for_bundle(cls, build: Build) -> "FetchedOcloc | None":
        """The machine that gets the bundle may lack the ocloc that this one has."""
        distro = build.spec.distro
        if not (build.spec.ocloc_targets and distro.ocloc and distro.sandbox):
            return None
        return cls(build, distro.ocloc, distro.sandbox)

    def in_cache(self) -> Packages | None:
        wanted = self.build.resolved.ocloc_packages or self._bundled() or _read(self._usual_record)
        if wanted and self.program(wanted).exists():
            return wanted
        return None

    def program(self, packages: Packages) -> Path:
        checksums = sorted(package.sha256 for package in packages.values())
        return self._top / f"ocloc-{short_digest(checksums)}" / "bin" / "ocloc"

    def provide(self, attempt: Attempt) -> Packages:
        with locks.lock_entry(self._usual_record, attempt.note):
            cached = self.in_cache()
            if cached:
                return cached
            packages, files = self._from_bundle() or self._download(attempt)
            directory = self.program(packages).parents[1]
            locks.make_once(
                directory, lambda new: debian_packages.unpack_program(self.build.machine, files, new, "ocloc")
            )
            if not self.build.resolved.ocloc_packages:
                write_stored(self._usual_record, packages)
            return packages

    def add_to_bundle(self, attempt: Attempt) -> None:
        packages, files = self._download(attempt)
        directory = self.build.fetcher.store / "ocloc"
        write_stored(directory / _RECORD, packages)
        for file in files:
            copy_or_link(file, directory / file.name)

    def _bundled(self) -> Packages:
        if self.build.fetcher.bundle is None:
            return {}
        return _read(self.build.fetcher.bundle / "ocloc" / _RECORD)

    def _from_bundle(self) -> tuple[Packages, list[Path]] | None:
        packages, bundle = self._bundled(), self.build.fetcher.bundle
        if not packages or bundle is None:
            return None
        self._refuse_other_than_locked(packages, "The bundle")
        return packages, sorted(bundle.glob("ocloc/*.deb"))

    def _download(self, attempt: Attempt) -> tuple[Packages, list[Path]]:
        fetcher = replace(self.build.fetcher, store=self.build.layout.cache)
        address = self._archive_address()
        if fetcher.offline and not address.startswith("file:"):
            raise XpubuildError(
                "The build is offline, and needs ocloc from Debian.",
                "Make a bundle with the same options, drop --offline, or use --arch none.",
            )
        offered = self._offered(address)
        packages = {item.name: Package(item.version, item.sha256) for item in offered}
        self._refuse_other_than_locked(packages, f"Debian's {self.recipe.suite}")
        downloads = [fetcher.download_of(address + item.filename, item.sha256) for item in offered]
        return packages, fetcher.fetch(attempt, downloads)

    def _archive_address(self) -> str:
        mirror = self.build.fetcher.registry(DEBIAN)
        if mirror:
            return mirror.rstrip("/") + "/"
        return debian_packages.archive_address(self.build.machine, self.archive.suite)

    def _offered(self, address: str) -> list[DebianPackage]:
        # The host's apt knows the site's proxies and policies, and made the sandbox's root too.
        machine = Machine()
        if not (machine.which("apt-get") and Path(self.archive.keyring).exists()):
            machine = self.build.machine
        return debian_packages.offered_packages(
            machine, address, self.recipe.suite, self.archive.keyring, self.recipe.packages, self.build.layout.scratch
        )

    def _refuse_other_than_locked(self, offered: Packages, supplier: str) -> None:
        for name, locked in self.build.resolved.ocloc_packages.items():
            if offered.get(name) == locked:
                continue
            now = offered.get(name, Package("none")).version
            raise XpubuildError(
                f"The lock file's ocloc needs {name} {locked.version}, which is gone. {supplier} now has {now}.",
                "Set `debian` under [mirrors] to a snapshot of Debian from the lock's time, or use its author's "
                "bundle. To go on with today's ocloc, delete `ocloc_packages` from the lock file.",
            )


def _read(record: Path) -> Packages:
    return read_stored(record, Packages) or {}
