"""Writes a build's lock file from what is known so far."""

from collections.abc import Collection
from typing import Any

import msgspec

from xpubuild.config.options import BUILD_FLAGS
from xpubuild.config.user_options import UserOptions
from xpubuild.environment.build import Build
from xpubuild.files import update_file
from xpubuild.redact import shown_value
from xpubuild.resolve.build_spec import BuildSpec
from xpubuild.source.kinds.base import source_kind
from xpubuild.source.ops import own_clone
from xpubuild.store import encode_stored
from xpubuild.system.facts import host_facts
from xpubuild.workdir.lock import Compiler, Lock, LockedRepository, LockedSource, LockedToolchain
from xpubuild.workdir.results import Results


def write_lock(build: Build, stale: Collection[str]) -> None:
    """`stale` stages have checkpoints from other inputs, which must not be recorded."""
    lock = lock_of(build, Results(build.layout.workdir, stale))
    update_file(build.layout.lock_file, encode_stored(lock).decode())


def lock_of(build: Build, results: Results) -> Lock:
    spec, resolved = build.spec, build.resolved
    source, env, python = results.source(), results.env(), results.python()
    return Lock(
        version=build.version,
        notices=spec.notices,
        options=_options(spec),
        variables={name: shown_value(name, value) for name, value in spec.variables.environment.items()},
        own_recipe=spec.own_recipe,
        source=source_kind(spec.source).locked(resolved.source),
        ops=_ops(build),
        onednn=source_kind(spec.onednn).locked(resolved.onednn) if spec.onednn and resolved.onednn else None,
        repositories=[LockedRepository(*row) for row in source.repositories],
        clones=source.clones,
        source_packages=source.packages,
        source_date_epoch=source.epoch or None,
        patches=list(resolved.patches),
        toolchain=_toolchain(spec, results),
        ocloc_packages=env.ocloc_packages,
        compilers={name: Compiler(item.version, item.identity) for name, item in env.programs.items() if item.identity},
        host=host_facts().identity,
        driver=next((name for name, stream in spec.distro.streams.items() if stream == spec.stream), ""),
        system_packages=results.system().packages,
        python=python.version,
        python_packages=python.packages,
        companions=msgspec.to_builtins(results.companions()),
        suites=[suite.without_secrets() for suite in spec.options.suite.values()],
    )


def _options(spec: BuildSpec) -> dict[str, Any]:
    """Every option that is declared as locked, with what the recipe or the host chose where the user did not."""
    decided = UserOptions(**vars(spec.options)).changed(
        distro=spec.distro.name,
        torch=spec.release.version,
        pti=spec.pti,
        arch=spec.arch_list,
        sandbox=spec.sandboxed and not spec.options.sandbox_root,
    )
    public, options = decided.without_secrets().values, {}
    for flag in BUILD_FLAGS:
        if not flag.locked:
            continue
        value = public[flag.attribute]
        if isinstance(value, tuple):
            options[flag.name] = list(value)
        elif value not in ("", None):
            options[flag.name] = value
    return options


def _ops(build: Build) -> LockedSource | None:
    if build.resolved.ops is None:
        return None
    return source_kind(build.spec.ops or own_clone(build.spec)).locked(build.resolved.ops)


def _toolchain(spec: BuildSpec, results: Results) -> LockedToolchain | None:
    if spec.toolchain is None:
        return None
    installed = results.toolchain()
    return LockedToolchain(
        name=spec.toolchain.name,
        version=spec.toolchain.version,
        method=spec.toolchain.method,
        packages=installed.packages,
        checksums=installed.checksums,
        pti_packages=installed.pti_packages,
    )
