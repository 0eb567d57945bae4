"""Signals at random moments, and builds that share a cache. `--long` runs both at full length."""

import collections
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import STAGES, Tool, one_kernel, processes_in, ran, script, until_it_starts, wait_for

from xpubuild.engine.checkpoints import Checkpoints

SEED = 20241029
WAYS = [(number, group) for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT) for group in (False, True)]
TOOLCHAIN = "toolchains/dpcpp-2024.2.1"


@pytest.fixture
def long(request):
    return request.config.getoption("--long")


def runs_of(tool, *states):
    checkpoints = {name: Checkpoints(tool.work).read(name) for name in STAGES}
    return {name: found.run for name, found in checkpoints.items() if found and found.state in states}


def strike(tool, stage, wait_on, number, whole_group):
    """Sends the signal when the stage has started and `wait_on` returns. Gives the stages that it cut short."""
    wait, before = until_it_starts(tool, stage), runs_of(tool, "running", "interrupted")
    with tool.start("build", "--yes", *tool.flags, stderr=subprocess.PIPE, text=True) as build:
        wait(build)
        wait_on()
        if build.poll() is None:
            (os.killpg if whole_group else os.kill)(build.pid, number)
        said = build.stderr.read()
    assert build.returncode in (0, -number, 128 + number) and "Traceback" not in said, said
    if number != signal.SIGKILL:
        assert not processes_in(tool.work)
    wait_for(lambda: not processes_in(tool.work), 30)
    return [name for name, run in runs_of(tool, "running", "interrupted").items() if before.get(name) != run]


def debris_in(*folders):
    patterns = ("**/*.partial", "**/.git/**/*.lock", "git/*.git/**/*.lock", "git/*.git/objects/pack/tmp_*")
    return [path for folder in folders for pattern in patterns for path in folder.glob(pattern)]


def test_the_campaign(toolchain, cache, tmp_path, long, capsys):
    # Without a series, `patch` would end before any signal could find it.
    for number in range(20):
        script(tmp_path / f"series/{number}.patch", f"--- /dev/null\n+++ b/note-{number}.md\n@@ -0,0 +1 @@\n+A note.\n")
    chance = random.Random(SEED)
    tool = Tool(tmp_path / "user", cache, ("--source", "sample", "--patch", tmp_path / "series"))
    if long:
        # With caches of its own, so that signals also find it downloading, unpacking and fetching.
        tool.cache, tool.env = tmp_path / "cache", {"CONDA_PKGS_DIRS": str(tmp_path / "packages")}
    reference = tool.build()
    wheel = Path(reference["wheel"]).read_bytes()
    # The reference build may have been a cold one; of the later ones, only `toolchain` is.
    longest = {stage["name"]: min(stage["seconds"], 3) for stage in reference["stages"]}
    longest["toolchain"] = reference["stages"][STAGES.index("toolchain")]["seconds"]
    ways, stages, builds = collections.Counter(), collections.Counter(), 0

    while ways.total() < (200 if long else 7):
        builds += 1
        tool.run("clean", "--all")
        if long:
            for folder in ("toolchains", "git", "sample", *(["../packages"] if builds <= 2 else [])):
                shutil.rmtree(tool.cache / folder)
        for stage in STAGES:
            for _ in range(4 if long else 1):
                done = runs_of(tool, "done")
                if stage in done:
                    break
                number, group = WAYS[ways.total() % len(WAYS)]
                delay = chance.uniform(0, longest[stage]) * chance.random()
                if cut_short := strike(tool, stage, lambda delay=delay: time.sleep(delay), number, group):
                    ways[f"{number.name} to {'the group' if group else 'xpubuild'}"] += 1
                    stages.update(cut_short)
                assert done.items() <= runs_of(tool, "done").items(), "a finished stage ran again"
        assert Path(tool.build()["wheel"]).read_bytes() == wheel
        assert debris_in(tool.work, *([tool.cache] if long else [])) == []
        assert (tool.work / "pytorch/LICENSE").read_text().count("\n") == 1

    with capsys.disabled():
        print(f"\n{ways.total()} signals in {builds} builds: {dict(ways)}\nStages cut short: {dict(stages)}")
    assert not long or set(stages) == set(STAGES)


def files_of(prefix):
    # conda-meta holds the time of the installation.
    files = (path for path in prefix.rglob("*") if path.is_file() and "conda-meta" not in path.parts)
    return {path: path.stat().st_size for path in files}


@pytest.fixture(scope="module")
def eight(toolchain, copy_sample, tmp_path_factory, request):
    """Started at once, on a cache that does not exist yet."""
    top = tmp_path_factory.mktemp("eight")
    last = "wheel" if request.config.getoption("--long") else "toolchain"
    flags = ("--source", "sample", "--xpu-ops", one_kernel(copy_sample(top / "sample")), "--until", last, "--jobs", "1")
    tools = [Tool(top / str(number), top / "cache", flags) for number in range(8)]
    builds = [tool.start("build", "--yes", *flags, stderr=subprocess.PIPE, text=True) for tool in tools]
    assert [(build.communicate()[1], build.returncode) for build in builds] == [("", 0)] * 8
    yield tools
    shutil.rmtree(top)


def test_eight_builds_share_one_new_cache(eight, long):
    def distinct(pattern):
        files = [file for tool in eight for file in tool.work.glob(pattern)]
        assert len(files) == 8
        return len({file.read_bytes() for file in files})

    assert distinct("pytorch/third_party/torch-xpu-ops/.git/HEAD") == 1
    assert not long or distinct("dist/*.whl") == 1
    assert debris_in(eight[0].cache) == []


def test_a_deleted_toolchain_is_installed_again_even_if_that_is_killed(eight):
    tool = Tool(eight[0].folder, eight[0].cache, (*eight[0].flags, "--until", "toolchain"))
    prefix = tool.cache / TOOLCHAIN
    whole = files_of(prefix)
    shutil.rmtree(prefix / "bin")
    assert "icpx is missing" in tool.reruns()["toolchain"]
    assert strike(tool, "toolchain", lambda: wait_for((prefix / "bin").exists), signal.SIGKILL, False) == ["toolchain"]
    assert ran(tool.build()) == ["toolchain"] and files_of(prefix) == whole
