"""Lists where this machine cannot match a lock file."""

from collections.abc import Iterator

from xpubuild.cache.identity import host_compiler
from xpubuild.config.flags import flag_name
from xpubuild.config.kinds import TOOLCHAIN_METHODS
from xpubuild.config.user_options import UserOptions
from xpubuild.environment.build import Build
from xpubuild.environment.host_programs import host_compilers
from xpubuild.pipeline.lock.comparing import INSTALLED, brief, compare
from xpubuild.pipeline.lock.replay import Replay
from xpubuild.provision.packages import Provisioner
from xpubuild.provision.toolchains.base import kind_named
from xpubuild.redact import HIDDEN
from xpubuild.system.facts import host_facts
from xpubuild.system.pythons import version_of
from xpubuild.wording import some_of
from xpubuild.workdir.lock import Lock, Package


def differences_before(replay: Replay, build: Build) -> Iterator[str]:
    """What can be seen to differ before anything is installed."""
    lock, spec = replay.lock, build.spec
    for attribute, value in replay.overridden.values.items():
        yield f"{_as_typed(attribute, value)} overrides it"
    yield from replay.unmatched_settings(spec)
    for name in replay.missing_secrets():
        yield f"{name} held a secret, which no lock file keeps; give it with --set"
    if any(HIDDEN in test for test in spec.options.test):
        yield "a test held a secret, which no lock file keeps; give the tests again with --test"
    yield from _source(replay, build.resolved.source.identity)
    if lock.host != host_facts().identity and not spec.sandboxed:
        yield f"the host was {lock.host}, and is {host_facts().identity}"
    if lock.toolchain and spec.toolchain:
        was, now = (f"{item.name} {item.version} ({item.method})" for item in (lock.toolchain, spec.toolchain))
        if was != now:
            yield f"the toolchain was {was}, and is {now}"
    if build.can_inspect_system and spec.distro.manager:
        yield from _system_packages(lock, build)
    if build.can_inspect_system and not spec.windows:
        yield from _gcc_and_python(lock, build)


def _source(replay: Replay, found: str) -> Iterator[str]:
    pin = replay.lock.source.pin
    if pin.identity == found:
        return
    if "source" not in replay.overridden:
        yield f"the source was {pin.identity}, and is {found or 'unknown'}"
    elif pin.edits:
        edits = some_of(pin.edits)
        yield f"its edits to {edits} are left out, since your source is not at their commit, {pin.identity}"


def _as_typed(attribute: str, value: object) -> str:
    words = UserOptions(**{attribute: value}).without_secrets().as_flags()
    if not words:
        return f"turning off --{flag_name(attribute)}"
    return " ".join(words)


def _system_packages(lock: Lock, build: Build) -> Iterator[str]:
    wanted, toolchain = dict(lock.system_packages), lock.toolchain
    if toolchain and toolchain.method in TOOLCHAIN_METHODS and kind_named(toolchain.method).installs_system_packages:
        wanted |= toolchain.packages
    installed = Provisioner(build).described(list(wanted))
    for name, package in wanted.items():
        if name not in installed:
            yield f"{name} was {package.version}, and will be whatever the repositories have now"
        elif not _is_same(package, installed[name]):
            yield f"{name} was {brief(package)}, and is {brief(installed[name])}"


def _is_same(locked: Package, installed: Package) -> bool:
    # A package without files has no checksum.
    return locked.version == installed.version and installed.sha256 in ("", locked.sha256)


def _gcc_and_python(lock: Lock, build: Build) -> Iterator[str]:
    machine = build.machine
    locked, found = (
        lock.compilers.get("host"),
        host_compiler(machine, host_compilers(build)["g++"], machine.environment()),
    )
    if locked and found.version and locked.identity != found.identity:
        yield f"gcc was another build, of {locked.version}; this is {found.version}"
    python = version_of(machine, build.python.path)
    if lock.python and python and python != lock.python:
        yield f"Python was {lock.python}, and is {python}"


def differences_after(old: Lock, new: Lock) -> Iterator[str]:
    """What only showed once it was installed, by comparing with this build's own lock file."""
    return (str(each) for each in compare(old, new) if each.kind in INSTALLED and each.old and each.new)
