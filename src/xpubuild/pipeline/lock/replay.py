"""Builds what a lock file records."""

from dataclasses import replace
from pathlib import Path

from msgspec import structs

from xpubuild.config import recipes
from xpubuild.config.kinds import TOOLCHAIN_METHODS
from xpubuild.config.options import BY_NAME
from xpubuild.config.places import OPS_DIRECTORY, is_url
from xpubuild.config.suites import by_name
from xpubuild.config.tables import Table
from xpubuild.config.user_options import UserOptions
from xpubuild.config.values import checked
from xpubuild.environment.build import Resolved
from xpubuild.files import short_digest
from xpubuild.pipeline.lock.trust import claims_of, location_of, refuse_false_names, release_of, untrusted_inputs
from xpubuild.redact import HIDDEN, shown_value
from xpubuild.resolve.build_spec import BuildSpec
from xpubuild.system.pythons import line_of
from xpubuild.workdir.lock import LockedSource, read_lock
from xpubuild.workdir.pins import Pin

# These say where the same build runs, so overriding them keeps the lock's version.
_PLACES = ("sandbox", "sandbox_root", "toolchain", "python")


class Replay:
    def __init__(self, path: Path, own_choices: UserOptions) -> None:
        self.path = path
        self.lock = read_lock(path)
        self.overridden = own_choices.without("lock", "bundle", "test")
        refuse_false_names(self.lock, path)
        self.untrusted_inputs = untrusted_inputs(self.lock, self._ops())
        self.claims = claims_of(self.lock, self._ops())
        # A workdir remembers this, so that its user is asked only once.
        self.digest = short_digest(self.untrusted_inputs + [str(claim) for claim in self.claims])

    def options(self) -> UserOptions:
        lock = self.lock
        values = {name: value for name, value in lock.options.items() if name in BY_NAME and BY_NAME[name].locked}
        values |= self._source_options()
        if lock.toolchain and lock.toolchain.method in TOOLCHAIN_METHODS:
            values["toolchain"] = lock.toolchain.method
            usual, version = recipes.toolchain(release_of(lock).toolchain), recipes.series_of(lock.toolchain.version)
            if version and lock.toolchain.version not in (usual.version, usual.conda):
                values["toolchain"] += f"@{version}"
        if self._has_unusual_python():
            values["python"] = line_of(lock.python)
        options = checked(values, self.path.parent, lambda flag: f"`{flag.name}` in the lock file")
        if lock.suites:
            options = options.changed(suite=by_name(lock.suites))
        if "set_" not in options:
            return options
        return options.changed(set_=tuple(item for item in options.options.set_ if not item.endswith(f"={HIDDEN}")))

    def missing_secrets(self) -> list[str]:
        """The variables whose values the lock left out, and that the user has not given again."""
        hidden = {name for name, value in self.lock.variables.items() if HIDDEN in value}
        return sorted(hidden - self.overridden.options.variables.keys())

    def unmatched_settings(self, spec: BuildSpec) -> list[str]:
        """Where the author's recipe, or their release of xpubuild gave the build something that ours does not."""
        # Any other choice of the user's is a difference already, and changes variables by itself.
        if self.overridden.without(*_PLACES, "set_"):
            return []
        unmatched = []
        if self.lock.own_recipe:
            unmatched.append("its author had a release recipe of their own; give that file to --torch")
        ours = spec.variables.environment
        told_apart = {*self.overridden.options.variables, *self.missing_secrets()}
        for name in sorted((self.lock.variables | ours).keys() - told_apart):
            was, now = self.lock.variables.get(name, "unset"), shown_value(name, ours.get(name, "unset"))
            if name not in ours:
                unmatched.append(f"{name} was {was}, and is unset")
            # A path in the venv differs from workdir to workdir.
            elif was != now and spec.layout.venv.as_posix() not in now:
                unmatched.append(f"{name} was {was}, and is {now}")
        return unmatched

    def _source_options(self) -> Table:
        source, ops = self.lock.source, self._ops()
        values = {}
        if "source" not in self.overridden:
            values["source"] = location_of(source)
            if source.pin.commits and "ref" not in self.overridden:
                values["ref"] = source.pin.identity
        if ops:
            values["xpu-ops"] = location_of(ops)
            if ops.pin.commits:
                values["xpu-ops"] += f"@{ops.pin.identity}"
        if onednn := self.lock.onednn:
            values["onednn"] = f"{location_of(onednn)}@{onednn.pin.identity}"
        return values

    def _has_unusual_python(self) -> bool:
        distro = self.lock.options["distro"]
        if not self.lock.python or distro not in recipes.names("distros"):
            return False
        usual = recipes.distro(self.overridden.options.distro or distro).python_version
        return line_of(self.lock.python) != usual

    def _ops(self) -> LockedSource | None:
        if "xpu_ops" in self.overridden:
            return None
        if self.lock.ops or "source" in self.overridden or "ref" in self.overridden:
            return self.lock.ops
        # xpu.txt may name a branch, which may have moved.
        for repository in self.lock.repositories:
            if repository.path == OPS_DIRECTORY and is_url(repository.url):
                return LockedSource(location=repository.url, pin=Pin.at(repository.commit))
        return None

    def resolved(self, found: Resolved, spec: BuildSpec) -> Resolved:
        """What was found on this machine, with all that the lock pins besides."""
        lock, ops = self.lock, self._ops()
        own_patches = [patch for patch in found.patches if not patch.shipped]
        resolved = replace(
            found,
            patches=(*lock.patches, *own_patches),
            toolchain=lock.toolchain,
            ocloc_packages=lock.ocloc_packages,
            companions={name: companion.get("commit", "") for name, companion in lock.companions.items()},
        )
        if found.source.identity == lock.source.pin.identity:
            resolved = replace(resolved, source=_with_own_edits(lock.source.pin, found.source))
            if not (self.overridden.without(*_PLACES) or self.unmatched_settings(spec)):
                resolved = replace(resolved, version=lock.version)
        if ops and found.ops and found.ops.identity == ops.pin.identity:
            resolved = replace(resolved, ops=_with_own_edits(ops.pin, found.ops))
        if "python" not in self.overridden:
            pins = {name: package.version for name, package in lock.python_packages.items()}
            resolved = replace(resolved, python_packages=pins)
        return resolved


def _with_own_edits(locked: Pin, found: Pin) -> Pin:
    """A checkout that the user names may be at the lock's commit, and have work of theirs."""
    return structs.replace(locked, commits=locked.commits | found.commits, edits=locked.edits | found.edits)
