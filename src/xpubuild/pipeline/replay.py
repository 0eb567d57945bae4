"""Builds what a lock file records. The file may come from a stranger, and this machine may differ."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import msgspec

from xpubuild.errors import UsageError
from xpubuild.files import DATA, printable, short_digest
from xpubuild.formats.lock import LockedSource, Package, read_lock
from xpubuild.formats.pins import Pin
from xpubuild.host.facts import host_facts
from xpubuild.host.git import try_git
from xpubuild.host.packages import MANAGERS
from xpubuild.pipeline.patches import read_patch
from xpubuild.spec import recipes
from xpubuild.spec.build_spec import BuildSpec
from xpubuild.spec.options import checked
from xpubuild.spec.places import OPS_FOLDER, is_url
from xpubuild.spec.source import is_commit
from xpubuild.spec.tables import Table
from xpubuild.spec.toolchain import METHODS
from xpubuild.stages.context import Build, Resolved

# Not --test, which is a command, nor any option that names a program or a recipe file.
_TAKEN = (
    "distro",
    "torch",
    "device",
    "driver",
    "pti",
    "arch",
    "profile",
    "set",
    "with",
    "portable",
    "sandbox",
    "dev-date",
)
_PLAIN = re.compile(r"[A-Za-z0-9_][\w.+!=-]*")
_KEYWORDS = ("sample", "distro")


class Replay:
    def __init__(self, path: Path, own_choices: Table) -> None:
        self.path, self.lock = path, read_lock(path)
        self.overridden = {name: value for name, value in own_choices.items() if name not in ("lock", "bundle", "test")}
        lock = self.lock
        packages = lock.python_packages | (
            lock.toolchain.packages if lock.toolchain and lock.toolchain.method == "conda" else {}
        )
        words = [lock.version, *packages, *(package.version for package in packages.values())]
        words += [str(lock.options.get("distro")), str(lock.options.get("torch"))]
        pins = [source.pin for source in (lock.source, lock.ops) if source]
        commits = [
            *(commit for pin in pins for commit in pin.commits.values()),
            *(item.commit for item in lock.repositories),
        ]
        commits += filter(None, (companion.get("commit") for companion in lock.companions.values()))
        wrong = [word for word in words if not _PLAIN.fullmatch(word) or recipes.is_recipe_file(word)]
        if wrong := wrong + [commit for commit in commits if not is_commit(commit)]:
            raise UsageError(f"{path} holds {wrong[0]!r} where a name, version or commit belongs.", "Do not trust it.")
        self.digest = short_digest(list(self.strange_parts()))

    def options(self) -> Table:
        lock = self.lock
        values = {name: value for name, value in lock.options.items() if name in _TAKEN}
        if "source" not in self.overridden:
            values["source"] = _location(lock.source)
            if lock.source.pin.commits and "ref" not in self.overridden:
                values["ref"] = lock.source.pin.identity
        if ops := self._ops():
            values["xpu-ops"] = _location(ops) + (f"@{ops.pin.identity}" if ops.pin.commits else "")
        if lock.toolchain and lock.toolchain.method in METHODS:
            values["toolchain"] = lock.toolchain.method
        if lock.python and values["distro"] in recipes.names("distros"):
            series = ".".join(map(str, recipes.numbers(lock.python)[:2]))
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
        toolchain = lock.toolchain
        same_conda = (
            toolchain and spec.toolchain and (toolchain.method, toolchain.version) == ("conda", spec.toolchain.version)
        )
        return replace(
            found,
            source=lock.source.pin if same_source else found.source,
            ops=ops.pin if ops and found.ops and found.ops.identity == ops.pin.identity else found.ops,
            patches=(*lock.patches, *own_patches),
            version=lock.version if same_build else "",
            python_packages={}
            if "python" in self.overridden
            else {name: item.version for name, item in lock.python_packages.items()},
            conda_packages=tuple(f"{name}={item.version}" for name, item in toolchain.packages.items())
            if toolchain and same_conda
            else (),
            checksums=toolchain.checksums if toolchain else {},
            companions={name: companion.get("commit", "") for name, companion in lock.companions.items()},
        )

    def strange_parts(self) -> Iterator[str]:
        """All in the lock that would run as code, and is not the recipes' own."""
        lock = self.lock
        release = recipes.release(recipes.release_name(str(lock.options["torch"])))
        for label, source, usual in (
            ("source", lock.source, release.url),
            ("torch-xpu-ops", self._ops(), release.ops_url),
        ):
            if source is None:
                continue
            # On GitHub, a commit of any fork can be fetched through upstream's address.
            other_commit = (
                source.pin.commits
                and source.pin.identity != release.commit
                and (label == "source" or lock.ops or source.location != usual)
            )
            if source.location not in (*_KEYWORDS, usual) or other_commit:
                yield f"{label}: {_location(source)} at {source.pin.identity}"
            for path, commit in source.pin.commits.items():
                if path:
                    yield f"{label}: submodule {path} at {commit}"
            for name, edit in source.pin.edits.items():
                yield f"{label}: {'an edit to' if edit.mode else 'the removal of'} {name}" + _excerpt(edit.content)
        shipped = {read_patch(path).content for path in (DATA / "patches").glob("*/*.patch")}
        yield from (
            f"patch {patch.name}" + _excerpt(patch.content) for patch in lock.patches if patch.content not in shipped
        )
        variables = lock.options.get("set", [])
        yield from (
            printable(f"variable {item}") for item in (variables if isinstance(variables, list) else [variables])
        )
        usual_packages = {
            re.split(r"[^\w-]", name)[0]
            for name in (*release.build_tools, *release.requirements, *release.mkl, *_DEPENDENCIES)
        }
        if others := sorted({name.replace("_", "-") for name in lock.python_packages} - usual_packages):
            yield f"Python packages: {', '.join(others)}"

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


# What the recipes' own requirements bring along.
_DEPENDENCIES = (
    *("certifi", "charset-normalizer", "exceptiongroup", "idna", "markupsafe", "mpmath", "patchelf"),
    *("pathspec", "pip", "scikit-build-core", "tomli", "urllib3"),
)


def _brief(item: msgspec.Struct) -> str:
    return " ".join(
        re.sub(r"^([0-9a-f]{12})[0-9a-f]+$", r"\1", value) for value in msgspec.structs.astuple(item) if value
    )


def _location(source: LockedSource) -> str:
    """A local checkout of the lock's author may not be here, but the place that it was cloned from may."""
    location = source.location
    if source.remote and not (
        os.path.isdir(location) and not try_git("-C", location, "cat-file", "-e", source.pin.identity).code
    ):
        location = source.remote
    # The author's credentials were left out.
    return location.replace("://***@", "://")


def _excerpt(content: bytes) -> str:
    lines = printable(content.decode(errors="replace")).splitlines()
    more = [f"... and {len(lines) - 200} more lines (digest {short_digest(content)})"] if len(lines) > 200 else []
    return "".join(f"\n    {line}" for line in lines[:200] + more)
