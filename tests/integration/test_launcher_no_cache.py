"""The launcher on its own, as a workdir holds it, with the real gcc and ccache."""

import json
import os
import shlex
import shutil
import sys

import pytest
from harness import require, script, sh

from xpubuild.cache import launcher


@pytest.fixture
def compile_with(tmp_path):
    """Compiles one file through the launcher, and gives the counters of ccache for that compile."""
    require("gcc", "ccache")
    statistics = tmp_path / "nested.log"
    config = {
        "revision": 1,
        "ccache": shutil.which("ccache"),
        "base": str(tmp_path),
        "source": str(tmp_path),
        "statistics": str(tmp_path),
        "identities": {"sycl": "", "host": "gcc"},
        "stamps": {},
    }
    (tmp_path / "launcher.json").write_text(json.dumps(config))
    command = [sys.executable, "-I", "-S", str(shutil.copy(launcher.__file__, tmp_path))]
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
