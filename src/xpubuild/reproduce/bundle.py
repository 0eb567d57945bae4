"""Gathers all that a build downloads, by running the fetching stages against an empty store."""

import json
import platform
import sys
import tempfile
from pathlib import Path

from xpubuild.buildenv.build import Build, BuildStage
from xpubuild.engine.executor import execute_or_raise
from xpubuild.engine.planner import plan
from xpubuild.engine.stage import Attempt, Listener, Stage, Step, action
from xpubuild.errors import UsageError
from xpubuild.files import remove
from xpubuild.formats.bundle import Manifest, write_bundle
from xpubuild.host import process
from xpubuild.host.inherited import find_micromamba
from xpubuild.host.machine import Machine
from xpubuild.host.tree import copy_or_link
from xpubuild.pipeline.prepare import prepare
from xpubuild.pipeline.run import Ask, before_any_change, lock_approval
from xpubuild.provision import conda, root
from xpubuild.sources.fetching import Repository, fetch_recursively
from xpubuild.spec.places import is_url
from xpubuild.spec.recipes import numbers, series_of
from xpubuild.spec.tables import Table
from xpubuild.stages.companions import TRIALS, companion_version
from xpubuild.stages.python import PIP, locked_requirements, requirements
from xpubuild.stages.source import Source
from xpubuild.stages.system import System
from xpubuild.stages.toolchain import InstallToolchain, conda_packages, installer_downloads
from xpubuild.workdir.cache_folder import claim_cache

# The glibc of the oldest distro, SLES 15, and all that came before it.
_LINUX_WHEELS = (
    *(f"manylinux_2_{minor}_x86_64" for minor in range(5, 32)),
    "manylinux2014_x86_64",
    "manylinux1_x86_64",
)


class Gather(BuildStage):
    name = "bundle"

    def __init__(self, build: Build) -> None:
        super().__init__(build)
        self.companions: dict[str, str] = {}

    def inputs(self) -> dict[str, str]:
        return {}

    def steps(self) -> list[Step]:
        build, toolchain, python = self.build, self.spec.toolchain, self.build.python
        steps = []
        if toolchain and toolchain.method == "conda":
            packages = conda_packages(build, toolchain)
            steps.append(
                action(f"download {' '.join(packages)}", lambda attempt: self._conda(attempt, toolchain.root, packages))
            )
        elif toolchain and (toolchain.method == "installer" or not self.spec.sandboxed):
            downloads = list(installer_downloads(build, toolchain).values()) if toolchain.method != "folder" else []
            steps.append(
                action("download the installers", lambda attempt: build.downloader(attempt).fetch_all(downloads))
            )
        if prefix := python.conda_prefix:
            steps.append(
                action(
                    f"download Python {python.version}",
                    lambda attempt: self._conda(attempt, prefix, [f"python={python.version}"]),
                )
            )
        extra = [name for companion in self.options.with_ for name in TRIALS[companion].requirements]
        # pip reads environment markers as for its own Python, so it would miss what only an older one needs.
        extra += ["tomli", "exceptiongroup"] if numbers(python.version) < (3, 11) else []
        steps.append(self._pip(PIP, *requirements(build), *extra, *locked_requirements(build, mkl=False)))
        steps += [self._pip("--no-deps", *self.release.mkl)] if self.release.mkl else []
        steps += [action("fetch the companions", self._companions)] if self.options.with_ else []
        if self.spec.sandboxed and not self.options.sandbox_root:
            archive = root.archive_path(build)
            steps.append(build.command("tar", "-c", "-f", archive, "-C", self.layout.root, ".", where="host"))
        return steps

    def _pip(self, *arguments: str, index: str = "") -> Step:
        build = self.build
        platforms = [f"--platform={name}" for name in (("win_amd64",) if self.spec.windows else _LINUX_WHEELS)]
        version = series_of(build.python.version or platform.python_version())
        index = build.mirror_url(index) if index else build.registry("pip")
        own_index = ["--index-url", index] if index else []
        options = ("--quiet", "--only-binary=:all:", f"--python-version={version}", *platforms, *own_index)
        download = (sys.executable, "-m", "pip", "download", *options, "--dest", build.store / "wheels")
        return build.command(*download, *arguments, where="host")

    def _conda(self, attempt: Attempt, prefix: Path, packages: list[str]) -> None:
        from xpubuild.host.download import Download

        solve = [str(find_micromamba() or "micromamba"), "create", "--dry-run", "--json", "--yes"]
        solve += ["--prefix", str(self.layout.scratch / "solve")]
        solve += ["--platform", "win-64" if self.spec.windows else "linux-64"]
        solve += [*conda.channel_options(self.build), *packages]
        solution = json.loads(process.must(Machine().capture(solve), "micromamba found no such packages").output)
        downloads = [Download(item["url"], item["url"], item["sha256"]) for item in solution["actions"]["LINK"]]
        folder = self.build.store / "conda" / prefix.name
        folder.mkdir(parents=True)
        # Through the cache, so that a second bundle need not download them again.
        for file in self.build.downloader(attempt, self.layout.cache).fetch_all(downloads):
            copy_or_link(file, folder / file.name)

    def _companions(self, attempt: Attempt) -> None:
        mirrors = self.build.git_mirrors(attempt.note)
        for name in self.options.with_:
            companion, version = self.release.companions[name], companion_version(self.build, name)
            if companion.index:
                self._pip("--no-deps", f"{companion.package}=={version}", index=companion.index).run(attempt)
            else:
                self.companions[name] = self.build.resolved.companions.get(name) or mirrors.resolve(
                    companion.url, f"v{version}"
                )
                fetch_recursively(mirrors, Repository("", companion.url, self.companions[name]))


