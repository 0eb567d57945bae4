"""Intel's offline installers: into the cache on Linux, and for all users on Windows."""

from pathlib import Path

from xpubuild.config.schema import Installer
from xpubuild.engine.stage import Attempt, Step, shown_lines
from xpubuild.environment.runner import shown
from xpubuild.errors import XpubuildError
from xpubuild.files import remove
from xpubuild.provision.conda import COMPLETE
from xpubuild.provision.toolchains.base import ToolchainKind
from xpubuild.system import locks
from xpubuild.system.download import Download
from xpubuild.workdir.results import ToolchainResult


class Kind(ToolchainKind):
    def install_steps(self) -> list[Step]:
        downloads = self._missing_parts()
        if not downloads:
            return []
        fetch = self.build.fetcher.fetch_step("the installers", downloads)
        files = [self.build.fetcher.downloader().path_of(download) for download in downloads]
        if self.build.spec.windows:
            return [fetch, *(self._for_all_users(file) for file in files)]
        return [fetch, self._into_the_cache(files)]

    def installed(self) -> ToolchainResult:
        downloader = self.build.fetcher.downloader()
        checksums = {}
        for download in self._all_parts():
            checksums[download.url] = download.sha256 or downloader.recorded_sha256(download) or ""
        return ToolchainResult(checksums=checksums)

    def bundle_steps(self) -> list[Step]:
        return [self.build.fetcher.fetch_step("the installers", self._all_parts())]

    def has_compiler(self) -> bool:
        if self.build.spec.windows:
            return super().has_compiler()
        return self.build.exists(self.toolchain.proof) and self.build.exists(self.toolchain.root / COMPLETE)

    def _all_parts(self) -> list[Download]:
        """The compiler's installer, and then PTI's if that is one of its own."""
        installers = self.toolchain.recipe.installers[self.build.spec.distro.platform]
        if self.build.spec.pti and installers.pti:
            return [self._download_of(installers.compiler), self._download_of(installers.pti)]
        return [self._download_of(installers.compiler)]

    def _missing_parts(self) -> list[Download]:
        parts = self._all_parts()
        if self.has_compiler() and self.lacks_pti():
            return parts[-1:]
        if self.has_compiler():
            return []
        if self.lacks_pti() or not self.build.spec.windows:
            # In the cache, the compiler is installed into an emptied directory.
            return parts
        return parts[:1]

    def _download_of(self, installer: Installer) -> Download:
        sha256 = installer.sha256
        if not sha256 and self.build.resolved.toolchain:
            sha256 = self.build.resolved.toolchain.checksums.get(installer.url, "")
        start = b"MZ" if self.build.spec.windows else b"#!"
        return Download(installer.url, self.build.fetcher.mirror(installer.url), sha256, magic=(start,))

    def _into_the_cache(self, files: list[Path]) -> Step:
        top = self.toolchain.root.parent
        commands = [self._linux_command(file, top) for file in files]

        def run(attempt: Attempt) -> None:
            with locks.lock_entry(top, attempt.note):
                if not self._missing_parts():
                    return
                if not self.has_compiler():
                    remove(top)
                (top / "home" / "run").mkdir(parents=True, exist_ok=True)
                for command in commands:
                    command.run(attempt)
                if self.toolchain.proof.exists():
                    (self.toolchain.root / COMPLETE).touch()

        return Step(tuple(shown_lines(commands)), run, doing="running Intel's installers")

    def _linux_command(self, file: Path, top: Path) -> Step:
        argv: list[object] = ["sh", file, "-f", top / "extracted", "-r", "yes"]
        argv += ["-a", "--silent", "--eula", "accept", "--install-dir", self.toolchain.root]
        # The installer remembers its first prefix in HOME, and would force this install into it.
        env = {"HOME": str(top / "home"), "XDG_RUNTIME_DIR": str(top / "home" / "run")}
        # As root it remembers under /var/intel instead; an instance of our own keeps that apart.
        if not self.build.machine.needs_sudo() and self.build.exists(Path("/var/intel")):
            argv += ["--instance", f"xpubuild-{self.toolchain.version}"]
        return self.runner.command(*argv, where="clean", env=env)

    def _for_all_users(self, file: Path) -> Step:
        machine, logs = self.build.machine, self.build.layout.workdir / "logs"
        argv = [file, "--action=install", "--eula=accept", "--silent", "--log-dir", logs]

        def run(attempt: Attempt) -> None:
            code = machine.run([str(word) for word in argv], machine.environment(), attempt.log, privileged=True)
            if code:
                raise XpubuildError(f"{file.name} failed with exit code {code}.", f"Its own log is in {logs}.")

        return Step(
            (shown(self.build.layout, argv),),
            run,
            doing=f"running {file.name}",
            consent=(f"run {file.name}, which installs for all users",),
            privileged=True,
        )
