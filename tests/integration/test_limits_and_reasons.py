"""A limit refuses at once, and a failure is given its true reason."""

import os
import sys

import pytest
from harness import require_root, script, sh

from xpubuild.errors import XpubuildError
from xpubuild.vcs import git as git_module
from xpubuild.vcs import mirrors as mirrors_module
from xpubuild.vcs.mirrors import Mirrors


def with_little_memory(tool):
    tool.program = ("sh", "-c", 'ulimit -v 400000; ulimit -t 20; exec "$@"', "sh", *tool.program)


def test_the_limit_on_edits_holds_for_all_submodules_together(tool, copy_sample, tmp_path):
    checkout = copy_sample(tmp_path / "sample") / "main"
    sh("truncate", "-s", "150M", "a", "third_party/ideep/b", "third_party/ideep/mkl-dnn/c", cwd=checkout)
    with_little_memory(tool)
    assert "limit of 200 MB" in tool.run("plan", "--source", checkout, "--device", "cpu", code=2).stderr


@pytest.mark.parametrize("task", ["plan", "build"])
def test_gigabytes_of_zeros_are_no_bundle(tool, task):
    sh("truncate", "-s", "50G", tool.directory / "big")
    with_little_memory(tool)
    assert "no tarball" in tool.run(task, "--source", "sample", "--bundle", "big", code=2).stderr


def test_a_full_publish_disk_is_named(tool):
    require_root()
    script(tool.directory / "m.toml", 'source = "sample"\n')
    fill = "mkdir public; mount -t tmpfs -o size=8k tmpfs public; touch public/xpubuild-nightly.txt; "
    fill += 'head -c 8k /dev/zero > public/filler; exec "$@"'
    tool.program = ("unshare", "--mount", "sh", "-ec", fill, "sh", *tool.program)
    refusal = tool.json("nightly", "--matrix", "m.toml", "--only", "refs", code=1)
    assert f"{tool.directory}/public/" in refusal["error"] and "the disk that holds that file" in refusal["fix"]


def test_a_mirror_of_another_user_is_named_with_gits_reason(tool, copy_sample, tmp_path):
    require_root()
    mirror = copy_sample(tmp_path / "sample") / "main"
    os.chown(mirror, 12345, 12345)
    tool.settings(mirrors={"https://github.com/pytorch/pytorch.git": mirror})
    tool.env = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}
    flags = ("--ref", "main", "--device", "cpu", "--offline")
    error = tool.build(*flags, code=1)["error"]
    assert "dubious ownership" in error and f"{mirror}, the mirror of https://github.com/" in error
    checks = {check["name"]: check for check in tool.json("doctor", *flags, code=3)["checks"]}
    assert checks["source"]["detail"] == error and len(checks) > 3


def test_the_fetch_of_a_history_is_tried_again_and_gives_up_on_a_stall(tmp_path, monkeypatch):
    real = git_module.git_command()[0]
    refuse = f"import sys, os\nif 'fetch' not in sys.argv: os.execv({real!r}, sys.argv)\n"
    refuse += f"print(*sys.argv, file=open('{tmp_path}/calls', 'a')); sys.exit('fatal: early EOF')\n"
    program = script(tmp_path / "git", f"#!{sys.executable}\n{refuse}")
    monkeypatch.setattr(git_module, "find_program", lambda name: program)
    monkeypatch.setattr(mirrors_module, "RETRY_WAITS", (0, 0))
    with pytest.raises(XpubuildError, match="early EOF"):
        Mirrors(tmp_path / "mirrors", {}).history("http://127.0.0.1:1/a.git")
    assert (tmp_path / "calls").read_text().count("http.lowSpeedTime") == 3
