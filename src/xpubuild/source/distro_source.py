"""Fetches a Debian source package, without adding deb-src lines to the system's own lists."""

import re
from pathlib import Path

from xpubuild.config.layout import Layout
from xpubuild.engine.stage import Attempt, Step, run_step, shown_lines
from xpubuild.environment.runner import Runner
from xpubuild.errors import XpubuildError
from xpubuild.files import remove, sha256_of, write_atomically
from xpubuild.provision.package_managers import apt_options, only_from
from xpubuild.provision.packages import Provisioner
from xpubuild.system.archive import unpack_tree
from xpubuild.workdir.lock import Package


def _directory_of(layout: Layout, name: str) -> Path:
    return layout.workdir / "source-packages" / name


def fetched_package(layout: Layout, name: str) -> Package | None:
    description = next(_directory_of(layout, name).glob("*.dsc"), None)
    return _described_by(description) if description else None


def _described_by(description: Path) -> Package:
    """The checksum is that of the file which lists those of all the others."""
    return Package(description.stem.partition("_")[2], sha256_of(description))


class SourcePackageFiles:
    """One source package, in a directory of its own in the workdir."""

    def __init__(self, runner: Runner, name: str) -> None:
        self.runner, self.name = runner, name
        self.directory = _directory_of(runner.build.layout, name)
        self._lists = self.directory.parent / "lists"
        self._sources = self.directory.parent / "sources.list"

    def fetch_step(self, *options: str) -> Step:
        private = (f"Dir::State::lists={self._lists}", "Dir::Cache::pkgcache=", "Dir::Cache::srcpkgcache=")
        apt = ("apt-get", *apt_options(*only_from(self._sources), *private))
        download = ("source", "--download-only", "--only-source", *options, self.name)
        commands = [
            self.runner.command(*apt, "update", where="clean"),
            self.runner.command(*apt, *download, where="clean", cwd=self.directory),
        ]

        def run(attempt: Attempt) -> None:
            remove(self.directory)
            self.directory.mkdir(parents=True)
            (self._lists / "partial").mkdir(parents=True, exist_ok=True)
            write_atomically(self._sources, self._source_line())
            for command in commands:
                command.run(attempt)
            for description in self.directory.glob("*.dsc"):
                attempt.produced(description)

        return Step(tuple(shown_lines(commands)), run, doing=f"fetching the source package {self.name}")

    def _source_line(self) -> str:
        """From wherever this system gets its binary packages."""
        archive = self.runner.build.spec.distro.sandbox
        assert archive is not None, "a distro with a source package names its archive"
        columns = "$(CODENAME) $(COMPONENT) $(REPO_URI)"
        targets = self.runner.build.machine.capture(["apt-get", "indextargets", "--format", columns])
        found = re.search(rf"(?m)^{re.escape(archive.suite)} main (\S+)", targets.text)
        if not found:
            raise XpubuildError(
                f"apt has no list for {archive.suite} main.", "Check `apt-get update`, or use --sandbox."
            )
        return f"deb-src [signed-by={archive.keyring}] {found[1]} {archive.suite} main\n"

    def build_dependencies_step(self, provisioner: Provisioner) -> Step:
        argv = (*provisioner.manager.program, "build-dep", "--yes", "--no-install-recommends")
        return Step(
            (provisioner.shown(*argv, self.directory / f"{self.name}_VERSION.dsc"),),
            lambda attempt: provisioner.must(attempt, *argv, self._description_file()),
            doing=f"installing the build dependencies of {self.name}",
            consent=provisioner.consent(f"install the build dependencies of {self.name}"),
            privileged=True,
        )

    def unpack(self, attempt: Attempt, directory: Path) -> Package:
        """With Debian's own patches applied."""
        description = self._description_file()
        remove(directory)
        directory.parent.mkdir(parents=True, exist_ok=True)
        run_step(self.runner.command("dpkg-source", "--no-copy", "-x", description, directory, where="clean"), attempt)
        remove(directory / ".pc")
        return _described_by(description)

    def unpack_upstream(self, attempt: Attempt, directory: Path) -> None:
        """Fetches a companion without Debian's patches, which are for libraries that the system need not have."""
        run_step(self.fetch_step("--tar-only"), attempt)
        tarball = next(self.directory.glob("*.orig.tar.*[z2]"), None)
        if tarball is None:
            raise XpubuildError(
                f"The source package {self.name} has no upstream tarball.", "Check the distro's recipe."
            )
        unpack_tree(tarball, directory.with_name("unpacked")).rename(directory)

    def _description_file(self) -> Path:
        found = next(self.directory.glob("*.dsc"), None)
        if found is None:
            raise XpubuildError(
                f"The source package {self.name} is gone from the workdir.", "Run again with --redo system."
            )
        return found
