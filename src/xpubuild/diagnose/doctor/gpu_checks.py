"""The GPU, its driver, and ocloc. Building needs no GPU, so only ocloc can fail a check."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from xpubuild.diagnose.doctor.check import Check, not_yet, presence, verdict
from xpubuild.environment.build import Build
from xpubuild.provision.ocloc import FetchedOcloc
from xpubuild.resolve.arch import is_usable
from xpubuild.resolve.build_spec import BuildSpec
from xpubuild.resolve.facts import HostFacts
from xpubuild.resolve.gpu_names import gpu_by_id
from xpubuild.resolve.toolchain import Toolchain
from xpubuild.system import facts
from xpubuild.system.gpus import windows_loader
from xpubuild.system.machine import Machine
from xpubuild.system.ocloc import known_targets


def gpu_checks(spec: BuildSpec, host: HostFacts, root: Path = Path("/")) -> Iterator[Check]:
    """`root` has the devices. A sandbox has a driver of its own."""
    gpu = _gpu_check(spec, host)
    yield gpu
    if spec.windows:
        fix = f"Install Intel's driver from {spec.distro.host_driver}"
        yield presence("driver", windows_loader(), windows_loader().exists(), fix, "warn")
        yield from _two_gpus_checks(spec, host)
        return
    if spec.sandboxed:
        yield from _driver_checks(spec, facts.driver_stream(spec.layout.root), spec.layout.root)
    else:
        yield from _driver_checks(spec, host.driver_stream(), root)
    if host.wsl:
        fix = f"On Windows, run `wsl --update` and install Intel's driver: {spec.distro.host_driver}"
        yield presence("gpu-access", "/dev/dxg", (root / "dev/dxg").exists(), fix, "warn")
    else:
        yield from _render_node_checks(spec, root, has_gpu=gpu.status == "ok")


def _gpu_check(spec: BuildSpec, host: HostFacts) -> Check:
    names, has_usable = [], False
    for device_id in dict.fromkeys(host.gpu_ids()):
        gpu = gpu_by_id(device_id)
        if gpu is None:
            names.append(f"8086:{device_id}")
            continue
        names.append(gpu.family)
        has_usable |= is_usable(gpu, spec.release)
    if has_usable:
        return Check("gpu", "ok", ", ".join(names))
    detail = f"none that PyTorch {spec.release.version} supports"
    if names:
        detail += f" ({', '.join(names)})"
    return Check("gpu", "warn", detail, "Try the wheel where there is one: xpubuild verify --wheel FILE")


def _two_gpus_checks(spec: BuildSpec, host: HostFacts) -> Iterator[Check]:
    kinds = {gpu.integrated for gpu in map(gpu_by_id, host.gpu_ids()) if gpu}
    if spec.release.mixes_up_windows_gpus and kinds == {True, False}:
        detail = f"beside an integrated GPU, PyTorch {spec.release.version} cannot multiply matrices on a card"
        yield Check("two-gpus", "warn", detail, "Disable the integrated GPU in the Device Manager, or use --torch 2.7.")


def _driver_checks(spec: BuildSpec, stream: str | None, root: Path) -> Iterator[Check]:
    if stream is None and spec.stream:
        yield not_yet("driver", "no GPU driver yet; the build installs its user space", "system")
        return
    if stream is None:
        fix = "Install your distro's Level Zero driver (libze1, libze-intel-gpu1) to run on a GPU."
        yield Check("driver", "warn", "no GPU driver, and this build installs none", fix)
        return
    yield Check("driver", "ok", f"Level Zero is installed ({stream or 'unknown'} stream), and will be kept")
    if (root / "usr/include/level_zero/ze_api.h").exists():
        yield Check("level-zero-headers", "ok", "installed")
    else:
        detail = "missing; Triton compiles against them at run time"
        yield Check("level-zero-headers", "warn", detail, "xpubuild build --with triton --until system")


def _render_node_checks(spec: BuildSpec, root: Path, has_gpu: bool) -> Iterator[Check]:
    nodes = sorted(root.glob("dev/dri/renderD*"))
    if any(os.access(node, os.R_OK | os.W_OK) for node in nodes):
        yield Check("render-group", "ok", f"you can open {nodes[0]}")
    elif nodes:
        fix = 'sudo gpasswd -a "$USER" render && newgrp render'
        yield Check("render-group", "warn", f"you cannot open {nodes[0]}", fix)
    elif has_gpu:
        fix = f"In a container, add --device /dev/dri. Else: {spec.distro.kernel_driver or 'use Linux 6.2 or later'}"
        yield Check("render-group", "warn", "the GPU has no /dev/dri/renderD* node", fix)


def ocloc_check(build: Build) -> Check:
    spec = build.spec
    if not spec.ocloc_targets:
        return Check("ocloc", "ok", "not needed without AOT targets")
    if spec.windows:
        return Check("ocloc", "ok", "comes with the toolchain")
    fetched = FetchedOcloc.for_build(build)
    if fetched:
        packages = fetched.in_cache()
        if packages is None:
            return not_yet("ocloc", f"not fetched yet; the build takes it from Debian's {fetched.recipe.suite}", "env")
        return _targets_check(spec, Machine(), fetched.program(packages))
    ocloc = build.machine.which("ocloc")
    if ocloc is None:
        return _missing_ocloc(spec)
    return _targets_check(spec, build.machine, ocloc)


def _missing_ocloc(spec: BuildSpec) -> Check:
    if spec.stream:
        return not_yet("ocloc", "not installed yet; the build installs it", "system")
    install = "Install Intel's compute runtime, or use --distro debian13 --sandbox"
    if spec.distro.streams:
        install = "xpubuild build --driver auto --no-pti --until system"
    fix = f"{install}; or build without AOT: xpubuild build {spec.without_aot}"
    names = ",".join(target.name for target in spec.ocloc_targets)
    return Check("ocloc", "fail", f"not installed, and AOT for {names} needs it", fix)


def _targets_check(spec: BuildSpec, machine: Machine, ocloc: Path) -> Check:
    known = known_targets(machine, ocloc, machine.environment())
    targets = spec.ocloc_targets
    unknown = [target.name for target in targets if known.isdisjoint([target.name, *target.aliases])]
    if not unknown:
        return Check("ocloc", "ok", f"{ocloc} knows {', '.join(target.name for target in targets)}")
    # Only a warning: ocloc takes some names that its help leaves out, and `probe` will know for sure.
    fix = "Install a newer driver, or choose others: xpubuild build --arch pvc"
    return Check("ocloc", "warn", f"{ocloc} does not list {', '.join(unknown)}", fix)


def loader_checks(toolchain: Toolchain, machine: Machine) -> Iterator[Check]:
    """An old Level Zero loader makes torch see no GPU, and says nothing of why."""
    pattern = "lib/lib*_level_zero.so*"
    adapters = [*toolchain.root.glob(pattern), *toolchain.root.glob(f"{toolchain.recipe.marker}/{pattern}")]
    if not adapters or not facts.has_driver():
        return
    env = {**machine.environment(), "LD_LIBRARY_PATH": str(adapters[0].parent), "LC_ALL": "C"}
    listing = machine.capture(["ldd", "-r", str(adapters[0])], env).everything
    missing = re.findall(r"undefined symbol: (ze[A-Z]\w+)", listing)
    detail = f"the loader lacks {missing[0]}" if missing else "the loader has all that SYCL needs"
    yield verdict("level-zero", not missing, detail, "Upgrade the package libze1 or level-zero.", "warn")
