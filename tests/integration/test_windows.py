"""xpubuild on Windows Python, under Wine. Visual Studio, git and Intel's installers are mocks."""

import io
import json
import os
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import requires
from pathlib import Path

import distlib
import pytest
import tomli_w
from faulty_server import Fault, FaultyServer, File
from harness import FAR_SERVERS, conda_create, copy_of_project, edit, processes_in, ran, require, sh, wait_for
from hypothesis import given, settings
from hypothesis import strategies as st
from windows_mocks import MINGW, LinuxPrograms

from xpubuild.config import recipes
from xpubuild.environment.script import Script
from xpubuild.files import short_digest

PYTHON = r"C:\python\python.exe"
STUDIO = r"C:\Program Files\Microsoft Visual Studio\2022\BuildTools"
ONEAPI = r"C:\Program Files (x86)\Intel\oneAPI"
# No git for Windows is to be had here, so these builds leave out the two stages that need it.
WITHOUT_GIT = """
import xpubuild.pipeline.run as run, xpubuild.__main__ as program
stages_of = run.stages_of
run.stages_of = lambda build: [stage for stage in stages_of(build) if stage.name not in ("source", "patch")]
program.main()
"""


def exe(code):
    """A real Windows program that runs this Python code."""
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        zipped.writestr("__main__.py", code)
    return (Path(distlib.__file__).parent / "t64.exe").read_bytes() + f"#!{PYTHON}\r\n".encode() + archive.getvalue()


class Wine:
    def __init__(self, prefix):
        self.c = prefix / "drive_c"
        keep = ("PATH", "HOME", "PIP_CERT", "PIP_INDEX_URL", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")
        self.env = {name: os.environ[name] for name in keep if name in os.environ}
        self.env |= {"WINEPREFIX": str(prefix), "WINEDEBUG": "-all", "LANG": "C.UTF-8", "WINEPATH": r"C:\python;C:\git"}
        self.env["WINEDLLOVERRIDES"] = "mscoree,mshtml="
        # Linux puts the heap of Debian's Wine anywhere in a gigabyte that holds an address which Windows programs need.
        # About one process in 8,000 would die as it starts. Some containers refuse to turn the randomness off.
        self.program = ["setarch", "--addr-no-randomize", "wine"]
        if sh(*self.program[:-1], "true", check=False).returncode:
            self.program = ["wine"]

    def path(self, windows_path):
        return self.c / windows_path[3:].replace("\\", "/")

    def write(self, windows_path, content):
        self.path(windows_path).parent.mkdir(parents=True, exist_ok=True)
        self.path(windows_path).write_bytes(
            content if isinstance(content, bytes) else content.replace("\n", "\r\n").encode()
        )

    def run(self, *argv, code=0):
        done = sh(*self.program, *argv, env=self.env, cwd=self.c, check=False, input="")
        assert code is None or done.returncode == code, done.stdout[-3000:] + done.stderr[-3000:]
        return done

    def start(self, *argv):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.PIPE}
        return subprocess.Popen([*self.program, *argv], env=self.env, cwd=self.c, **streams)

    def holder_of(self, workdir):
        return json.loads(self.path(rf"{workdir}\.xpubuild.holder").read_text())["pid"]

    def kill_holder_of(self, workdir):
        self.run(PYTHON, "-c", f"import os; os.kill({self.holder_of(workdir)}, 9)")

    def xpubuild(self, *words, code=0):
        return self.run(PYTHON, "-c", WITHOUT_GIT, *words, code=code)


