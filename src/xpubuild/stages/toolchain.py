"""Installs the SYCL compiler and PTI, unless they are there."""

from pathlib import Path
from typing import TYPE_CHECKING

from xpubuild.buildenv.build import Build, BuildStage
from xpubuild.engine.stage import Attempt, Step, action
from xpubuild.errors import XpubuildError
from xpubuild.files import remove
from xpubuild.host import locks
from xpubuild.provision import conda
from xpubuild.spec.toolchain import Toolchain

if TYPE_CHECKING:
    from xpubuild.host.download import Download

# conda's lib also holds its own libstdc++, zlib and libxml2, which must not shadow the system's in a build.
_RUNTIME_LIBRARIES = (
    *("libsycl*.so*", "libsvml*.so*", "libirng*.so*", "libimf*.so*", "libintlc*.so*"),
    *("libpi_*", "libur_*", "libumf*", "libOpenCL*"),
)


def conda_packages(build: Build, toolchain: Toolchain) -> list[str]:
    names = ("dpcpp_impl_linux-64", "intel-opencl-rt", "intel-sycl-rt")
    return list(build.resolved.conda_packages) or [f"{name}={toolchain.version}" for name in names]


def installer_downloads(build: Build, toolchain: Toolchain) -> "dict[str, Download]":
    from xpubuild.host.download import Download

    installers = toolchain.recipe.installers[build.spec.distro.platform]
    wanted = {"compiler": installers.compiler, "pti": installers.pti if build.spec.pti else None}
    magic = (b"MZ",) if build.spec.windows else (b"#!",)
    return {
        part: Download(
            found.url, build.mirror(found.url), found.sha256 or build.resolved.checksums.get(found.url, ""), magic=magic
        )
        for part, found in wanted.items()
        if found
    }


