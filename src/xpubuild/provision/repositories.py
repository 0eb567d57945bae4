"""Adds a signed package repository, trusting only the keys whose fingerprints the recipes name."""

import os
import re
import tempfile
from pathlib import Path, PurePosixPath

from xpubuild.config import recipes
from xpubuild.config.schema import PackageRepository
from xpubuild.engine.stage import Attempt, Step
from xpubuild.errors import XpubuildError
from xpubuild.provision.package_managers import apt_source, rpm_source
from xpubuild.provision.packages import Provisioner
from xpubuild.system.download import Download
from xpubuild.system.facts import repository_texts


def repository_steps(provisioner: Provisioner, repository: PackageRepository) -> list[Step]:
    """Empty if the system has that repository already. The system must have gpg by then."""
    addition = _Addition(provisioner, repository)
    if addition.is_configured():
        return []
    return [addition.step()]


def prepared_for(provisioner: Provisioner, repository: PackageRepository, has_key_tools: bool = False) -> list[Step]:
    """The steps after which its packages can be installed. `has_key_tools` if an earlier stage brings gpg."""
    adding = repository_steps(provisioner, repository)
    if not adding:
        return [provisioner.refresh()]
    key_tools = provisioner.missing(provisioner.distro.key_packages)
    if has_key_tools or not key_tools:
        return adding
    return [provisioner.refresh(), provisioner.install(key_tools), *adding]


class _Addition:
    def __init__(self, provisioner: Provisioner, repository: PackageRepository) -> None:
        self.provisioner, self.repository = provisioner, repository
        self.build, self.manager = provisioner.build, provisioner.manager
        self.fetcher = self.build.fetcher
        self.url = self.fetcher.mirror_url(repository.url)
        self.key = recipes.keys()[repository.key]
        self.key_url: str = getattr(self.key, self.manager.kind)
        self.key_file = self.manager.key_file(repository)
        self.list_file = self.manager.repository_file(repository)
        # Whether the address is that of a whole .repo file, and not of the packages.
        self.is_published_file = repository.url.endswith(".repo")

    def is_configured(self) -> bool:
        """A second entry with another key file would make apt refuse both."""
        if self.provisioner.is_bare:
            return False
        base = self.url
        if self.is_published_file:
            base = base.rpartition("/")[0]
        texts = repository_texts(self.build.machine.root)
        texts = [text for text in texts if re.search(rf"{re.escape(base.rstrip('/'))}/?(\s|$)", text)]
        if self.repository.suite:
            texts = [text for text in texts if re.search(rf"\s{re.escape(self.repository.suite)}\s", text)]
        return bool(texts)

    def step(self) -> Step:
        provisioner, repository = self.provisioner, self.repository
        key_source = self.fetcher.mirror(self.key_url)
        lines = [f"# check {key_source} against its fingerprint, and install it as {self.key_file}"]
        if self.manager.kind == "rpm":
            lines.append(provisioner.shown("rpm", "--import", self.key_file))
        lines.append(f"# write {self.list_file}: {self._summary()}")
        lines.append(provisioner.shown(*self.manager.refresh_only(repository, [repository.name])))
        downloads = [key_source]
        if self.is_published_file:
            downloads.append(self.fetcher.mirror(repository.url))
        return Step(
            tuple(lines),
            self._run,
            doing=f"adding the repository {repository.name}",
            downloads=tuple(downloads),
            servers=(self.url,),
            consent=provisioner.consent(f"add the repository {self.url} {repository.suite}".strip()),
            privileged=True,
        )

    def _summary(self) -> str:
        if self.manager.kind == "apt":
            return apt_source(self.repository, self.url, self.key_file).strip()
        if self.is_published_file:
            return f"{self.url}, with the checked key"
        return f"baseurl={self.url} gpgcheck=1 repo_gpgcheck=1"

    def _run(self, attempt: Attempt) -> None:
        provisioner = self.provisioner
        key = self._checked_key(attempt)
        text, sections = self._entry(attempt)
        provisioner.added_files.append(self.list_file)
        if not self.build.exists(Path(self.key_file)):
            provisioner.added_files.append(self.key_file)
        with provisioner.undoing_repositories(attempt):
            self._write(attempt, self.key_file, key)
            if self.manager.kind == "rpm":
                provisioner.must(attempt, "rpm", "--import", self.key_file)
            self._write(attempt, self.list_file, text.encode())
            fix = f"Check that {self.url} can be reached, and is signed with the key at {self.key_url}."
            provisioner.must(attempt, *self.manager.refresh_only(self.repository, sections), fix=fix)

    def _entry(self, attempt: Attempt) -> tuple[str, list[str]]:
        """The text of the repository's file, and the names of its sections."""
        if self.manager.kind == "apt":
            return apt_source(self.repository, self.url, self.key_file), [self.repository.name]
        published = None
        if self.is_published_file:
            published = self._fetch(attempt, self.repository.url).read_text(errors="replace")
        return rpm_source(self.repository, published, self.key_file, self.fetcher.mirror_url)

    def _fetch(self, attempt: Attempt, url: str) -> Path:
        return self.fetcher.downloader(attempt.note).fetch(Download(url, self.fetcher.mirror(url), mutable=True))

    def _checked_key(self, attempt: Attempt) -> bytes:
        """Only the expected keys leave the file: apt and rpm would trust any other in it, too."""
        machine, scratch = self.build.machine, self.build.layout.scratch
        expected = self.build.options.fingerprints.get(self.repository.key) or self.key.fingerprints
        file = self._fetch(attempt, self.key_url)
        scratch.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=scratch) as home:
            gpg = ["gpg", "--batch", "--no-autostart", "--homedir", home]
            machine.capture([*gpg, "--import", str(file)])
            listing = machine.capture([*gpg, "--with-colons", "--list-keys"]).text
            found = re.findall(r"(?m)^pub:.*\nfpr:+([0-9A-F]+):", listing)
            trusted = [fingerprint for fingerprint in found if fingerprint in expected]
            if not trusted:
                raise XpubuildError(
                    f"The key at {self.fetcher.mirror(self.key_url)} is not the expected one: its fingerprint is "
                    f"{', '.join(found) or 'unreadable'}, not {' or '.join(expected)}.",
                    "If Intel, or your mirror, really has a new key, "
                    f"set {self.repository.key} under [fingerprints] in xpubuild.toml.",
                )
            if self.manager.kind == "rpm":
                gpg.append("--armor")
            return machine.capture([*gpg, "--export", *trusted]).output

    def _write(self, attempt: Attempt, target: PurePosixPath, content: bytes) -> None:
        staged = self.build.layout.scratch / f"{target.name}.{os.getpid()}"
        staged.write_bytes(content)
        # Readable by all: apt checks signatures as a user of its own.
        self.provisioner.must(attempt, "install", "-D", "--mode=644", staged, target)
        staged.unlink()
