"""Signals at random moments, and builds that share a cache. `--long` sends more, and runs the latter."""

import collections
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest
from harness import (
    STAGES,
    Tool,
    cache_that_borrows,
    one_kernel,
    processes_in,
    ran,
    require,
    script,
    until_it_starts,
    wait_for,
)

from xpubuild.engine.checkpoints import Checkpoints

SEED = 20241029
WAYS = [(number, group) for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGINT) for group in (False, True)]
TOOLCHAIN = "toolchains/dpcpp-2024.2.1"
# With an installed toolchain and a small source, the others can end before any signal finds them.
SLOW_STAGES = ["python", "env", "probe", "configure", "compile", "wheel", "verify"]


@pytest.fixture(scope="module")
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


def debris_in(*directories):
    patterns = ("**/*.partial", "**/.git/**/*.lock", "git/*.git/**/*.lock", "git/*.git/objects/pack/tmp_*")
    return [path for directory in directories for pattern in patterns for path in directory.glob(pattern)]


class Campaign:
    def __init__(self, tool, longest_delays):
        self.tool, self.longest_delays = tool, longest_delays
        self.chance = random.Random(SEED)
        self.ways, self.cut_short = collections.Counter(), collections.Counter()

    def strike(self, stage, delay):
        done = runs_of(self.tool, "done")
        number, group = WAYS[self.ways.total() % len(WAYS)]
        stages = strike(self.tool, stage, lambda: time.sleep(delay), number, group)
        if stages:
            self.ways[f"{number.name} to {'the group' if group else 'xpubuild'}"] += 1
            self.cut_short.update(stages)
        assert done.items() <= runs_of(self.tool, "done").items(), "a finished stage ran again"

    def strike_at_random(self, stage, times):
        for _ in range(times):
            if stage in runs_of(self.tool, "done"):
                return
            self.strike(stage, self.chance.uniform(0, self.longest_delays[stage]) * self.chance.random())

    def strike_at_once(self, stage):
        self.tool.run("clean", "--stage", stage)
        self.strike(stage, 0)


def test_the_campaign(toolchain, cache, tmp_path, long, capsys):
    # Without a series, `patch` would end before any signal could find it.
    for number in range(20):
        script(tmp_path / f"series/{number}.patch", f"--- /dev/null\n+++ b/note-{number}.md\n@@ -0,0 +1 @@\n+A note.\n")
    tool = Tool(tmp_path / "user", tmp_path / "cache", ("--source", "sample", "--patch", tmp_path / "series"))
    if long:
        # With nothing borrowed, signals also find it downloading and unpacking.
        signals, in_each_stage, to_cut_short, fetched = 200, 4, STAGES, ["git", "sample", "toolchains"]
    else:
        signals, in_each_stage, to_cut_short, fetched = len(WAYS), 1, SLOW_STAGES, ["git", "sample"]
        (cache / "ccache").mkdir(exist_ok=True)
        cache_that_borrows(tool.cache, cache, "ccache")
        tool.flags += ("--toolchain", toolchain)
    reference = tool.build()
    wheel = Path(reference["wheel"]).read_bytes()
    # The reference build may have been a cold one; of the later ones, only `toolchain` is.
    longest = {stage["name"]: min(stage["seconds"], 3) for stage in reference["stages"]}
    longest["toolchain"] = reference["stages"][STAGES.index("toolchain")]["seconds"]
    campaign, builds = Campaign(tool, longest), 0

    while campaign.ways.total() < signals:
        builds += 1
        tool.run("clean", "--all")
        for directory in fetched:
            shutil.rmtree(tool.cache / directory)
        if long and builds <= 2:
            shutil.rmtree(tool.cache / "downloads")
        for stage in STAGES:
            campaign.strike_at_random(stage, in_each_stage)
            if stage in to_cut_short and stage not in campaign.cut_short:
                campaign.strike_at_once(stage)
        assert Path(tool.build()["wheel"]).read_bytes() == wheel
        assert debris_in(tool.work, tool.cache) == []
        assert (tool.work / "pytorch/LICENSE").read_text().count("\n") == 1

    with capsys.disabled():
        print(f"\n{campaign.ways.total()} signals in {builds} builds: {dict(campaign.ways)}")
        print(f"Stages cut short: {dict(campaign.cut_short)}")
    assert set(campaign.cut_short) >= set(to_cut_short)


def files_of(prefix):
    # conda-meta holds the time of the installation.
    files = (path for path in prefix.rglob("*") if path.is_file() and "conda-meta" not in path.parts)
    return {path: path.stat().st_size for path in files}


@pytest.fixture(scope="module")
def eight(can_build, copy_sample, tmp_path_factory):
    """Started at once, on a cache that does not exist yet."""
    require("ccache")
    top = tmp_path_factory.mktemp("eight")
    flags = ("--source", "sample", "--xpu-ops", one_kernel(copy_sample(top / "sample")), "--jobs", "1")
    tools = [Tool(top / str(place), top / "cache", (*flags, "--until", "wheel")) for place in range(8)]
    builds = [tool.start("build", "--yes", *tool.flags, stderr=subprocess.PIPE, text=True) for tool in tools]
    assert [(build.communicate()[1], build.returncode) for build in builds] == [("", 0)] * 8
    yield tools
    shutil.rmtree(top)


@pytest.mark.long
def test_eight_builds_share_one_new_cache(eight):
    heads = [(tool.work / "pytorch/third_party/torch-xpu-ops/.git/HEAD").read_text() for tool in eight]
    assert len(set(heads)) == 1
    wheels = [next(tool.work.glob("dist/*.whl")).read_bytes() for tool in eight]
    assert len(set(wheels)) == 1
    assert debris_in(eight[0].cache) == []


@pytest.mark.long
def test_a_deleted_toolchain_is_installed_again_even_if_that_is_killed(eight):
    tool = Tool(eight[-1].directory, eight[-1].cache, (*eight[-1].flags, "--until", "toolchain"))
    prefix = tool.cache / TOOLCHAIN
    whole = files_of(prefix)
    shutil.rmtree(prefix / "bin")
    assert "icpx is missing" in tool.reruns()["toolchain"]
    assert strike(tool, "toolchain", lambda: wait_for((prefix / "bin").exists), signal.SIGKILL, False) == ["toolchain"]
    assert ran(tool.build()) == ["toolchain"] and files_of(prefix) == whole
    assert debris_in(tool.cache) == []
