"""The sample with AOT, through the oldest Python, CMake, git and ccache at once."""

import json
import os
import re
from pathlib import Path

import pytest
import tomli_w
from harness import ROOT, Tool, cache_that_borrows, conda_create, one_kernel, script, sh

from xpubuild.config import recipes
from xpubuild.testing import ids

RELEASE = recipes.release(recipes.versions()[0])
PYTHON = re.search(r">=([\d.]+)", RELEASE.python)[1]
# The recipes allow 3.19, but they take CMake from PyPI, which has no 3.19.
CMAKE = "3.20.2"
# The first that takes its settings from the environment.
GIT = "2.31.0"
# No registry has 4.4 or 4.5. Like those, 4.3 stores nothing from a compiler that writes to standard output.
# It lacks only the statistics log, for which xpubuild would pass it over if it gave its true version.
CCACHE = "4.3"


@pytest.fixture(scope="module")
def oldest(can_build, once):
    def install(directory):
        directory.mkdir()
        for name, version in (("python", PYTHON), ("git", GIT), ("ccache", CCACHE)):
            conda_create(directory / name, f"{name}={version}")

    return once("oldest", install)


def test_ocloc_runs_once_and_a_second_link_runs_none(
    oldest, toolchain, ocloc, cpu_runtime, cache, copy_sample, tmp_path
):
    programs, runs = tmp_path / "bin", tmp_path / "runs"
    script(programs / "ocloc", f'#!/bin/sh\ncase "$*" in *-spirv_input*) echo >>{runs};; esac\nexec {ocloc} "$@"\n')
    as_oldest = '[ "$1" = --version ] && exec echo ccache version 4.4'
    script(programs / "ccache", f'#!/bin/sh\n{as_oldest}\nexec {oldest}/ccache/bin/ccache "$@"\n')
    (programs / "git").symlink_to(oldest / "git/bin/git")
    tools = [f"cmake=={CMAKE}" if name.startswith("cmake") else name for name in RELEASE.build_tools]
    recipe = script(tmp_path / "oldest.toml", tomli_w.dumps({"extends": RELEASE.version, "build_tools": tools}))
    sample = copy_sample(tmp_path / "sample")
    flags = ("--source", sample / "main", "--xpu-ops", one_kernel(sample), "--torch", recipe, "--arch", "pvc")
    flags += ("--toolchain", toolchain, "--python", oldest / "python/bin/python")
    env = {"PATH": f"{programs}:{os.environ['PATH']}"}
    own_cache = cache_that_borrows(tmp_path / "cache", cache, "toolchains/cpu-runtime-*")
    tool = Tool(tmp_path / "user", own_cache, flags, env)

    tool.build("--until", "configure")
    runs.write_text("")
    lock = json.loads(Path(tool.build("--until", "wheel")["lock"]).read_text())
    assert runs.read_text() == "\n"
    assert lock["python_packages"]["cmake"]["version"] == CMAKE
    versions = tool.run("shell", "--command", "python --version && git --version").stdout
    assert f"Python {PYTHON}." in versions and GIT in versions

    [device_object] = tool.work.glob("pytorch/build/**/*device_obj.o")
    linked = device_object.read_bytes()
    device_object.unlink()
    tool.build("--until", "compile", "--redo", "compile")
    assert device_object.read_bytes() == linked and runs.read_text() == "\n"
    assert tool.run_kernel("negate", [2]) == [-2]


def test_the_scripts_for_the_wheels_venv_suit_the_oldest_python(oldest):
    checks = ROOT / "templates/checks"
    code = (
        "import pathlib, runpy\n"
        "for file in pathlib.Path().glob('*.py'): compile(file.read_text(), file.name, 'exec')\n"
        f"print(runpy.run_path({ids.__file__!r})['Ids'](['a.Case::b[1]']).meant_by('test/a.py::Case::b[1]'))"
    )
    assert sh(oldest / "python/bin/python", "-B", "-c", code, cwd=checks).stdout == "['a.Case::b[1]']\n"
