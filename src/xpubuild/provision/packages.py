"""Steps that add signed repositories and packages, for the system and toolchain stages."""

import fnmatch
import os
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from xpubuild.buildenv.build import Build
from xpubuild.engine.stage import Attempt, Step
from xpubuild.errors import XpubuildError
from xpubuild.host.facts import has_driver, repository_texts
from xpubuild.host.packages import MANAGERS, PLAIN_OUTPUT, apt_source, rpm_source
from xpubuild.spec import recipes
from xpubuild.spec.model import Repository


class Provisioner:
    def __init__(self, build: Build) -> None:
        self.build, self.machine, self.distro = build, build.machine, build.spec.distro
        self.manager = MANAGERS[self.distro.manager]
        self._added: list[PurePosixPath] = []

    def installed(self) -> set[str]:
        return self.manager.installed(self.machine) if self.build.can_look else set()

    def missing(self, names: Sequence[str]) -> list[str]:
        installed = self.installed()
        return [name for name in dict.fromkeys(names) if not installed & set(name.split("|"))]

    def shown(self, *argv: object) -> str:
        sudo = (
            ["sudo"]
            if self.machine.needs_sudo() or not (self.build.spec.host_fits or self.build.spec.sandboxed)
            else []
        )
        return self.build.shown([*sudo, *argv])

    def consent(self, what: str) -> tuple[str, ...]:
        return () if self.build.spec.sandboxed else (what,)

    def as_root(self, attempt: Attempt, *argv: object) -> tuple[int, str]:
        """The exit code and the output."""
        start = attempt.log_path.stat().st_size
        env = {**self.machine.environment(), **PLAIN_OUTPUT}
        code = self.machine.run(list(map(str, argv)), env, attempt.log, privileged=True)
        return 0 if code in self.manager.fine else code, attempt.logged_since(start)

    def must(self, attempt: Attempt, *argv: object, fix: str = "") -> None:
        if code := self.as_root(attempt, *argv)[0]:
            raise XpubuildError(f"`{self.shown(*argv)}` failed with exit code {code}.", fix)

    def refresh(self) -> Step:
        argv = (*self.manager.program, *self.manager.refresh)

        def run(attempt: Attempt) -> None:
            if self.manager.kind == "apt" and any(self.machine.path(Path("/var/lib/dpkg/updates")).glob("*")):
                attempt.note("An earlier installation was cut short; finishing it first.")
                self.must(attempt, "dpkg", "--configure", "--pending")
            # Somebody else's broken repository need not stop us; if ours is broken, the install says so.
            if not self.build.options.offline and self.as_root(attempt, *argv)[0]:
                attempt.note("Some package lists could not be refreshed; going on with the rest.")

        return Step((self.shown(*argv),), run)

    def install(self, names: Sequence[str], optional: Sequence[str] = ()) -> Step:
        """Of each "a|b", the first that the repositories have."""
        command = (*self.manager.program, *self.manager.install)
        usual = list(dict.fromkeys(name.partition("|")[0] for name in (*names, *optional)))

        def run(attempt: Attempt) -> None:
            with self._or_undo(attempt):
                chosen = [self._available(attempt, name, needed=True) for name in self.missing(names)]
                chosen += [self._available(attempt, name, needed=False) for name in self.missing(optional)]
                if chosen := list(dict.fromkeys(filter(None, chosen))):
                    self._spare_the_driver(attempt, chosen)
                    self.must(attempt, *command, *chosen, fix=self.distro.packages_advice)
                if still := self.missing(names):
                    raise XpubuildError(
                        f"{', '.join(still)} should now be installed, but is not.", "The log may say why."
                    )

        return Step((self.shown(*command, *usual),), run, consent=self.consent(f"install {', '.join(usual)}"))

    @contextmanager
    def _or_undo(self, attempt: Attempt) -> Iterator[None]:
        """A repository that does not work would break the user's own updates. With rpm, a wrong key may
        show only when a package is installed."""
        try:
            yield
        except XpubuildError:
            if self._added:
                self.as_root(attempt, "rm", "-f", *self._added)
            raise

    def _simulate(self, attempt: Attempt, names: Sequence[str]) -> str:
        argv = (*self.manager.program, *self.manager.simulate, *names)
        attempt.write(f"$ {self.shown(*argv)}")
        return self.as_root(attempt, *argv)[1]

    def _available(self, attempt: Attempt, name: str, needed: bool) -> str:
        if needed and "|" not in name:
            return name
        for choice in name.split("|"):
            simulation = self._simulate(attempt, [choice])
            # apt takes a virtual name for its provider, which would never count as installed.
            if self.manager.has_candidate(simulation) and f"instead of '{choice}'" not in simulation:
                return choice
        if needed:
            raise XpubuildError(
                f"The repositories have none of {name.replace('|', ', ')}.", self.distro.packages_advice
            )
        attempt.note(f"The repositories have no {name}; going on without it.")
        return ""

    def _spare_the_driver(self, attempt: Attempt, names: Sequence[str]) -> None:
        if not has_driver(self.machine.root):
            return
        patterns = [*self.distro.driver_parts]
        patterns += [
            part for stream in self.distro.streams.values() for name in stream.runtime for part in name.split("|")
        ]
        parts = {name for name in self.installed() if any(fnmatch.fnmatch(name, pattern) for pattern in patterns)}
        simulation = self._simulate(attempt, names)
        if touched := self.manager.touched(simulation, parts):
            raise XpubuildError(
                f"Installing {', '.join(names)} would replace the working GPU driver ({', '.join(sorted(touched))}).",
                "Install the versions that match your driver yourself, or build with --arch none or --sandbox.",
            )

    def add_repository(self, repository: Repository) -> list[Step]:
        manager, url = self.manager, self.build.mirror_url(repository.url)
        if self._is_configured(repository, url):
            return []
        key_url = getattr(recipes.keys()[repository.key], manager.kind)
        key_file, list_file = manager.key_file(repository), manager.repository_file(repository)
        published = repository.url.endswith(".repo")
        if manager.kind == "apt":
            content = apt_source(repository, url, key_file).strip()
        else:
            content = f"{url}, with the checked key" if published else f"baseurl={url} gpgcheck=1 repo_gpgcheck=1"
        shown = (
            f"# check {self.build.mirror(key_url)} against its fingerprint, and install it as {key_file}",
            *([self.shown("rpm", "--import", key_file)] if manager.kind == "rpm" else []),
            f"# write {list_file}: {content}",
            self.shown(*manager.refresh_only(repository, [repository.name])),
        )
        downloads = (self.build.mirror(key_url), *([self.build.mirror(repository.url)] if published else []))

        def run(attempt: Attempt) -> None:
            key = self._checked_key(attempt, repository.key, key_url)
            if manager.kind == "apt":
                text, sections = apt_source(repository, url, key_file), [repository.name]
            else:
                original = self._fetch(attempt, repository.url).read_text(errors="replace") if published else None
                text, sections = rpm_source(repository, original, key_file, self.build.mirror_url)
            self._added += [list_file, *([] if self.machine.path(Path(key_file)).exists() else [key_file])]
            with self._or_undo(attempt):
                self._write(attempt, key_file, key)
                if manager.kind == "rpm":
                    self.must(attempt, "rpm", "--import", key_file)
                self._write(attempt, list_file, text.encode())
                fix = f"Check that {url} can be reached, and is signed with the key at {key_url}."
                self.must(attempt, *manager.refresh_only(repository, sections), fix=fix)

        return [Step(shown, run, downloads, self.consent(f"add the repository {url} {repository.suite}".strip()))]

    def _is_configured(self, repository: Repository, url: str) -> bool:
        """A second entry with another key file would make apt refuse both."""
        if not self.build.can_look:
            return False
        base = url.rpartition("/")[0] if url.endswith(".repo") else url
        words = [
            rf"{re.escape(base.rstrip('/'))}/?(\s|$)",
            rf"\s{re.escape(repository.suite)}\s" if repository.suite else "",
        ]
        return any(all(re.search(word, text) for word in words) for text in repository_texts(self.machine.root))

    def _fetch(self, attempt: Attempt, url: str) -> Path:
        from xpubuild.host.download import Download

        return self.build.downloader(attempt).fetch(Download(url, self.build.mirror(url), mutable=True))

    def _checked_key(self, attempt: Attempt, name: str, url: str) -> bytes:
        """Only the expected keys leave the file: apt and rpm would trust any other in it, too."""
        expected = self.build.options.fingerprints.get(name) or recipes.keys()[name].fingerprints
        file = self._fetch(attempt, url)
        self.build.layout.scratch.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.build.layout.scratch) as home:
            gpg = ("gpg", "--batch", "--no-autostart", "--homedir", home)
            self.machine.capture([*gpg, "--import", str(file)])
            listing = self.machine.capture([*gpg, "--with-colons", "--list-keys"]).text
            found = re.findall(r"(?m)^pub:.*\nfpr:+([0-9A-F]+):", listing)
            if not (trusted := [fingerprint for fingerprint in found if fingerprint in expected]):
                raise XpubuildError(
                    f"The key at {self.build.mirror(url)} is not the expected one: its fingerprint is "
                    f"{', '.join(found) or 'unreadable'}, not {' or '.join(expected)}.",
                    "If Intel, or your mirror, really has a new key, "
                    f"set {name} under [fingerprints] in xpubuild.toml.",
                )
            armour = ["--armor"] if self.manager.kind == "rpm" else []
            return self.machine.capture([*gpg, *armour, "--export", *trusted]).output

    def _write(self, attempt: Attempt, target: PurePosixPath, content: bytes) -> None:
        staged = self.build.layout.scratch / f"{target.name}.{os.getpid()}"
        staged.write_bytes(content)
        # Readable by all: apt checks signatures as a user of its own.
        self.must(attempt, "install", "-D", "--mode=644", staged, target)
        staged.unlink()
