"""The record of one build: what was chosen, what it resolved to, and where it runs."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from xpubuild.config.layout import Layout
from xpubuild.config.options import Options
from xpubuild.config.schema import Release
from xpubuild.environment.build_settings import named_files
from xpubuild.environment.fetcher import Fetcher
from xpubuild.files import short_digest
from xpubuild.resolve.build_spec import BuildSpec
from xpubuild.system.machine import Machine, Sandbox
from xpubuild.system.pythons import Python, choose_python, warning_about
from xpubuild.workdir.lock import LockedToolchain, Package
from xpubuild.workdir.pins import Patch, Pin
from xpubuild.workdir.results import Results


@dataclass(frozen=True)
class Resolved:
    """What the spec's moving parts mean right now."""

    source: Pin
    ops: Pin | None = None
    patches: tuple[Patch, ...] = ()
    onednn: Pin | None = None
    sandbox_root: str = ""  # a digest of the local tarball
    warnings: tuple[str, ...] = ()  # about the user's checkout and shell
    # From a lock file or a bundle:
    version: str = ""
    python_packages: dict[str, str] = field(default_factory=dict)
    toolchain: LockedToolchain | None = None
    ocloc_packages: dict[str, Package] = field(default_factory=dict)
    companions: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Build:
    spec: BuildSpec
    resolved: Resolved
    fetcher: Fetcher

    @property
    def options(self) -> Options:
        return self.spec.options

    @property
    def layout(self) -> Layout:
        return self.spec.layout

    @property
    def release(self) -> Release:
        return self.spec.release

    @cached_property
    def results(self) -> Results:
        return Results(self.layout.workdir)

    @cached_property
    def machine(self) -> Machine:
        return _machine_for(self.spec)

    @cached_property
    def python(self) -> Python:
        return choose_python(self.spec)

    @cached_property
    def version(self) -> str:
        return self.resolved.version or _wheel_version(self.spec, self.resolved)

    @property
    def warnings(self) -> tuple[str, ...]:
        about_python = filter(None, [warning_about(self.python, self.spec)])
        return (*self.spec.warnings, *about_python, *self.resolved.warnings)

    @property
    def is_the_release(self) -> bool:
        """Whether the source is the release's own, of which the recipe knows what it can build."""
        source = self.resolved.source
        is_changed = source.edits or self.resolved.ops or self.resolved.onednn or self.options.patch
        return source.identity == self.release.commit and not is_changed

    @property
    def system_name(self) -> str:
        spec = self.spec
        if not spec.sandboxed:
            return spec.distro.name
        return f"{spec.distro.name} in a sandbox {spec.options.sandbox_root} {self.resolved.sandbox_root}".rstrip()

    @property
    def can_inspect_system(self) -> bool:
        """Whether the build's system is at hand. If not, a plan assumes a bare one."""
        if self.spec.sandboxed:
            return self.layout.root.is_dir()
        return self.spec.host_fits

    def exists(self, path: Path) -> bool:
        """`path` is as the build's commands know it."""
        if not (self.can_inspect_system or path.is_relative_to(self.layout.cache)):
            return False
        return self.machine.path(path).exists()


def fetcher_for(spec: BuildSpec, bundle: Path | None = None, store: Path | None = None) -> Fetcher:
    return Fetcher(spec.options.mirrors, spec.options.offline, store or bundle or spec.layout.cache, bundle)


def build_of_version(spec: BuildSpec, version: str) -> Build:
    """For work on something that is built already, whose source does not matter."""
    return Build(spec, Resolved(Pin(identity=""), version=version), fetcher_for(spec))


def _machine_for(spec: BuildSpec) -> Machine:
    if not spec.sandboxed:
        return Machine()
    options, layout = spec.options, spec.layout
    places = [*options.mirrors.values(), options.toolchain]
    if os.path.isabs(options.python):
        places.append(str(Path(os.path.realpath(options.python)).parents[1]))
    read_only = [Path(place) for place in places if os.path.isabs(place) and place != "/usr"]
    shared = [
        directory for directory in (layout.workdir, layout.cache, layout.checkout, layout.ops_checkout) if directory
    ]
    return Sandbox(layout.root, layout.cache / "sandbox-home", shared, read_only)


def _wheel_version(spec: BuildSpec, resolved: Resolved) -> str:
    options = spec.options
    public = spec.base_version
    if options.dev_date:
        public += f".dev{options.dev_date}"
    if spec.layout.checkout:
        return f"{public}+{options.device}.develop"
    # A leading letter, since an id of digits alone would lose its zeros as a version.
    return f"{public}+{options.device}.b{_build_id(spec, resolved)}"


def _build_id(spec: BuildSpec, resolved: Resolved) -> str:
    """Tells builds apart by what went into them. Paths and job counts have no part in it."""
    options = spec.options
    sources = [pin for pin in (resolved.source, resolved.ops, resolved.onednn) if pin]
    pins = [(pin.identity, pin.submodules_digest, pin.edits_digest) for pin in sources]
    patches = [patch.content for patch in resolved.patches]
    parts = {
        "sources": pins,
        "patches": patches,
        "distro": spec.distro.name,
        "toolchain": spec.toolchain and (spec.toolchain.name, spec.toolchain.version),
        "arch": spec.arch,
        "pti": spec.pti,
        "profile": options.profile,
        "variables": sorted(options.set_),
        "files": list(named_files(spec).values()),
        "own_recipe": spec.own_recipe,
        "portable": options.portable,
        "pip_runtime": spec.pip_runtime,
    }
    return short_digest({name: part for name, part in parts.items() if part})[:8]
