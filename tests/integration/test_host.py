"""Facts about the host, and the doctor's findings."""

import os
import sys

import pytest
from doctor_support import spec_on, troubles, write
from harness import processes_in, script, sh, stand_in_ocloc, wait_for

from xpubuild.diagnose.doctor import compiler_checks
from xpubuild.system import facts
from xpubuild.system.machine import Machine


def test_gpus_are_read_from_windows_device_list(tmp_path, monkeypatch):
    script(
        tmp_path / "powershell.exe",
        "#!/bin/sh\nprintf '%s\\r\\n' 'PCI\\VEN_8086&DEV_56A0&SUBSYS_1' 'PCI\\VEN_10DE&DEV_2204'\n",
    )
    monkeypatch.setenv("PATH", str(tmp_path))
    assert facts.listed_gpu_ids() == ("56A0",)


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
    assert {tuple(check) for check in checks.values()} == {("name", "status", "detail", "fix")}
    offline = tool.json("doctor", *flags, "--offline", code=3)["checks"]
    assert {check["name"] for check in offline} == checks.keys() - {"server"}
    assert "g++-3" in tool.run("build", "--yes", *flags, code=3).stderr
    assert not tool.work.exists() and not tool.cache.exists()


def test_the_alias_that_ocloc_knows_is_used(tool, toolchain, tmp_path):
    stand_in_ocloc(tmp_path / "bin", known="pvc dg2-g11")
    tool.env = {"PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}
    tool.flags = ("--source", "sample", "--toolchain", toolchain)
    assert "2025.1" in tool.run("plan", *tool.flags, "--torch", "2.8", code=2).stderr
    tool.build("--arch", "a380,max1100", "--until", "env")
    assert tool.run("shell", "--command", "echo $TORCH_XPU_ARCH_LIST").stdout == "dg2-g11,pvc\n"


def test_a_bubblewrap_that_may_not_start_is_found_before_the_build(tool, tmp_path):
    # What it says on Ubuntu 24.04 (containers/bubblewrap#632).
    script(tmp_path / "bin/bwrap", "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2\nexit 1\n")
    tool.env["PATH"] = f"{tmp_path / 'bin'}:{os.environ['PATH']}"
    checks = tool.json("doctor", "--offline", "--distro", "debian13", "--sandbox", code=3)["checks"]
    bwrap = next(check for check in checks if check["name"] == "bwrap")
    assert bwrap["status"] == "fail" and "AppArmor" in bwrap["fix"]


def test_the_watchdog_ends_a_killed_runs_processes_whatever_files_lie_in_its_directory(tmp_path):
    script(tmp_path / "psutil.py", "raise SystemExit")
    killed = """import os, subprocess
from xpubuild.system import leftovers
with leftovers.owning("a-mark"), open(os.devnull, "w") as null:
    subprocess.Popen(["sleep", "60"], env=os.environ | leftovers.mark(), stdout=null, stderr=null)
    os._exit(0)
"""
    sh(sys.executable, "-I", "-c", killed, cwd=tmp_path)
    wait_for(lambda: not processes_in(tmp_path), seconds=30)