class InstallToolchain(BuildStage):
    name = "toolchain"
    overlaps = ("source", "patch")

    def inputs(self) -> dict[str, str]:
        return {
            "toolchain": self.build.toolchain_name,
            "pti": "on" if self.spec.pti else "",
            "distro": self.build.system_name,
            "folder": str(self.spec.toolchain.root) if self.spec.toolchain else "",
        }

    def steps(self) -> list[Step]:
        toolchain = self.spec.toolchain
        if toolchain is None:
            return [action("a CPU build needs no SYCL toolchain", lambda _: None)]
        missing = [part for part in ("compiler", "pti") if not self._has(toolchain, part)]
        steps = []
        if missing and toolchain.method != "folder":
            install = {"packages": self._from_packages, "installer": self._from_installers, "conda": self._from_conda}
            licence = Step(
                (), lambda _: None, consent=(f"accept Intel's licence for {toolchain.name} {toolchain.version}",)
            )
            steps = [licence, *install[toolchain.method](toolchain, missing)]
        found = ", ".join(map(self.layout.text, self.spec.toolchain_scripts or [toolchain.proof]))
        return [*steps, action(f"use {found}", lambda attempt: self._check(attempt, toolchain))]

    def _has(self, toolchain: Toolchain, part: str) -> bool:
        exists = self.build.exists
        if part == "pti":
            return not self.spec.pti or self._pti_script(toolchain) is not None
        private = toolchain.root.is_relative_to(self.layout.cache)
        return exists(toolchain.proof) and exists(
            toolchain.root / (conda.COMPLETE if private else toolchain.recipe.marker)
        )

    def _pti_script(self, toolchain: Toolchain) -> Path | None:
        if toolchain.pti_script and self.build.exists(toolchain.pti_script):
            return toolchain.pti_script
        # Where PTI's script lies on Windows is not on record.
        return (
            next(toolchain.root.glob("pti/*/env/vars.bat"), None) if self.spec.windows and self.spec.on_host else None
        )

    def _from_packages(self, toolchain: Toolchain, missing: list[str]) -> list[Step]:
        from xpubuild.provision.packages import Provisioner

        provisioner, recipe = Provisioner(self.build), toolchain.recipe
        names = [
            *(recipe.packages if "compiler" in missing or not recipe.pti_packages else ()),
            *(recipe.pti_packages if "pti" in missing else ()),
        ]
        add_repository = provisioner.add_repository(recipe.repositories[provisioner.manager.kind])
        # The system stage brings gpg only to a host without the compiler; here PTI alone may be wanted.
        keys = (
            provisioner.missing(self.spec.distro.key_packages) if add_repository and "compiler" not in missing else []
        )
        preparation = [*([provisioner.install(keys)] if keys else []), *add_repository] or [provisioner.refresh()]
        return [*preparation, provisioner.install(names)]

    def _from_conda(self, toolchain: Toolchain, _missing: list[str]) -> list[Step]:
        def link_runtime() -> None:
            assert toolchain.build_libraries is not None
            toolchain.build_libraries.mkdir()
            for library in (path for pattern in _RUNTIME_LIBRARIES for path in (toolchain.root / "lib").glob(pattern)):
                (toolchain.build_libraries / library.name).symlink_to(Path("..", "lib", library.name))

        return [
            conda.create_step(
                self.build, toolchain.root, conda_packages(self.build, toolchain), toolchain.proof, link_runtime
            )
        ]

    def _from_installers(self, toolchain: Toolchain, missing: list[str]) -> list[Step]:
        build = self.build
        available = installer_downloads(build, toolchain)
        downloads = [available[part] for part in missing if part in available] or [available["compiler"]]
        fetch = action(
            "download the installers",
            lambda attempt: build.downloader(attempt).fetch_all(downloads),
            tuple(download.source for download in downloads),
        )
        files = [build.downloader().path_of(download) for download in downloads]
        if self.spec.windows:
            return [fetch, *(self._windows_installer(file) for file in files)]

        # The installer remembers its first prefix in HOME, and would force this install into it.
        top = toolchain.root.parent
        env = {"HOME": str(top / "home"), "XDG_RUNTIME_DIR": str(top / "home" / "run")}
        # As root it remembers under /var/intel instead; an instance of our own keeps that apart.
        arguments = ("-a", "--silent", "--eula", "accept", "--install-dir", toolchain.root)
        instance = (
            ()
            if build.machine.needs_sudo() or not build.exists(Path("/var/intel"))
            else ("--instance", f"xpubuild-{toolchain.version}")
        )
        commands = [
            build.command(
                "sh", file, "-f", top / "extracted", "-r", "yes", *arguments, *instance, where="clean", env=env
            )
            for file in files
        ]

        def install(attempt: Attempt) -> None:
            with locks.holding(top, attempt.note):
                if all(self._has(toolchain, part) for part in missing):
                    return
                if "compiler" in missing:
                    remove(top)
                (top / "home" / "run").mkdir(parents=True, exist_ok=True)
                for command in commands:
                    command.run(attempt)
                if toolchain.proof.exists():
                    (toolchain.root / conda.COMPLETE).touch()

        return [fetch, Step(tuple(line for command in commands for line in command.shown), install)]

    def _windows_installer(self, file: Path) -> Step:
        argv = [file, "--action=install", "--eula=accept", "--silent", "--log-dir", self.layout.workdir / "logs"]

        def run(attempt: Attempt) -> None:
            machine = self.build.machine
            if code := machine.run(list(map(str, argv)), machine.environment(), attempt.log, privileged=True):
                raise XpubuildError(f"{file.name} failed with exit code {code}.", f"Its own log is in {argv[-1]}.")

        return Step((self.build.shown(argv),), run, consent=(f"run {file.name}, which installs for all users",))

    def _check(self, attempt: Attempt, toolchain: Toolchain) -> None:
        machine = self.build.machine
        fix = (
            "The installation failed, whatever its exit code said. "
            "If the toolchain is elsewhere, use --toolchain FOLDER."
        )
        attempt.produced(machine.path(toolchain.proof), "unchanged", fix)
        if self.spec.pti and toolchain.pti_script:
            attempt.produced(
                machine.path(self._pti_script(toolchain) or toolchain.pti_script), fix=f"{fix} Or use --no-pti."
            )
        if toolchain.method == "conda":
            attempt.result["packages"] = conda.installed_packages(toolchain.root)
        elif toolchain.method == "installer":
            downloads, downloader = (installer_downloads(self.build, toolchain).values(), self.build.downloader())
            attempt.result["checksums"] = {
                item.url: item.sha256 or downloader.recorded_sha256(item) or "" for item in downloads
            }
        elif toolchain.method == "packages":
            from xpubuild.host.packages import MANAGERS

            names = toolchain.recipe.packages + toolchain.recipe.pti_packages
            attempt.result["packages"] = MANAGERS[self.spec.distro.manager].described(machine, names)
