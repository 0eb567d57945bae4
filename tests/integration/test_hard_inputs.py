"""Inputs that are huge, nested, oddly encoded or easily taken for something else."""

import hashlib
import json
import os
import shutil

import pytest
from harness import require, require_root, script, sh

SAMPLE = ("--source", "sample", "--device", "cpu")


def with_little_memory(tool):
    tool.program = ("bash", "-c", 'ulimit -v 1000000; exec "$@"', "limited", *tool.program)
    return tool


def test_a_huge_file_in_a_directory_is_hashed_as_a_stream(tool, can_build, copy_sample, tmp_path):
    main = copy_sample(tmp_path / "sample") / "main"
    shutil.rmtree(main / ".git")
    sh("truncate", "--size=1100M", main / "model.bin")
    assert with_little_memory(tool).json("plan", "--source", main, "--device", "cpu")["version"]


@pytest.mark.parametrize(
    ("flag", "text"),
    [("--settings", "a = " + "[" * 100_000), ("--lock", '{"format":1,"options":{"set":' + "[" * 200_000)],
    ids=["settings", "lock"],
)
def test_deep_nesting_is_refused(tool, flag, text):
    (tool.directory / "file").write_text(text)
    assert "deep" in tool.run("plan", flag, "file", code=2).stderr.replace(str(tool.directory), "")


def test_a_huge_lock_is_refused_by_its_size(tool):
    sh("truncate", "--size=5G", tool.directory / "big")
    assert "limit of 300 MB" in tool.run("plan", "--lock", "big", code=2).stderr


@pytest.mark.parametrize("task", ["env", "build"])
def test_a_value_that_is_not_utf_8_is_refused(tool, task):
    assert "--set" in tool.run(task, *SAMPLE, "--set", os.fsdecode(b"A=x\xff"), code=2).stderr


def test_a_value_that_the_locale_cannot_hold_is_refused(tool):
    tool.settings(workdir="café")
    tool.env = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert "LC_ALL" in tool.run("status", code=2).stderr


def test_a_new_root_under_the_same_name_is_unpacked(tool):
    require("bwrap")
    require_root()
    for content in ("one", "two"):
        script(tool.directory / "rootfs/etc/mark", content)
        sh("tar", "-cf", "root.tar", "-C", "rootfs", ".", cwd=tool.directory)
        # This root has no apt, so the stage fails once it is unpacked.
        tool.build(*SAMPLE, "--sandbox-root", "root.tar", "--until", "system", "--offline", code=1)
        assert (tool.work / "root/etc/mark").read_text() == content


def test_distcc_that_is_not_installed_adds_no_jobs(tool, can_build):
    tool.build(*SAMPLE, "--until", "system")
    distcc = shutil.which("distcc")
    if distcc:
        require_root()
        hide = f'mount --bind /dev/null {distcc}; exec "$@"'
        tool.program = ("unshare", "--mount", "sh", "-c", hide, "hidden", *tool.program)
    plan = tool.run("plan", *SAMPLE, "--distcc", "a.invalid/100 b.invalid/100").stdout
    assert int(plan.partition("--parallel ")[2].split()[0]) <= os.cpu_count()


def test_a_users_test_that_says_sudo_is_no_installation(tool, can_build):
    checks = tool.json("doctor", *SAMPLE, "--offline", "--test", "sudo true")["checks"]
    assert checks and not [check for check in checks if check["name"] == "sudo" and check["status"] != "ok"]


def test_a_package_without_files_has_no_checksum(tool, can_build):
    tool.build(*SAMPLE, "--until", "system")
    packages = json.loads((tool.work / "xpubuild.lock.json").read_text())["system_packages"]
    checksums = {package.get("sha256") for package in packages.values()}
    assert packages["git"]["sha256"] and hashlib.sha256(b"").hexdigest() not in checksums
