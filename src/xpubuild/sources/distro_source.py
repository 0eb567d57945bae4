"""Fetches a Debian source package, without adding deb-src lines to the system's own lists."""

import re
from pathlib import Path

from xpubuild.buildenv.build import Build
from xpubuild.engine.stage import Attempt, Step, run_step
from xpubuild.errors import XpubuildError
from xpubuild.files import remove, write_atomically


def package_folder(build: Build, name: str) -> Path:
    return build.layout.workdir / "source-packages" / name


def description_file(build: Build, name: str) -> Path:
    found = list(package_folder(build, name).glob("*.dsc"))
    if not found:
        raise XpubuildError(f"The source package {name} is gone from the workdir.", "Run again with --redo system.")
    return found[0]


def fetch_step(build: Build, name: str, *options: str) -> Step:
    from xpubuild.host.packages import apt_options, only_from

    archive, folder = build.spec.distro.sandbox, package_folder(build, name)
    assert archive is not None
    lists, sources = folder.parent / "lists", folder.parent / "sources.list"
    private = (*only_from(sources), f"Dir::State::lists={lists}", "Dir::Cache=")
    apt = ("apt-get", *apt_options(*private))
    commands = [
        build.command(*apt, "update", where="clean"),
        build.command(*apt, "source", "--download-only", "--only-source", *options, name, where="clean", cwd=folder),
    ]

    def run(attempt: Attempt) -> None:
        remove(folder)
        folder.mkdir(parents=True)
        (lists / "partial").mkdir(parents=True, exist_ok=True)
        # From wherever this system gets its binary packages.
        targets = build.machine.capture(["apt-get", "indextargets", "--format", "$(CODENAME) $(COMPONENT) $(REPO_URI)"])
        found = re.search(rf"(?m)^{re.escape(archive.suite)} main (\S+)", targets.text)
        if not found:
            raise XpubuildError(
                f"apt has no list for {archive.suite} main.", "Check `apt-get update`, or use --sandbox."
            )
        write_atomically(sources, f"deb-src [signed-by={archive.keyring}] {found[1]} {archive.suite} main\n")
        for command in commands:
            command.run(attempt)

    return Step(tuple(line for command in commands for line in command.shown), run)


def unpack(build: Build, attempt: Attempt, name: str, folder: Path) -> None:
    """With Debian's own patches applied."""
    remove(folder)
    folder.parent.mkdir(parents=True, exist_ok=True)
    command = build.command("dpkg-source", "--no-copy", "-x", description_file(build, name), folder, where="clean")
    run_step(command, attempt)


def unpack_upstream(build: Build, attempt: Attempt, name: str, folder: Path) -> None:
    """Fetches a companion without Debian's patches, which are for libraries that the system need not have."""
    from xpubuild.host import archive

    run_step(fetch_step(build, name, "--tar-only"), attempt)
    tarball = next(package_folder(build, name).glob("*.orig.tar.*[z2]"), None)
    if tarball is None:
        raise XpubuildError(f"The source package {name} has no upstream tarball.", "Check the distro's recipe.")
    archive.unpack_tree(tarball, folder.with_name("unpacked")).rename(folder)