@pytest.fixture(scope="module")
def wine(once, own_wheel, tmp_path_factory):
    require("wine")
    needed = [name for name in requires("xpubuild") if "extra ==" not in name]

    def fetch(directory):
        conda_create(directory, "python=3.11", platform="win-64")
        flags = ["--platform=win_amd64", "--python-version=3.11", "--only-binary=:all:", "--no-compile"]
        sh(
            sys.executable,
            "-m",
            "pip",
            "install",
            *flags,
            "--target",
            directory / "Lib/site-packages",
            *needed,
            "colorama",
        )

    wine = Wine(tmp_path_factory.mktemp("wine"))
    # A server that stays spares each command Wine's start-up.
    subprocess.run(["wineserver", "--persistent"], env=wine.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    subprocess.run(
        [*wine.program, "winecfg", "/v", "win10"], env=wine.env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    shutil.copytree(once(f"windows-python-{short_digest(needed)}", fetch), wine.c / "python")
    for library in wine.c.glob("python/Library/bin/*.dll"):
        shutil.copy(library, wine.c / "python/DLLs")
    zipfile.ZipFile(own_wheel).extractall(wine.c / "python/Lib/site-packages")
    wine.write(r"C:\git\git.exe", exe("raise SystemExit(1)"))
    wine.write(r"C:\Program Files (x86)\Microsoft Visual Studio\Installer\vswhere.exe", exe(f"print({STUDIO!r})"))
    wine.write(
        rf"{STUDIO}\VC\Auxiliary\Build\vcvarsall.bat",
        f'set "VCVARS=%*"\nset "PATH={STUDIO}\\VC\\Tools\\MSVC\\14.42.34433;%PATH%"\n',
    )
    with LinuxPrograms(wine.c) as wine.linux:
        for toolset in ("14.42.34433", "14.44.35207"):
            wine.write(rf"{STUDIO}\VC\Tools\MSVC\{toolset}\cl.exe", exe(wine.linux.cl))
        yield wine
    sh("wineserver", "--kill", env=wine.env, check=False)
    shutil.rmtree(wine.c, ignore_errors=True)


def installer(files):
    return exe(f"""
import pathlib, subprocess, sys
assert sys.argv[1:4] == ["--action=install", "--eula=accept", "--silent"]
for name, content in {files!r}.items():
    path = pathlib.Path({ONEAPI!r}, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
""")


def test_doctor_and_plan(wine):
    doctor = wine.xpubuild("doctor", "--offline", "--json", code=None)
    checks = json.loads(doctor.stdout)["checks"]
    assert doctor.returncode == (3 if any(check["status"] == "fail" for check in checks) else 0)
    found = {check["name"]: check for check in checks}
    assert found["os"]["status"] == "ok" and found["compiler"]["detail"] == f"MSVC 14.42.34433 in {STUDIO}"
    assert {"git", "path"} <= found.keys() and "symlinks" not in found
    assert found["long-paths"]["status"] == "warn"
    assert "over 259 characters" in wine.xpubuild("build", "--yes", "--offline", "--torch", "2.6", code=3).stderr
    plan = json.loads(wine.run(PYTHON, "-m", "xpubuild", "plan", "--json").stdout)
    assert (plan["distro"], plan["arch"]) == ("windows", ["ats-m150", "lnl-m", "mtl-u", "mtl-h"])
    assert r'cd /d "C:\xpubuild\pytorch" && python setup.py build --cmake --cmake-only' in plan["stages"][7]["commands"]
    assert "52" in wine.xpubuild("build", "--yes", "--workdir", "C:\\" + "w" * 50, code=3).stderr


def test_downloads_installers_the_environment_and_resume(wine):
    icx = exe(
        "import sys; print('Intel(R) oneAPI DPC++/C++ Compiler 2024.1.4' if '--version' in sys.argv else sys.argv[1:])"
    )
    bundle = {
        "pytorch-gpu-dev-0.5/oneapi-vars.bat": b'if not defined VCVARS exit /b 254\r\nset "CMPLR_ROOT=%~dp0."\r\n',
        "pytorch-gpu-dev-0.5/bin/icx.exe": icx,
        "ocloc/2024.2/env/vars.bat": b'set "OCLOC_ROOT=%~dp0"\r\n',
    }
    installers = recipes.toolchain("pytorch-gpu-dev-0.5").installers["windows"]
    files = {
        "/bundle.exe": File(installer(bundle)),
        "/pti.exe": File(installer({"pti/0.9/env/vars.bat": b"set PTI_ROOT=1\r\n"})),
    }
    with FaultyServer() as server:
        server.files = files
        mirrors = dict.fromkeys(FAR_SERVERS, r"C:\unreachable")
        mirrors |= {
            installers.compiler.url: f"{server.address}/bundle.exe",
            installers.pti.url: f"{server.address}/pti.exe",
        }
        wine.write(r"C:\xpubuild.toml", tomli_w.dumps({"mirrors": mirrors}))
        flags = ("build", "--source", "sample", "--pti", "--until", "env", "--json")
        assert "installs for all users" in wine.xpubuild(*flags, code=3).stderr
        server.faults += [Fault(status=404), Fault(status=404)]
        assert json.loads(wine.xpubuild(*flags, "--yes", code=1).stdout)["failed_stage"] == "toolchain"
        server.faults[:] = [Fault(drop_after=1000)]
        resumed = json.loads(wine.xpubuild(*flags, "--yes").stdout)
    assert [stage["name"] for stage in resumed["stages"] if stage["action"] == "run"] == ["toolchain", "env"]
    wine.path(r"C:\xpubuild\pytorch").mkdir()
    seen = dict(line.split("=", 1) for line in wine.xpubuild("shell", "--command", "set").stdout.splitlines())
    assert seen["VCVARS"] == "x64 -vcvars_ver=14.42" and seen["PTI_ROOT"] == "1" and "OCLOC_ROOT" in seen
    assert (seen["CMAKE_EXE_LINKER_FLAGS"], seen["USE_KINETO"]) == ("/FORCE:MULTIPLE", "0")
    assert seen["PATH"].startswith(r"C:\xpubuild\venv\Scripts;C:\git;")
    link = wine.run(
        r"C:\xpubuild\env\wrappers\sycl.exe", "-fsycl-targets=spir64_gen,spir64", "-Xs", "-device pvc", "-o", "x"
    )
    assert link.stdout.strip() == "['-fsycl-targets=spir64', '-o', 'x']"


@pytest.mark.long
def test_the_sample_is_killed_in_compile_and_resumes_to_a_verified_wheel(wine, copy_sample, tmp_path, monkeypatch):
    require(MINGW)
    source = shutil.copytree(copy_sample(tmp_path / "sample") / "main", wine.c / "sample", ignore=lambda *_: [".git"])
    # MSVC's libraries have no prefix.
    edit(source / "CMakeLists.txt", "add_library(c10", 'set(CMAKE_SHARED_LIBRARY_PREFIX "")\nadd_library(c10')
    # A git and a cache in the profile of a user whose name no batch file can hold.
    wine.write("C:\\Zoë\\git\\git.exe", exe(wine.linux.git))
    monkeypatch.setitem(wine.env, "WINEPATH", "C:\\python;C:\\Zoë\\git")
    monkeypatch.setitem(wine.env, "PIP_COMPILE", "0")
    tool = (PYTHON, "-m", "xpubuild")
    place = ("--workdir", r"C:\whole", "--cache-dir", "C:\\Zoë\\cache")
    build = (*tool, "build", *place, "--source", r"C:\sample", "--device", "cpu", "--json")

    wine.linux.hangs_at = "sum.cpp"
    with wine.start(*build) as first:
        wait_for(lambda: wine.linux.is_hanging.is_set() or first.poll() is not None, 900)
        assert first.poll() is None, first.stdout.read().decode()
        wine.kill_holder_of(r"C:\whole")
    wait_for(lambda: not processes_in(wine.c / "whole"), 30)

    wine.linux.hangs_at = None
    result = json.loads(wine.run(*build).stdout)
    assert ran(result) == ["compile", "wheel", "verify"] and result["wheel"].endswith("-win_amd64.whl")
    assert "minitorch/lib/c10.dll" in zipfile.ZipFile(wine.path(result["wheel"])).namelist()
    assert json.loads(wine.path(result["lock"]).read_text())["compilers"]["host"]["version"] == "19.42.34433"
    assert ran(json.loads(wine.run(*build).stdout)) == [] and wine.linux.compiled.count("sum.cpp") == 1
    assert wine.run(*tool, "shell", *place, "--command", "git --version").stdout.startswith("git version")


def test_a_read_only_file_is_removed(wine):
    wine.write(r"C:\tmp_pack_1", "")
    code = (
        "import pathlib, xpubuild.files as f; pack = pathlib.Path('C:/tmp_pack_1'); pack.chmod(0o444); f.remove(pack)"
    )
    wine.run(PYTHON, "-c", code)
    assert not (wine.c / "tmp_pack_1").exists()


def test_a_command_line_that_cannot_start_is_named(wine):
    code = "from xpubuild.system import process; print(process.capture('\"C:/no such.exe\" /c', {'A': '1'}).errors)"
    assert wine.run(PYTHON, "-c", code).stdout.startswith('"C:/no such.exe" /c: ')


def test_the_lock_and_the_end_of_a_process_tree(wine):
    # A Python that answers for its version, but hangs, with a child, when it is to make the venv.
    hanging = f"""
import subprocess, sys, time
if "venv" not in sys.argv:
    sys.exit(print("3.11.0"))
subprocess.Popen([{PYTHON!r}, "-c", "open('C:/hanging', 'w').close(); import time; time.sleep(600)", "grandchild"])
time.sleep(600)
"""
    wine.write(r"C:\slow\python.exe", exe(hanging))
    flags = [
        "build",
        "--source",
        "sample",
        "--device",
        "cpu",
        "--workdir",
        r"C:\held",
        "--python",
        r"C:\slow\python.exe",
    ]
    with wine.start(PYTHON, "-c", WITHOUT_GIT, *flags) as build:
        wait_for(lambda: (wine.c / "hanging").exists() or build.poll() is not None)
        assert processes_in("grandchild"), build.stdout.read()
        holder = wine.holder_of(r"C:\held")
        assert f"process {holder}" in wine.xpubuild(*flags, code=4).stderr
        wine.kill_holder_of(r"C:\held")
        wait_for(lambda: not processes_in("grandchild"), 30)
    status = json.loads(wine.xpubuild("status", "--workdir", r"C:\held", "--json").stdout)
    assert not status["running"] and status["stages"][4]["state"] == "interrupted"


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.lists(st.text(st.sampled_from("ab $%&'^()<>|=,~#"), min_size=1), max_size=20))
def test_cmd_keeps_text_as_text(wine, values):
    variables = {f"V{number}": f"{value}." for number, value in enumerate(["a b $x %PATH% & 'q' ^", *values])}
    wine.write(r"C:\quoting.bat", Script("A test", True, variables=variables).text("cmd").encode())
    found = dict(
        line.split("=", 1) for line in wine.run("cmd", "/c", r"call C:\quoting.bat && set V").stdout.splitlines()
    )
    assert {name: found[name] for name in variables} == variables


def test_a_script_from_another_host_finds_visual_studio(wine, tool):
    workdir = r"C:\a b$x%OS%&'y"
    wine.write(r"C:\env.bat", tool.run("env", "--distro", "windows", "--workdir", workdir).stdout)
    found = dict(
        line.split("=", 1)
        for line in wine.run("cmd", "/c", r"call C:\env.bat >nul && call C:\env.bat >nul && set").stdout.splitlines()
    )
    assert (found["VIRTUAL_ENV"], found["VS2022INSTALLDIR"], found["VCVARS"]) == (rf"{workdir}\venv", STUDIO, "x64")
    assert found["PATH"].count(workdir) == 1


@pytest.mark.long
def test_invokew_cmd(wine, monkeypatch):
    copy_of_project(wine.c / "a clone")
    # Compiling every dependency to bytecode would take longer under Wine than all the rest.
    monkeypatch.setitem(wine.env, "PIP_COMPILE", "0")
    wrapper = r"C:\a clone\invokew.cmd"
    first = wine.run("cmd", "/c", wrapper, "recipes", "--json")
    assert "Installing" in first.stderr and "windows" in [item["name"] for item in json.loads(first.stdout)["distros"]]
    assert "Installing" not in wine.run("cmd", "/c", wrapper, "plan", "--distro", "nonsense", code=2).stderr
