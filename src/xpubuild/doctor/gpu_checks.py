"""The GPU, its driver, and ocloc. Building needs no GPU, so only ocloc can fail a check."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from xpubuild.doctor.check import Check, verdict
from xpubuild.host import facts
from xpubuild.host.machine import Machine
from xpubuild.host.ocloc import known_targets
from xpubuild.spec.arch import gpu_by_id, is_usable
from xpubuild.spec.build_spec import BuildSpec
from xpubuild.spec.facts import HostFacts


def gpu_checks(spec: BuildSpec, host: HostFacts, root: Path = Path("/")) -> Iterator[Check]:
    gpus = {number: gpu_by_id(number) for number in host.gpu_ids()}
    usable = [gpu for gpu in gpus.values() if gpu and is_usable(gpu, spec.release)]
    names = ", ".join(gpu.family if gpu else f"8086:{number}" for number, gpu in gpus.items())
    detail = (
        names if usable else f"none that PyTorch {spec.release.version} supports" + (f" ({names})" if names else "")
    )
    yield verdict("gpu", bool(usable), detail, "Try the wheel where there is one: xpubuild verify --wheel FILE", "warn")
    if spec.windows:
        fix = f"Install Intel's driver from {spec.distro.host_driver}"
        loader = Path(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "ze_loader.dll")
        yield verdict(
            "driver", loader.exists(), f"{loader} is {'there' if loader.exists() else 'missing'}", fix, "warn"
        )
        return
    stream = host.driver_stream()
    if stream is not None:
        yield Check("driver", "ok", f"Level Zero is installed ({stream or 'unknown'} stream), and will be kept")
        headers = (root / "usr/include/level_zero/ze_api.h").exists()
        detail = "installed" if headers else "missing; Triton compiles against them at run time"
        yield verdict("level-zero-headers", headers, detail, "xpubuild build --with triton --until system", "warn")
    elif spec.stream:
        yield Check(
            "driver",
            "warn",
            "no GPU driver yet; the build installs its user space",
            "xpubuild build --until system --yes",
        )
    else:
        fix = "Install your distro's Level Zero driver (libze1, libze-intel-gpu1) to run on a GPU."
        yield Check("driver", "warn", "no GPU driver, and this build installs none", fix)
    if host.wsl:
        there = (root / "dev/dxg").exists()
        fix = f"On Windows, run `wsl --update` and install Intel's driver: {spec.distro.host_driver}"
        yield verdict("gpu-access", there, f"/dev/dxg is {'there' if there else 'missing'}", fix, "warn")
    elif nodes := sorted(root.glob("dev/dri/renderD*")):
        open_to_us = any(os.access(node, os.R_OK | os.W_OK) for node in nodes)
        detail = f"you can{'' if open_to_us else 'not'} open {nodes[0]}"
        yield verdict("render-group", open_to_us, detail, 'sudo gpasswd -a "$USER" render && newgrp render', "warn")
    elif usable:
        fix = f"In a container, add --device /dev/dri. Else: {spec.distro.kernel_driver or 'use Linux 6.2 or later'}"
        yield Check("render-group", "warn", "the GPU has no /dev/dri/renderD* node", fix)


def ocloc_checks(spec: BuildSpec, machine: Machine) -> Iterator[Check]:
    if not spec.targets:
        yield Check("ocloc", "ok", "not needed without AOT targets")
        return
    if spec.windows:
        yield Check("ocloc", "ok", "comes with the toolchain")
        return
    ocloc = machine.which("ocloc")
    if ocloc is None:
        if spec.stream:
            yield Check(
                "ocloc", "warn", "not installed yet; the build installs it", "xpubuild build --until system --yes"
            )
        else:
            install = (
                "xpubuild build --driver auto --no-pti --until system"
                if spec.distro.streams
                else "Install Intel's compute runtime"
            )
            fix = f"{install}; or build without AOT: xpubuild build --arch none"
            yield Check("ocloc", "fail", f"not installed, and AOT for {','.join(spec.arch)} needs it", fix)
        return
    known = known_targets(machine, ocloc, machine.environment())
    # Only a warning: ocloc takes some names that its help leaves out, and `probe` will know for sure.
    unknown = [target.name for target in spec.targets if not known & {target.name, *target.aliases}]
    detail = f"{ocloc} does not list {', '.join(unknown)}" if unknown else f"{ocloc} knows {', '.join(spec.arch)}"
    yield verdict(
        "ocloc", not unknown, detail, "Install a newer driver, or choose others: xpubuild build --arch pvc", "warn"
    )


def loader_checks(spec: BuildSpec, machine: Machine) -> Iterator[Check]:
    """An old Level Zero loader makes torch see no GPU, and says nothing of why."""
    assert spec.toolchain is not None
    root = spec.toolchain.root
    adapters = [
        path
        for folder in ("lib", f"{spec.toolchain.recipe.marker}/lib")
        for path in root.glob(f"{folder}/lib*_level_zero.so*")
    ]
    if adapters and facts.has_driver():
        env = {**machine.environment(), "LD_LIBRARY_PATH": str(adapters[0].parent), "LC_ALL": "C"}
        missing = re.findall(
            r"undefined symbol: (ze[A-Z]\w+)", machine.capture(["ldd", "-r", str(adapters[0])], env).everything
        )
        detail = f"the loader lacks {missing[0]}" if missing else "the loader has all that SYCL needs"
        yield verdict("level-zero", not missing, detail, "Upgrade the package libze1 or level-zero.", "warn")
