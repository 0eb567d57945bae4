"""Installs conda-forge's packages into a prefix in the cache, which builds share."""

import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import msgspec

from xpubuild.engine.events import Progress
from xpubuild.engine.stage import Attempt, Step, action
from xpubuild.environment.build import Build
from xpubuild.environment.fetcher import CONDA_FORGE
from xpubuild.errors import XpubuildError
from xpubuild.files import copy_or_link, remove
from xpubuild.provision import conda_client
from xpubuild.system import locks
from xpubuild.workdir.lock import Package

# A prefix cannot be made elsewhere and moved, so this mark says that it is whole.
COMPLETE = ".xpubuild-complete"


class Prefix(msgspec.Struct, frozen=True):
    directory: Path
    specs: list[str]
    proof: Path  # a file that the packages must bring
    with_dependencies: bool = True

    @property
    def is_complete(self) -> bool:
        return (self.directory / COMPLETE).exists() and self.proof.exists()

    def installed_packages(self) -> dict[str, Package]:
        packages = {}
        for file in sorted((self.directory / "conda-meta").glob("*.json")):
            record = json.loads(file.read_bytes())
            packages[record["name"]] = Package(f"{record['version']}={record['build']}", record.get("sha256", ""))
        return packages


def python_prefix(build: Build) -> Prefix | None:
    """For a version of Python that the system lacks."""
    python = build.python
    if python.conda_prefix is None:
        return None
    specs = [f"python={python.version.removesuffix('t')}"]
    if python.version.endswith("t"):
        specs.append("python-freethreading")
    return Prefix(python.conda_prefix, specs, python.path)


def create_step(build: Build, prefix: Prefix, finish: Callable[[], None] = lambda: None) -> Step:
    """`finish` adds our own files to the prefix."""
    bundled = _bundled_files(build, prefix)

    def run(attempt: Attempt) -> None:
        def show(done: int, total: int) -> None:
            attempt.progress(Progress(done, total, "packages"))

        with locks.lock_entry(prefix.directory, attempt.note):
            if prefix.is_complete:
                return
            files = bundled or _download(build, prefix, attempt)
            remove(prefix.directory)
            unpacked = build.layout.cache / "downloads" / "conda"
            conda_client.install(files, prefix.directory, unpacked, _platform(build), show)
            finish()
            if prefix.proof.exists():
                (prefix.directory / COMPLETE).touch()

    specs = " ".join(prefix.specs)
    doing = f"installing {prefix.directory.name}"
    if bundled:
        return Step((f"# install {specs} from the bundle into {prefix.directory}",), run, doing=doing)
    channel = build.fetcher.registry(CONDA_FORGE) or CONDA_FORGE
    return Step(
        (f"# install {specs} from {channel} into {prefix.directory}",), run, doing=doing, servers=(CONDA_FORGE,)
    )


def bundle_step(build: Build, prefix: Prefix) -> Step:
    def run(attempt: Attempt) -> None:
        directory = build.fetcher.store / "conda" / prefix.directory.name
        directory.mkdir(parents=True)
        for file in _download(build, prefix, attempt):
            copy_or_link(file, directory / file.name)

    return action(f"download {' '.join(prefix.specs)}", run)


def _bundled_files(build: Build, prefix: Prefix) -> list[Path]:
    if build.fetcher.bundle is None:
        return []
    return sorted(build.fetcher.bundle.glob(f"conda/{prefix.directory.name}/*"))


def _download(build: Build, prefix: Prefix, attempt: Attempt) -> list[Path]:
    # Always into the cache, so that a second bundle need not download them again.
    fetcher = replace(build.fetcher, store=build.layout.cache)
    mirror = fetcher.registry(CONDA_FORGE)
    if fetcher.offline and not mirror.startswith("file:"):
        raise XpubuildError(
            f"The build is offline, and needs {' '.join(prefix.specs)} from conda-forge.",
            "Make a bundle with the same options, or drop --offline.",
        )
    packages = conda_client.solve(prefix.specs, mirror, _platform(build), prefix.with_dependencies)
    return fetcher.fetch(attempt, [fetcher.download_of(package.url, package.sha256) for package in packages])


def _platform(build: Build) -> str:
    if build.spec.windows:
        return "win-64"
    return "linux-64"
