"""The wrapper, and installs outside the checkout. test_provisioning.py installs the wheel as an ordinary user."""

import shutil

import pytest
from harness import ROOT, Tool, commit, git, require, script, sh


@pytest.fixture
def clone(tmp_path):
    require("git")
    folder = tmp_path / "a clone"
    shutil.copytree(
        ROOT, folder, ignore=shutil.ignore_patterns(".venv", ".git", ".*_cache", ".hypothesis", "work", "__pycache__")
    )
    return folder


def test_invokew_installs_once(clone, tmp_path):
    first, second = (sh(clone / "invokew", "plan", "--distro", "sles15", cwd=tmp_path) for _ in range(2))
    assert "Installing" in first.stderr and second.stderr == "" and "zypper" in second.stdout
    assert sh(clone / "invokew", "build", "--bogus", check=False).returncode == 2


def test_invokew_without_a_fitting_python_names_the_command(clone, tmp_path):
    for name in ("dirname", "cksum"):
        script(tmp_path / "bin" / name, f'#!/bin/sh\nexec {shutil.which(name)} "$@"\n')
    script(tmp_path / "bin/python3", "#!/bin/sh\nexit 1\n")
    done = sh(clone / "invokew", "build", env={"PATH": str(tmp_path / "bin")}, check=False)
    assert done.returncode == 3 and "python" in done.stderr.splitlines()[-1] and not (clone / ".venv").exists()


@pytest.mark.parametrize(("python", "origin"), [("python=3.10", "wheel"), ("python>=3.13", "git")])
def test_an_install_builds_the_sample_in_any_folder(can_build, cache, own_wheel, clone, tmp_path, python, origin):
    require("micromamba")
    prefix = tmp_path / "python"
    sh("micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge", "--prefix", prefix, python, "pip")
    git(clone, "init", "--quiet")
    commit(clone)
    sh(prefix / "bin/pip", "install", "--no-compile", own_wheel if origin == "wheel" else f"git+{clone.as_uri()}")
    shutil.rmtree(clone)
    tool = Tool(tmp_path / "user", cache, program=(prefix / "bin/xpubuild",))
    assert tool.build("--source", "sample", "--device", "cpu")["wheel"]
    assert "no task `lint`" in tool.run("lint", code=2).stderr
    complete = (
        "source <(xpubuild --print-completion-script bash); COMP_WORDS=(xpubuild build --dis); "
        'COMP_CWORD=2; _complete_xpubuild xpubuild --dis; echo "${COMPREPLY[@]}"'
    )
    assert sorted(sh("bash", "-c", complete, env={"PATH": f"{prefix}/bin:/usr/bin"}).stdout.split()) == [
        "--distcc",
        "--distro",
    ]
