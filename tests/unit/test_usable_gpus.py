"""When `verify` insists that torch sees a GPU. The directories imitate the kernel's /dev and /sys."""

import pytest

from xpubuild.system.gpus import gpu_that_must_work

MAX_1550, UHD_630 = "0x0bd5", "0x3e92"


@pytest.fixture
def host(tmp_path):
    def make(device=MAX_1550, vendor="0x8086", node=True, driver=True):
        root = tmp_path / "host"
        files = {
            "sys/class/drm/renderD128/device/vendor": f"{vendor}\n",
            "sys/class/drm/renderD128/device/device": f"{device}\n",
        }
        if node:
            files["dev/dri/renderD128"] = ""
        if driver:
            files["usr/lib/x86_64-linux-gnu/libze_intel_gpu.so.1"] = ""
            files["usr/lib/x86_64-linux-gnu/libze_loader.so.1"] = ""
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        return root

    return make


def test_a_supported_gpu_with_its_driver_must_work(spec_for, host):
    root = host()
    assert gpu_that_must_work(spec_for(), root, {}, root).family == "Data Center GPU Max"


@pytest.mark.parametrize("lack", [{"device": UHD_630}, {"vendor": "0x10de"}, {"node": False}, {"driver": False}])
def test_a_gpu_that_torch_cannot_use_is_not_demanded(spec_for, host, lack):
    root = host(**lack)
    assert gpu_that_must_work(spec_for(), root, {}, root) is None


def test_no_gpu_is_demanded_of_a_cpu_build_or_when_the_user_chooses_the_devices(spec_for, host):
    root = host()
    assert gpu_that_must_work(spec_for(device="cpu"), root, {}, root) is None
    assert gpu_that_must_work(spec_for(), root, {"ONEAPI_DEVICE_SELECTOR": "opencl:cpu"}, root) is None
