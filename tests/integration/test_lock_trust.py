"""What a lock file gives as the release's own is checked, and what cannot be matched is said."""

import json

import pytest
from harness import ROOT, commit, git, script

OPS_URL = "https://github.com/intel/torch-xpu-ops.git"
VISION_URL = "https://github.com/pytorch/vision.git"


@pytest.fixture
def lock():
    return json.loads((ROOT / "tests/stored/format-1/xpubuild.lock.json").read_text())


@pytest.fixture
def ops(can_build, copy_sample, tmp_path):
    return copy_sample(tmp_path / "sample") / "ops"


def build(tool, lock, *flags, code):
    (tool.directory / "theirs.json").write_text(json.dumps(lock))
    done = tool.run("build", "--lock", "theirs.json", "--until", "source", "--offline", "--yes", *flags, code=code)
    return " ".join((done.stdout + done.stderr).split())


def test_only_the_sources_own_pin_of_the_ops_needs_no_trust(tool, lock, ops):
    tool.settings({OPS_URL: ops})
    lock["repositories"][-1].update(url=OPS_URL, commit=git(ops, "rev-parse", "HEAD"))
    build(tool, lock, code=0)
    (ops / "STRANGER").touch()
    lock["repositories"][-1]["commit"] = commit(ops)
    assert f"torch-xpu-ops at {lock['repositories'][-1]['commit']}" in build(tool, lock, code=3)
    assert not list(tool.work.rglob("STRANGER"))
    build(tool, lock, "--trust-lock", code=0)
    assert list(tool.work.rglob("STRANGER"))


def test_only_a_companions_tagged_commit_needs_no_trust(tool, lock, ops):
    tool.settings({VISION_URL: ops})
    git(ops, "tag", "v0.20.1")
    lock["options"]["with"] = ["vision"]
    lock["companions"] = {"vision": {"commit": git(ops, "rev-parse", "HEAD")}}
    build(tool, lock, code=0)
    lock["companions"]["vision"]["commit"] = commit(ops)
    assert "vision at" in build(tool, lock, code=3)


def test_an_unknown_conda_package_needs_trust(tool, lock, can_build):
    lock["toolchain"]["packages"]["stranger"] = {"version": "1.0"}
    assert "conda packages: stranger" in build(tool, lock, code=3)


def test_the_authors_own_recipe_has_an_id_of_its_own_and_is_missed(tool, can_build):
    sample = ("--source", "sample", "--device", "cpu", "--until", "source")
    own = 'format = 1\nextends = "2.5.1"\n[when.always.variables]\n'
    script(tool.directory / "same.toml", f'{own}BUILD_TEST = "0"\n')
    script(tool.directory / "mine.toml", f'{own}USE_DISTRIBUTED = "0"\n')
    shipped = tool.json("plan", *sample)["version"]
    assert tool.json("plan", *sample, "--torch", "same.toml")["version"] == shipped
    authors = tool.build(*sample, "--torch", "mine.toml")["version"]
    assert authors != shipped
    assert tool.json("plan", *sample, "--torch", "mine.toml", "--workdir", "other")["version"] == authors

    lock = json.loads((tool.work / "xpubuild.lock.json").read_text())
    assert "USE_DISTRIBUTED was 0, and is unset" in build(tool, lock, "--workdir", "other", code=0)
    assert json.loads((tool.directory / "other/xpubuild.lock.json").read_text())["version"] != authors
