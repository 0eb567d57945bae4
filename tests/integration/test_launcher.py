"""The launcher on its own, as a workdir holds it, with the real gcc and ccache."""

import json
import os
import re
import shlex
import shutil
import sys

import pytest
from harness import require, script, sh

from xpubuild.cache.commands import quick_command, with_larger_heap
from xpubuild.cache.relocation import tidy
from xpubuild.cache.wrappers import copy_launcher, read_statistics
from xpubuild.config.layout import Layout


@pytest.fixture
def compile_with(tmp_path):
    """Compiles one file through the launcher, and gives the counters of ccache for that compile."""
    require("gcc", "ccache")
    statistics = tmp_path / "env/statistics/nested.log"
    statistics.parent.mkdir(parents=True)
    config = {
        "revision": 1,
        "ccache": shutil.which("ccache"),
        "links": {},
        "sycl": "/opt/compiler/bin/icpx",
        "source": str(tmp_path),
        "statistics": str(statistics.parent),
        "identities": {"sycl": "", "host": "gcc"},
        "includes": {},
        "stamps": {},
        "own_steps": True,
    }
    (tmp_path / "launcher.json").write_text(json.dumps(config))
    copy_launcher(tmp_path)
    command = [sys.executable, "-I", "-S", str(tmp_path)]
    script(tmp_path / "inner", f'#!/bin/sh\nexec {shlex.join(command)} inner "$@"\n')
    (tmp_path / "a.h").write_text("int one(void);\n")
    (tmp_path / "a.c").write_text('#include "a.h"\nint one(void) { return 1; }\n')
    ccache = {
        "CCACHE_DIR": str(tmp_path / "cache"),
        "CCACHE_DEPEND": "1",
        "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime",
    }

    def run(**variables):
        statistics.write_text("")
        for name in ("a.o", "a.d"):
            (tmp_path / name).unlink(missing_ok=True)
        env = {"PATH": os.environ["PATH"], **ccache, **variables}
        sh(*command, "nested", "gcc", "-c", "a.c", "-o", "a.o", "-MD", "-MF", "a.d", cwd=tmp_path, env=env)
        assert (tmp_path / "a.o").stat().st_size
        assert "a.h" in (tmp_path / "a.d").read_text()
        return statistics.read_text().splitlines()

    return run


def test_the_variable_keeps_a_compile_from_feeding_and_from_reading_the_cache(compile_with):
    assert compile_with(_XPUBUILD_NO_CACHE="1") == []
    assert "cache_miss" in compile_with()
    assert "direct_cache_hit" in compile_with()
    assert compile_with(_XPUBUILD_NO_CACHE="1") == []


def test_work_that_ccache_refuses_is_counted(compile_with, tmp_path):
    compile_with()
    log = tmp_path / "env/statistics/nested.log"
    env = {"PATH": os.environ["PATH"], "CCACHE_DIR": str(tmp_path / "cache"), "CCACHE_STATSLOG": str(log)}
    for _ in range(2):
        sh("ccache", "gcc", "-c", "a.c", "-o", "b.o", cwd=tmp_path, env=env)
    sh("ccache", "gcc", "-c", "a.c", "-save-temps", cwd=tmp_path, env=env)
    assert read_statistics(Layout(tmp_path, tmp_path, False)) == {"nested": {"hits": 1, "misses": 2, "uncached": 1}}


def test_without_a_host_compiler_quick_leaves_only_the_hosts_pass_unoptimised(toolchain, tmp_path):
    (tmp_path / "a.cpp").touch()
    command = quick_command([str(toolchain / "bin/icpx"), "-fsycl", "-O2", "-c", "a.cpp"])
    passes = re.findall(r'"-fsycl-is-(\w+)".*?"(-O\d)"', sh(*command, "-###", cwd=tmp_path).stderr)
    assert passes == [("device", "-O2"), ("host", "-O0")]
    link = ["icpx", "-fsycl", "-fsycl-link", "a.o"]
    assert quick_command(link) == link


@pytest.mark.parametrize("debug", [[], ["-g"]])
def test_gcc_gets_a_larger_heap_unless_the_object_would_show_it(toolchain, tmp_path, debug):
    (tmp_path / "a.cpp").touch()
    command = [str(toolchain / "bin/icpx"), "-fsycl", "-fsycl-host-compiler=g++", *debug, "-c", "a.cpp"]
    passes = sh(*with_larger_heap(command), "-###", cwd=tmp_path).stderr.splitlines()
    programs = [os.path.basename(shlex.split(line)[0]) for line in passes if "ggc-min-heapsize" in line]
    assert programs == ([] if debug else ["g++"])


def test_a_header_is_recorded_by_its_path_through_the_link_to_the_ops(tmp_path):
    for directory in ("pytorch/build/kernels", "elsewhere/ops"):
        (tmp_path / directory).mkdir(parents=True)
    (tmp_path / "pytorch/ops").symlink_to(tmp_path / "elsewhere/ops")
    assert tidy(f"{tmp_path}/pytorch/build/kernels/../../ops/a.h") == f"{tmp_path}/pytorch/ops/a.h"
    assert tidy(f"{tmp_path}/pytorch/ops/../a.h") == f"{tmp_path}/elsewhere/a.h"


@pytest.mark.long
def test_the_launcher_loads_under_the_oldest_python_that_a_release_builds_with(tmp_path):
    require("micromamba")
    sh("micromamba", "create", "--yes", "--prefix", tmp_path / "python", "--channel", "conda-forge", "python=3.8")
    copy_launcher(tmp_path)
    modules = ", ".join(f"xpubuild.cache.{file.stem}" for file in tmp_path.glob("xpubuild/cache/[!_]*.py"))
    said = sh(tmp_path / "python/bin/python", "-S", "-c", f"import {modules}; print(xpubuild.__path__)", cwd=tmp_path)
    assert str(tmp_path) in said.stdout
