"""Whether this host has an Intel GPU that a wheel must be able to use."""

import os
from collections.abc import Mapping
from pathlib import Path

from xpubuild.config.schema import Gpu
from xpubuild.resolve.arch import is_supported
from xpubuild.resolve.build_spec import BuildSpec
from xpubuild.resolve.gpu_names import gpu_by_id
from xpubuild.system import facts

# With one of these, the user chooses the devices, and may have chosen none.
_SELECTORS = ("ONEAPI_DEVICE_SELECTOR", "ZE_AFFINITY_MASK")


def windows_loader() -> Path:
    return Path(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32", "ze_loader.dll")


def gpu_that_must_work(spec: BuildSpec, system: Path, env: Mapping[str, str], host: Path = Path("/")) -> Gpu | None:
    """`system` is the root that the wheel runs in, and `host` the one that has the devices."""
    if spec.toolchain is None or any(name in env for name in _SELECTORS):
        return None
    if spec.windows and not windows_loader().exists():
        return None
    if not spec.windows and not facts.has_driver(system):
        return None
    for device_id in _reachable_gpu_ids(spec, host):
        gpu = gpu_by_id(device_id)
        if gpu is None or not is_supported(gpu, spec.release):
            continue
        if spec.windows or gpu.family not in spec.release.windows_only_gpus:
            return gpu
    return None


def _reachable_gpu_ids(spec: BuildSpec, host: Path) -> list[str]:
    if spec.windows or (host / "dev/dxg").exists():
        return list(facts.host_facts().gpu_ids())
    # In a container, the bus also lists the GPUs that were not passed in.
    ids = []
    for node in sorted(host.glob("dev/dri/renderD*")):
        device = host / "sys/class/drm" / node.name / "device"
        is_intels = (device / "vendor").is_file() and (device / "vendor").read_text().strip() == "0x8086"
        if is_intels and os.access(node, os.R_OK | os.W_OK):
            ids.append((device / "device").read_text().strip().removeprefix("0x"))
    return ids
