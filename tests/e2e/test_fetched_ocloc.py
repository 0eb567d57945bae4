"""The ocloc that a build on Debian takes from another suite, and its place in the lock file."""

import json

import pytest
from harness import Tool

from xpubuild.config import recipes
from xpubuild.files import sha256_of

LOCK = "xpubuild.lock.json"


@pytest.fixture(scope="module")
def built(ocloc, cache, tmp_path_factory):
    """Up to the env stage. Each test gets its own copy of the lock, and says which one it builds."""
    tool = Tool(tmp_path_factory.mktemp("user"), cache, ("--until", "env"))
    tool.build("--source", "sample", "--arch", "pvc")
    return tool, (tool.work / LOCK).read_text()


@pytest.fixture
def lock(built):
    return json.loads(built[1])


@pytest.fixture
def replay(built, tmp_path):
    tool, _ = built

    def build(lock, mirrors=None, code=0):
        (tmp_path / LOCK).write_text(json.dumps(lock))
        tool.settings(mirrors)
        return tool.build("--lock", tmp_path / LOCK, "--redo", "env", code=code)

    return build


def test_the_lock_pins_each_package_that_was_downloaded(lock, cache):
    pinned = lock["ocloc_packages"]
    assert set(pinned) == set(recipes.distro(lock["options"]["distro"]).ocloc.packages)
    downloaded = {sha256_of(file) for file in cache.glob("downloads/**/*.deb")}
    for package in pinned.values():
        assert package["version"] and package["sha256"] in downloaded


def test_a_locked_ocloc_that_is_in_the_cache_needs_no_archive(built, replay, lock, ocloc, tmp_path):
    tool, _ = built
    replay(lock, {"debian": tmp_path / "unreachable"})
    assert (tool.work / "env/bin/ocloc").resolve() == ocloc
    assert json.loads((tool.work / LOCK).read_text())["ocloc_packages"] == lock["ocloc_packages"]


def test_a_locked_package_that_is_gone_is_named_with_the_ways_out(replay, lock):
    lock["ocloc_packages"]["intel-ocloc"] = {"version": "0.1-1", "sha256": "0" * 64}
    result = replay(lock, code=1)
    assert result["failed_stage"] == "env"
    assert "needs intel-ocloc 0.1-1, which is gone" in result["error"]
    assert "snapshot" in result["fix"] and "delete `ocloc_packages`" in result["fix"]

    del lock["ocloc_packages"]
    replay(lock)
