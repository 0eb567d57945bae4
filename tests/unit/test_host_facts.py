"""Facts about the host, and the doctor's findings, that come from files alone."""

from pathlib import Path

import pytest
from doctor_support import spec_on, troubles, write
from harness import script

from xpubuild.diagnose.doctor import gpu_checks, host_checks
from xpubuild.diagnose.doctor.resource_checks import resource_checks
from xpubuild.files import GIGABYTE
from xpubuild.system import facts, resources


def test_gpus_are_read_from_sysfs(tmp_path):
    for slot, (vendor, kind, device) in enumerate(
        [("8086", "038000", "0bda"), ("10de", "030000", "2204"), ("8086", "020000", "15f3")]
    ):
        write(
            tmp_path / f"sys/bus/pci/devices/{slot}",
            {"vendor": f"0x{vendor}\n", "class": f"0x{kind}\n", "device": f"0x{device}\n"},
        )
    assert facts.sysfs_gpu_ids(tmp_path) == ("0BDA",)


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step\n",
            "sys/fs/cgroup/job/cpu.max": "50000 100000\n",
            "sys/fs/cgroup/job/step/cpu.max": "max 100000\n",
        }
        | {"sys/fs/cgroup/job/memory.max": "3000\n", "sys/fs/cgroup/job/memory.stat": "anon 1000\nfile 1900\n"},
        {"proc/self/cgroup": "4:memory:/job\n2:cpu,cpuacct:/job\n", "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "100000\n"}
        | {
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
            "sys/fs/cgroup/memory/job/memory.limit_in_bytes": "2000\n",
        },
    ],
    ids=["v2", "v1"],
)
def test_cgroup_limits_count(tmp_path, files):
    root = write(tmp_path, files)
    assert (resources.usable_cores(root), resources.usable_memory(root)) == (1, 2000)


def test_jobs_fit_memory_and_cores():
    assert [resources.fitting_jobs(32, size * GIGABYTE, 3) for size in (1, 16, 512)] == [1, 5, 32]


def test_a_sandbox_is_asked_for_its_own_driver(tmp_path):
    spec, host = spec_on("ubuntu 24.04", tmp_path, driver="rolling", sandbox=True, workdir=str(tmp_path / "work"))

    def driver():
        return next(check.detail for check in gpu_checks.gpu_checks(spec, host, tmp_path) if check.name == "driver")

    assert "no GPU driver" in driver()
    for name in ("libze_intel_gpu.so.1", "libze_loader.so.1"):
        script(spec.layout.root / "usr/lib/x86_64-linux-gnu" / name, "")
    assert "is installed" in driver()


def test_wsl2_checks(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "usable_memory", lambda: 2 * GIGABYTE)
    spec, host = spec_on("ubuntu 24.04", tmp_path, wsl=True, gpus=("56A0",), driver="rolling", workdir="/mnt/c/work")
    assert spec.distro.name == "wsl2"
    assert {"memory", "wsl-memory", "wsl-workdir"} <= troubles(resource_checks(spec, host, 1)).keys()
    assert troubles(gpu_checks.gpu_checks(spec, host, tmp_path)) == {"level-zero-headers": "warn", "gpu-access": "warn"}


@pytest.mark.parametrize(
    ("identity", "workdir", "status"),
    [
        ("windows 10.0.22631", "C:\\" + "w" * 41, "ok"),
        ("windows 10.0.22631", "C:\\" + "w" * 42, "fail"),
        ("windows 10.0.22631", "C:\\café", "fail"),
        ("debian 12", "/a;b", "fail"),
        ("debian 12", "/a b", "warn"),
    ],
)
def test_paths(tmp_path, identity, workdir, status):
    assert host_checks.path_check(spec_on(identity, Path("/cache"), workdir=workdir)[0]).status == status
