"""Writes a build's lock file from what is known so far."""

from pathlib import Path
from typing import TypeVar

import msgspec

from xpubuild.buildenv.build import Build
from xpubuild.files import update_file
from xpubuild.formats.lock import Compiler, Lock, LockedRepository, LockedSource, LockedToolchain
from xpubuild.formats.pins import Pin
from xpubuild.host.checkout import origin_of
from xpubuild.host.facts import host_facts
from xpubuild.redact import without_credentials
from xpubuild.spec.places import OPS_FOLDER, is_url
from xpubuild.spec.source import Origin
from xpubuild.stored import encode_stored
from xpubuild.workdir.results import Fetched, Installed, Tools, Venv

T = TypeVar("T")


def write_lock(build: Build, stale: set[str]) -> None:
    """`stale` stages have checkpoints from other inputs, which must not be recorded."""
    spec, options, resolved = build.spec, build.options, build.resolved

    def result(stage: str, kind: type[T]) -> T | None:
        found = {} if stage in stale else build.checkpoints.result(stage)
        return msgspec.convert(found, kind) if found else None

    fetched, venv, tools = result("source", Fetched), result("python", Venv), result("env", Tools)
    toolchain = None
    if chosen := spec.toolchain:
        installed = result("toolchain", Installed) or Installed()
        toolchain = LockedToolchain(
            name=chosen.name,
            version=chosen.version,
            method=chosen.method,
            packages=installed.packages,
            checksums=installed.checksums,
        )
    ops_origin = spec.ops or Origin("checkout", str(Path(spec.source.location, OPS_FOLDER)))
    programs = tools.programs if tools else {}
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
        repositories=[LockedRepository(*row) for row in fetched.repositories] if fetched else [],
        source_date_epoch=fetched.epoch if fetched else None,
        patches=list(resolved.patches),
        toolchain=toolchain,
        compilers={name: Compiler(item.version, item.identity) for name, item in programs.items() if item.identity},
        host=host_facts().identity,
        driver=next((name for name, stream in spec.distro.streams.items() if stream == spec.stream), ""),
        system_packages=(result("system", Installed) or Installed()).packages,
        python=venv.version if venv else "",
        python_packages=venv.packages if venv else {},
        companions=result("companions", dict[str, dict[str, str]]) or {},
    )
    update_file(spec.layout.lock_file, encode_stored(lock).decode())


def _source(origin: Origin, keyword: str, pin: Pin) -> LockedSource:
    if origin.kind == "builtin":
        return LockedSource(location=keyword, pin=pin)
    is_local_clone = origin.kind in ("checkout", "git") and not is_url(origin.location)
    remote = origin_of(Path(origin.location)) if is_local_clone else ""
    return LockedSource(location=without_credentials(origin.location), remote=without_credentials(remote), pin=pin)
