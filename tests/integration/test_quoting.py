"""Users' text stays text in each language that we write. cmd is in test_windows.py."""

import json
import os

import pytest
from harness import require, sh
from hypothesis import given, settings
from hypothesis import strategies as st

from xpubuild import quoting
from xpubuild.environment.script import Script

HARD = "$`'\"\\%&!^*?[]{}();#<>|~ é日‘’“”"
VALUES = st.lists(
    st.text(st.sampled_from(HARD) | st.characters(min_codepoint=32, codec="utf-8"), min_size=1), min_size=1, max_size=40
)


def script_with(values):
    """A script that uses each value in a variable and in a directory of LIST, and the variables it should leave."""
    directories = list(dict.fromkeys(f"/{value.replace(':', '')}" for value in values))
    variables = {f"V{number}": value for number, value in enumerate(values)}
    script = Script("A test", windows=False, variables=variables, first={"LIST": directories})
    expected = {**variables, "LIST": ":".join([*directories, "old"])}
    return script, expected


@pytest.mark.parametrize("shell", ["bash", "dash", "zsh"])
@settings(max_examples=25, deadline=None, derandomize=True)
@given(VALUES)
def test_posix_shells(tmp_path_factory, shell, values):
    require(shell)
    described, expected = script_with(values)
    file = tmp_path_factory.getbasetemp() / f"{shell}.sh"
    file.write_text(described.text("bash"))
    output = sh(shell, "-euc", f". {file}; . {file}; env -0", env={"PATH": os.environ["PATH"], "LIST": "old"}).stdout
    found = dict(row.split("=", 1) for row in output.split("\0") if row)
    assert {name: found[name] for name in expected} == expected


@settings(max_examples=4, deadline=None, derandomize=True)
@given(VALUES)
def test_powershell(tmp_path_factory, powershell, values):
    described, expected = script_with([HARD, *values])
    file = tmp_path_factory.getbasetemp() / "env.ps1"
    file.write_text(described.text("powershell"))
    found = json.loads(
        powershell(f". {file}; . {file}; [Environment]::GetEnvironmentVariables() | ConvertTo-Json", LIST="old")
    )
    assert {name: found[name] for name in expected} == expected


def test_cmake(tmp_path):
    require("cmake")
    (tmp_path / "x.cmake").write_text(f'set(x {quoting.cmake(HARD + "${CMAKE_VERSION}")})\nfile(WRITE out "${{x}}")\n')
    sh("cmake", "-P", "x.cmake", cwd=tmp_path)
    assert (tmp_path / "out").read_text() == HARD + "${CMAKE_VERSION}"


def test_a_hard_workdir_comes_out_exactly_or_is_refused(tool, powershell, tmp_path):
    require("shellcheck")
    workdir = tmp_path / "a b$HOME%PATH%&'\"é"
    for shell, name in (("bash", "env.sh"), ("powershell", "env.ps1")):
        (tmp_path / name).write_text(
            tool.run("env", "--distro", "ubuntu22", "--workdir", workdir, "--shell", shell).stdout
        )
    sh("shellcheck", tmp_path / "env.sh")
    assert sh("bash", "-euc", f'. {tmp_path}/env.sh; echo "$VIRTUAL_ENV"').stdout == f"{workdir}/venv\n"
    assert powershell(f". {tmp_path}/env.ps1 3>$null; $env:VIRTUAL_ENV") == f"{workdir}/venv\n"
    assert "cmd cannot hold" in tool.run("env", "--distro", "windows", "--workdir", workdir, code=2).stderr
    assert "separates directories" in tool.run("env", "--distro", "ubuntu22", "--workdir", "/a:b", code=2).stderr
