"""Facts about the host, and the doctor's findings."""

import os
from pathlib import Path

import pytest
from harness import script, stand_in_ocloc

from xpubuild.doctor import compiler_checks, gpu_checks, host_checks
from xpubuild.files import GIGABYTE
from xpubuild.host import facts, resources
from xpubuild.host.machine import Machine
from xpubuild.spec.build_spec import make_spec
from xpubuild.spec.facts import CheckoutFacts, HostFacts
from xpubuild.spec.options import Options


def write(root, files):
    for name, text in files.items():
        script(root / name, text)
    return root


def test_gpus_are_read_from_sysfs(tmp_path):
    for slot, (vendor, kind, device) in enumerate(
        [("8086", "038000", "0bda"), ("10de", "030000", "2204"), ("8086", "020000", "15f3")]
    ):
        write(
            tmp_path / f"sys/bus/pci/devices/{slot}",
            {"vendor": f"0x{vendor}\n", "class": f"0x{kind}\n", "device": f"0x{device}\n"},
        )
    assert facts.sysfs_gpu_ids(tmp_path) == ("0BDA",)


def test_gpus_are_read_from_windows_device_list(tmp_path, monkeypatch):
    script(
        tmp_path / "powershell.exe",
        "#!/bin/sh\nprintf '%s\\r\\n' 'PCI\\VEN_8086&DEV_56A0&SUBSYS_1' 'PCI\\VEN_10DE&DEV_2204'\n",
    )
    monkeypatch.setenv("PATH", str(tmp_path))
    assert facts.listed_gpu_ids() == ("56A0",)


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


def spec_on(identity, tmp_path, wsl=False, gpus=(), driver=None, **options):
    host = HostFacts(identity, wsl, tmp_path, tmp_path, lambda: gpus, lambda: driver)
    return make_spec(Options(**options), host, CheckoutFacts()), host


def troubles(checks):
    return {check.name: check.status for check in checks if check.status != "ok" and check.fix}


def test_wsl2_checks(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "usable_memory", lambda: 2 * GIGABYTE)
    spec, host = spec_on("ubuntu 24.04", tmp_path, wsl=True, gpus=("56A0",), driver="rolling", workdir="/mnt/c/work")
    assert spec.distro.name == "wsl2"
    assert {"memory", "wsl-memory", "wsl-workdir"} <= troubles(host_checks.resource_checks(spec, host, 1)).keys()
    assert troubles(gpu_checks.gpu_checks(spec, host, tmp_path)) == {"level-zero-headers": "warn", "gpu-access": "warn"}


@pytest.mark.parametrize(("version", "status"), [("7.5.0", "fail"), ("11.4.0", None), ("15.1.0", "warn")])
def test_gcc_versions(tmp_path, version, status):
    spec, host = spec_on("ubuntu 22.04", tmp_path)
    compiler = script(tmp_path / "g++", f"#!/bin/sh\necho {version}\n")
    assert troubles(compiler_checks.gcc_checks(spec, host, Machine(), compiler, tmp_path)).get("compiler") == status


def test_a_newer_gcc_without_its_headers(tmp_path):
    spec, host = spec_on("ubuntu 22.04", tmp_path)
    write(
        tmp_path,
        {
            "g++": "#!/bin/sh\necho 11.4.0\n",
            "usr/lib/gcc/x86_64-linux-gnu/12/crtbegin.o": "",
            "usr/lib/gcc/x86_64-w64-mingw32/13-win32/crtbegin.o": "",
        },
    )
    assert (
        list(compiler_checks.gcc_checks(spec, host, Machine(), tmp_path / "g++", tmp_path))[-1].fix
        == "sudo apt-get install libstdc++-12-dev"
    )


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


def test_doctor_gives_all_findings_at_once(tool, can_build, tmp_path):
    stand_in_ocloc(tmp_path / "bin", known="pvc")
    tool.env = {
        "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}",
        "ONEAPI_ROOT": "/opt/x",
        "CONDA_PREFIX": "/opt/y",
        "PIP_INDEX_URL": "http://127.0.0.1:1",
    }
    tool.settings({"conda-forge": "http://127.0.0.1:1/"})
    flags = ("--arch", "pvc,xe-lpg", "--set", "CXX=g++-3")
    checks = {check["name"]: check for check in tool.json("doctor", *flags, code=3)["checks"]}
    found = {name: checks[name]["status"] for name in ("os", "compiler", "ocloc", "oneapi", "conda", "server")}
    assert found == {
        "os": "ok",
        "compiler": "fail",
        "ocloc": "warn",
        "oneapi": "warn",
        "conda": "warn",
        "server": "fail",
    }
    assert all(check["fix"] for check in checks.values() if check["status"] != "ok")
    assert "server:" not in tool.run("doctor", "--offline", code=None).stdout
    assert "g++-3" in tool.run("build", "--yes", *flags, code=3).stderr
    assert not tool.work.exists() and not tool.cache.exists()


def test_the_alias_that_ocloc_knows_is_used(tool, toolchain, tmp_path):
    stand_in_ocloc(tmp_path / "bin", known="pvc dg2-g11")
    tool.env = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    tool.flags = ("--source", "sample", "--toolchain", toolchain)
    assert "2025.1" in tool.run("plan", *tool.flags, "--torch", "2.8", code=2).stderr
    tool.build("--arch", "a380,max1100", "--until", "env")
    assert tool.run("shell", "--command", "echo $TORCH_XPU_ARCH_LIST").stdout == "dg2-g11,pvc\n"
