"""Builds what a lock file records, and lists where this machine differs."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from xpubuild.buildenv.build import Build, Resolved
from xpubuild.files import short_digest
from xpubuild.formats.lock import LockedSource, Package, read_lock
from xpubuild.formats.pins import Pin
from xpubuild.host.facts import host_facts
from xpubuild.host.packages import MANAGERS
from xpubuild.lockfile.trust import location_of, refuse_false_names, strange_parts
from xpubuild.spec import recipes
from xpubuild.spec.build_spec import BuildSpec
from xpubuild.spec.options import checked
from xpubuild.spec.places import OPS_FOLDER, is_url
from xpubuild.spec.tables import Table
from xpubuild.spec.toolchain import METHODS

# Not --test, which is a command, nor any option that names a program or a recipe file.
_TAKEN = (
    *("distro", "torch", "device", "driver", "pti", "arch", "profile"),
    *("set", "with", "portable", "sandbox", "dev-date"),
)


class Replay:
    def __init__(self, path: Path, own_choices: Table) -> None:
        self.path, self.lock = path, read_lock(path)
        self.overridden = {name: value for name, value in own_choices.items() if name not in ("lock", "bundle", "test")}
        refuse_false_names(self.lock, path)
        self.digest = short_digest(list(self.strange_parts()))

    def options(self) -> Table:
        lock = self.lock
        values = {name: value for name, value in lock.options.items() if name in _TAKEN}
        if "source" not in self.overridden:
            values["source"] = location_of(lock.source)
            if lock.source.pin.commits and "ref" not in self.overridden:
                values["ref"] = lock.source.pin.identity
        if ops := self._ops():
            values["xpu-ops"] = location_of(ops) + (f"@{ops.pin.identity}" if ops.pin.commits else "")
        if lock.toolchain and lock.toolchain.method in METHODS:
            values["toolchain"] = lock.toolchain.method
        if lock.python and values["distro"] in recipes.names("distros"):
            series = recipes.series_of(lock.python)
            if series != recipes.distro(self.overridden.get("distro", values["distro"])).python_version:
                values["python"] = series
        return checked(values, self.path.parent, "`{}` in the lock file")

    def _ops(self) -> LockedSource | None:
        if self.lock.ops or self.overridden.keys() & {"xpu_ops", "source", "ref"}:
            return None if "xpu_ops" in self.overridden else self.lock.ops
        # xpu.txt may name a branch, which may have moved.
        for repository in self.lock.repositories:
            if repository.path == OPS_FOLDER and is_url(repository.url):
                return LockedSource(
                    location=repository.url, pin=Pin(identity=repository.commit, commits={"": repository.commit})
                )
        return None

    def resolved(self, spec: BuildSpec, found: Resolved) -> Resolved:
        lock, ops = self.lock, self._ops()
        same_source = found.source.identity == lock.source.pin.identity
        own_patches = tuple(patch for patch in found.patches if not patch.shipped)
        same_build = same_source and not self.overridden.keys() - {"sandbox", "sandbox_root", "toolchain", "python"}
        toolchain, conda_packages = lock.toolchain, {}
        if toolchain and spec.toolchain and (toolchain.method, toolchain.version) == ("conda", spec.toolchain.version):
            conda_packages = toolchain.packages
        python_packages = {} if "python" in self.overridden else lock.python_packages
        return replace(
            found,
            source=lock.source.pin if same_source else found.source,
            ops=ops.pin if ops and found.ops and found.ops.identity == ops.pin.identity else found.ops,
            patches=(*lock.patches, *own_patches),
            version=lock.version if same_build else "",
            python_packages={name: item.version for name, item in python_packages.items()},
            conda_packages=tuple(f"{name}={item.version}" for name, item in conda_packages.items()),
            checksums=toolchain.checksums if toolchain else {},
            companions={name: companion.get("commit", "") for name, companion in lock.companions.items()},
        )

    def strange_parts(self) -> Iterator[str]:
        return strange_parts(self.lock, self._ops())

    def mismatches(self, build: Build) -> Iterator[str]:
        """What can be seen to differ before anything is installed."""
        lock, spec, machine = self.lock, build.spec, build.machine
        for name, value in self.overridden.items():
            yield f"--{name.strip('_').replace('_', '-')} {value} overrides it"
        if lock.source.pin.identity != build.resolved.source.identity and "source" not in self.overridden:
            yield f"the source was {lock.source.pin.identity}, and is {build.resolved.source.identity or 'unknown'}"
        if lock.host != host_facts().identity and not spec.sandboxed:
            yield f"the host was {lock.host}, and is {host_facts().identity}"
        if lock.toolchain and spec.toolchain:
            was, now = ((item.name, item.version, item.method) for item in (lock.toolchain, spec.toolchain))
            if was != now:
                yield "the toolchain was {} {} ({}), and is {} {} ({})".format(*was, *now)
        if spec.distro.manager and build.can_look:
            own = lock.toolchain.packages if lock.toolchain and lock.toolchain.method == "packages" else {}
            wanted = lock.system_packages | own
            installed = MANAGERS[spec.distro.manager].described(machine, wanted)
            for name, package in wanted.items():
                if name not in installed:
                    yield f"{name} was {package.version}, and will be whatever the repositories have now"
                elif (found := Package(**installed[name])) != package:
                    yield f"{name} was {_brief(package)}, and is {_brief(found)}"
        if build.can_look and not spec.windows:
            from xpubuild.cache.identity import host_compiler
            from xpubuild.host.pythons import version_of

            compiler = host_compiler(machine, build.environment.host_compilers()["g++"], machine.environment())
            if (locked := lock.compilers.get("host")) and compiler.version and locked.identity != compiler.identity:
                yield f"gcc was another build, of {locked.version}; this is {compiler.version}"
            if lock.python and (python := version_of(machine, build.python.path)) not in ("", lock.python):
                yield f"Python was {lock.python}, and is {python}"

    def later_mismatches(self, path: Path) -> Iterator[str]:
        """What only showed once it was installed, by comparing with this build's own lock file."""
        old, new = self.lock, read_lock(path)
        pairs: dict[str, list[Mapping[str, msgspec.Struct]]] = {
            "the compiler": [old.compilers, new.compilers],
            "the Python package": [old.python_packages, new.python_packages],
            "the toolchain package": [lock.toolchain.packages if lock.toolchain else {} for lock in (old, new)],
        }
        for label, (was, now) in pairs.items():
            for name in sorted(was.keys() & now.keys()):
                if was[name] != now[name]:
                    yield f"{label} {name} was {_brief(was[name])}, and is {_brief(now[name])}"


def _brief(item: msgspec.Struct) -> str:
    return " ".join(
        re.sub(r"^([0-9a-f]{12})[0-9a-f]+$", r"\1", value) for value in msgspec.structs.astuple(item) if value
    )
