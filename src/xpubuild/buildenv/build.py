"""What all the stages of one build share."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from xpubuild.engine.stage import Attempt, Stage, Step
from xpubuild.errors import XpubuildError
from xpubuild.files import short_digest
from xpubuild.formats.pins import Patch, Pin
from xpubuild.host.git import Mirrors
from xpubuild.host.machine import Machine, Sandbox
from xpubuild.host.pythons import Python, choose_python
from xpubuild.render.quoting import command_line
from xpubuild.spec.build_spec import BuildSpec
from xpubuild.spec.places import is_url, mirrored
from xpubuild.workdir.results import checkpoints_in

if TYPE_CHECKING:
    from xpubuild.buildenv.scripts import Environment
    from xpubuild.host.download import Download, Downloader

# `build` and `runtime` are what the two scripts give; `clean` is the allow-list alone, and `host` is that
# outside any sandbox.
Where = Literal["build", "runtime", "clean", "host"]


@dataclass(frozen=True)
class Resolved:
    source: Pin
    ops: Pin | None = None
    patches: tuple[Patch, ...] = ()
    # From a lock file:
    version: str = ""
    python_packages: dict[str, str] = field(default_factory=dict)
    conda_packages: tuple[str, ...] = ()
    checksums: dict[str, str] = field(default_factory=dict)
    companions: dict[str, str] = field(default_factory=dict)


class Build:
    def __init__(
        self, spec: BuildSpec, resolved: Resolved, bundle: Path | None = None, store: Path | None = None
    ) -> None:
        self.spec, self.resolved, self.bundle = spec, resolved, bundle
        self.options, self.layout, self.release = spec.options, spec.layout, spec.release
        self.checkpoints = checkpoints_in(spec.layout.workdir)
        # Where downloads and git mirrors are kept.
        self.store = store or bundle or spec.layout.cache

    @cached_property
    def machine(self) -> Machine:
        spec, layout = self.spec, self.layout
        if not spec.sandboxed:
            return Machine()
        local = [*self.options.mirrors.values(), self.options.toolchain]
        local += (
            [str(Path(os.path.realpath(self.options.python)).parents[1])] if os.path.isabs(self.options.python) else []
        )
        read_only = [Path(place) for place in local if os.path.isabs(place) and place != "/usr"]
        shared = [layout.workdir, layout.cache, *([layout.checkout] if layout.checkout else [])]
        return Sandbox(layout.root, layout.cache / "sandbox-home", shared, read_only)

    @property
    def can_look(self) -> bool:
        """Whether the build's system is at hand. If not, a plan assumes a bare one."""
        return self.spec.on_host or (self.spec.sandboxed and self.layout.root.is_dir())

    def exists(self, path: Path) -> bool:
        return (self.can_look or path.is_relative_to(self.layout.cache)) and self.machine.path(path).exists()

    @cached_property
    def python(self) -> Python:
        return choose_python(self.spec)

    @cached_property
    def environment(self) -> "Environment":
        from xpubuild.buildenv.scripts import Environment

        return Environment(self)

    @property
    def system_name(self) -> str:
        sandbox = f" in a sandbox {self.options.sandbox_root}".rstrip() if self.spec.sandboxed else ""
        return self.spec.distro.name + sandbox

    @property
    def toolchain_name(self) -> str:
        toolchain = self.spec.toolchain
        if toolchain is None:
            return ""
        return (
            f"{toolchain.name} {toolchain.version} "
            f"({toolchain.root if toolchain.method == 'folder' else toolchain.method})"
        )

    @cached_property
    def version(self) -> str:
        """The id tells builds apart by what went into them; paths and job counts have no part in it."""
        spec, options, resolved = self.spec, self.options, self.resolved
        pins = [
            (pin.identity, pin.submodules_digest, pin.edits_digest) for pin in (resolved.source, resolved.ops) if pin
        ]
        toolchain = (spec.toolchain.name, spec.toolchain.version) if spec.toolchain else ()
        choices = (spec.distro.name, spec.arch, spec.pti, options.profile, sorted(options.set_), options.portable)
        build_id = short_digest(pins, [patch.content for patch in resolved.patches], toolchain, choices)[:8]
        public = spec.base_version + (f".dev{options.dev_date}" if options.dev_date else "")
        # A leading letter, since an id of digits alone would lose its zeros as a version.
        return resolved.version or f"{public}+{options.device}.{'develop' if options.develop else 'b' + build_id}"

    @property
    def companion_wheels(self) -> list[Path]:
        added = self.checkpoints.result("companions") if self.options.with_ else {}
        return [self.layout.dist / item["wheel"] for item in added.values()]

    def mirror(self, address: str) -> str:
        return mirrored(address, self.options.mirrors)

    def mirror_url(self, address: str) -> str:
        """For programs that take only URLs."""
        location = self.mirror(address)
        return location if is_url(location) else Path(location).as_uri()

    def registry(self, client: str) -> str:
        """What [mirrors] gives for `pip`, `conda-forge` or `debian`; empty for the client's own default."""
        return self.mirror_url(client) if client in self.options.mirrors else ""

    def git_mirrors(self, note: Callable[[str], None] = lambda _: None) -> Mirrors:
        return Mirrors(self.store / "git", self.options.mirrors, self.options.offline, note)

    def downloader(self, attempt: Attempt | None = None, store: Path | None = None) -> "Downloader":
        from xpubuild.host.download import Downloader

        folder = (store or self.store) / "downloads"
        if attempt is None:
            return Downloader(folder, offline=self.options.offline)
        sizes: dict[str, tuple[int, int]] = {}

        def progress(download: "Download", done: int, total: int | None) -> None:
            sizes[download.url] = done, total or done
            known = list(sizes.values())
            attempt.progress(sum(size[0] for size in known), sum(size[1] for size in known), "B")

        return Downloader(folder, offline=self.options.offline, progress=progress, note=attempt.note)

    def shown(self, argv: Sequence[object], env: Mapping[str, str] | None = None, cwd: Path | None = None) -> str:
        words = [self.layout.text(word) if isinstance(word, Path) else str(word) for word in argv]
        return command_line(words, env or {}, self.layout.text(cwd) if cwd else None, self.spec.windows)

    def command(
        self,
        *argv: object,
        where: Where = "build",
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        fix: str = "",
        watch: Callable[[int], None] | None = None,
    ) -> Step:
        def run(attempt: Attempt) -> None:
            machine = Machine() if where == "host" else self.machine
            base = self.environment.captured(where) if where in ("build", "runtime") else machine.environment()
            code = machine.run(list(map(str, argv)), {**base, **(env or {})}, attempt.log, cwd=cwd, watch=watch)
            if code:
                raise XpubuildError(f"`{_short(argv)}` failed with exit code {code}.", fix)

        return Step((self.shown(argv, env, cwd),), run)

    def pip(self, venv: Path, action: str, *arguments: object, where: Where = "clean", cwd: Path | None = None) -> Step:
        offline = ["--no-index"] if self.options.offline else []
        if self.bundle:
            offline += ["--find-links", str(self.bundle / "wheels")]
        elif index := self.registry("pip"):
            offline += ["--index-url", index]
        return self.command(self.layout.python(venv), "-m", "pip", action, *offline, *arguments, where=where, cwd=cwd)


def _short(argv: Sequence[object]) -> str:
    return " ".join([Path(str(argv[0])).name, *map(str, argv[1:4])]) + (" ..." if len(argv) > 4 else "")


class BuildStage(Stage):
    def __init__(self, build: Build) -> None:
        self.build, self.spec, self.layout = build, build.spec, build.layout
        self.options, self.release = build.options, build.release
