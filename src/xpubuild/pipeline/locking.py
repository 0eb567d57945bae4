"""Writes a build's lock file from what is known so far."""

from pathlib import Path
from typing import TypeVar

import msgspec

from xpubuild.files import update_file
from xpubuild.formats.lock import Compiler, Lock, LockedRepository, LockedSource, LockedToolchain, Package, encode
from xpubuild.formats.pins import Pin
from xpubuild.host.checkout import origin_of
from xpubuild.host.facts import host_facts
from xpubuild.redact import without_credentials
from xpubuild.spec.places import OPS_FOLDER, is_url
from xpubuild.spec.source import Origin
from xpubuild.stages.context import Build

T = TypeVar("T")


def write_lock(build: Build, stale: set[str]) -> None:
    """`stale` stages have checkpoints from other inputs, which must not be recorded."""
    spec, options, resolved = build.spec, build.options, build.resolved

    def result(stage: str) -> dict[str, object]:
        return {} if stage in stale else build.checkpoints.result(stage)

    def found(stage: str, key: str, kind: type[T], empty: T) -> T:
        return msgspec.convert(result(stage).get(key, empty), kind)

    python = found("python", "version", str, "")
    toolchain = (
        None
        if spec.toolchain is None
        else LockedToolchain(
            name=spec.toolchain.name,
            version=spec.toolchain.version,
            method=spec.toolchain.method,
            packages=found("toolchain", "packages", dict[str, Package], {}),
            checksums=found("toolchain", "checksums", dict[str, str], {}),
        )
    )
    ops_origin = spec.ops or Origin("checkout", str(Path(spec.source.location, OPS_FOLDER)))
    programs = found("env", "programs", dict[str, Compiler], {})
    lock = Lock(
        version=build.version,
        options={
            "distro": spec.distro.name,
            "torch": spec.release.version,
            "device": options.device,
            "driver": options.driver,
            "pti": spec.pti,
            "arch": ",".join(spec.arch) or "none",
            "profile": options.profile,
            "set": [without_credentials(item) for item in options.set_],
            "with": list(options.with_),
            "portable": options.portable,
            "sandbox": spec.sandboxed and not options.sandbox_root,
            **({"dev-date": options.dev_date} if options.dev_date else {}),
        },
        variables={name: without_credentials(value) for name, value in spec.variables.environment.items()},
        source=_source(spec.source, options.source, resolved.source),
        ops=_source(ops_origin, options.xpu_ops, resolved.ops) if resolved.ops else None,
        repositories=[
            LockedRepository(*row) for row in found("source", "repositories", list[tuple[str, str, str]], [])
        ],
        source_date_epoch=found("source", "epoch", int, 0) or None,
        patches=list(resolved.patches),
        toolchain=toolchain,
        compilers={name: program for name, program in programs.items() if program.identity},
        host=host_facts().identity,
        driver=next((name for name, stream in spec.distro.streams.items() if stream == spec.stream), ""),
        system_packages=found("system", "packages", dict[str, Package], {}),
        python=python,
        python_packages=found("python", "packages", dict[str, Package], {}),
        companions=msgspec.convert(result("companions"), dict[str, dict[str, str]]) if options.with_ else {},
    )
    update_file(spec.layout.lock_file, encode(lock).decode())


def _source(origin: Origin, keyword: str, pin: Pin) -> LockedSource:
    if origin.kind == "builtin":
        return LockedSource(location=keyword, pin=pin)
    is_local_clone = origin.kind in ("checkout", "git") and not is_url(origin.location)
    remote = origin_of(Path(origin.location)) if is_local_clone else ""
    return LockedSource(location=without_credentials(origin.location), remote=without_credentials(remote), pin=pin)
