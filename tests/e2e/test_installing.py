"""The wrapper, and the console script. test_provisioning.py installs the project as an ordinary user."""

import os
import shutil
import sys
from pathlib import Path

import pytest
from harness import copy_of_project, require, script, sh


@pytest.fixture
def clone(tmp_path):
    return copy_of_project(tmp_path / "a clone")


@pytest.fixture
def without_pip(tmp_path):
    """An environment whose Python is as Debian's is without python3-venv."""
    require("apt-get", "dpkg-deb")
    for name in ("python3", "python", *(f"python3.{minor}" for minor in range(10, 15))):
        script(
            tmp_path / "bin" / name, f'#!/bin/sh\ncase "$*" in *ensurepip*) exit 1;; esac\nexec {sys.executable} "$@"\n'
        )
    return {**os.environ, "PATH": f"{tmp_path / 'bin'}:{os.environ['PATH']}"}


def test_invokew_installs_once_even_with_a_python_that_has_no_pip(clone, without_pip, tmp_path):
    hook = tmp_path / "apt.conf"
    hook.write_text(f'APT::Update::Pre-Invoke {{ "touch {tmp_path}/hook-ran"; }};')
    env = {**without_pip, "APT_CONFIG": str(hook), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    first, second = (sh(clone / "invokew", "plan", "--distro", "sles15", cwd=tmp_path, env=env) for _ in range(2))
    assert "Installing" in first.stderr and second.stderr == "" and "zypper" in second.stdout
    for leftover in (tmp_path / "hook-ran", tmp_path / "cache/pip", clone / ".venv/borrowed"):
        assert not leftover.exists()
    assert "Run `./invokew build` first" in sh("./invokew", "shell", cwd=clone, check=False).stderr
    assert sh(clone / "invokew", "build", "--bogus", check=False).returncode == 2


def test_invokew_names_the_package_when_apt_has_no_pip(clone, without_pip, tmp_path):
    no_sources = tmp_path / "apt.conf"
    no_sources.write_text('Dir::Etc::SourceList "/dev/null"; Dir::Etc::SourceParts "/dev/null";')
    done = sh(clone / "invokew", "--version", env={**without_pip, "APT_CONFIG": str(no_sources)}, check=False)
    assert done.returncode == 3
    assert "python3-pip-whl" in done.stderr and "could not fetch pip" in done.stderr


def test_invokew_without_a_fitting_python_names_the_command(clone, tmp_path):
    for name in ("dirname", "cksum"):
        script(tmp_path / "bin" / name, f'#!/bin/sh\nexec {shutil.which(name)} "$@"\n')
    script(tmp_path / "bin/python3", "#!/bin/sh\nexit 1\n")
    done = sh(clone / "invokew", "build", env={"PATH": str(tmp_path / "bin")}, check=False)
    assert done.returncode == 3 and "python" in done.stderr.splitlines()[-1] and not (clone / ".venv").exists()


def test_the_console_script_completes_flags_and_has_no_development_tasks(tool):
    programs = Path(sys.executable).parent
    tool.program = (programs / "xpubuild",)
    assert "no task `lint`" in tool.run("lint", code=2).stderr
    complete = (
        "source <(xpubuild --print-completion-script bash); COMP_WORDS=(xpubuild build --dis); "
        'COMP_CWORD=2; _complete_xpubuild xpubuild --dis; echo "${COMPREPLY[@]}"'
    )
    offered = sh("bash", "-c", complete, env={"PATH": f"{programs}:/usr/bin"}).stdout
    assert sorted(offered.split()) == ["--distcc", "--distro"]