def make_bundle(given: Table, output: Path, listener: Listener, ask: Ask, dry: bool) -> Manifest | None:
    if given.get("source") == "distro" or given.get("develop") or given.get("offline") or given.get("bundle"):
        raise UsageError("`bundle` does not go with --source distro, --develop, --offline or --bundle.", "Drop it.")
    if not output.parent.is_dir() or output.is_dir():
        raise UsageError(f"Cannot write {output}.", "Give --output a file in a folder that exists.")
    # Beside the output: the temporary folder is often too small.
    with tempfile.TemporaryDirectory(prefix=".xpubuild-", dir=None if dry else output.parent) as scratch:
        store, values = Path(scratch, "store"), {**given, "workdir": str(Path(scratch, "work"))}
        prepared = prepare(
            values,
            may_fetch=not dry,
            warn=lambda text: listener.noted("", text),
            approve=lock_approval(given, listener, ask),
            store=store,
        )
        build, toolchain = prepared.build, prepared.build.spec.toolchain
        # A sandbox is packed with all its packages installed. Elsewhere, Intel's installers stand in for theirs.
        in_root = build.spec.sandboxed and not build.options.sandbox_root
        by_packages = toolchain is not None and toolchain.method == "packages"
        gather = Gather(build)
        stages: list[Stage] = [
            *([System(build)] if in_root else []),
            Source(build),
            *([InstallToolchain(build)] if in_root and by_packages else []),
            gather,
        ]
        if dry:
            listener.noted(
                "bundle", "\n".join(line for stage in stages for step in stage.steps() for line in step.shown)
            )
            return None
        decisions = plan(stages, build.checkpoints)
        if in_root:
            before_any_change(prepared, decisions, listener, ask)
        claim_cache(build.layout.cache)
        execute_or_raise(decisions, build.checkpoints, listener)
        for history in store.glob("git/*-history.git"):
            remove(history)
        pins = {key: pin for key, pin in prepared.memory.pins.items() if is_url(key)}
        method = "installer" if by_packages and not in_root else ""
        return write_bundle(store, output, Manifest(pins=pins, companions=gather.companions, toolchain=method))
