"""A month of the sample grown to 40 kernels, bisected with the nights' wheels and without them."""

import random

from browser import serving
from harness import commit, git

from benchmarks.figure import Figure, timed
from benchmarks.loop import KERNELS, edit_kernel, grow_sample
from benchmarks.reuse import Server, newcomer
from xpubuild.workdir.cache_directory import claim_cache

NIGHTS, COMMITS_A_NIGHT = 30, 10
TEST = "python -c \"import minitorch; assert not hasattr(minitorch, 'broken')\""


def change(sample, chance):
    """One commit in three moves the ops on by an edit to a kernel. The others change a Python file."""
    if chance.random() < 1 / 3:
        edit_kernel(sample / "ops", f"Times{chance.randrange(KERNELS // 2)}")
        (sample / "main/third_party/xpu.txt").write_text(commit(sample / "ops") + "\n")
    else:
        append(sample, f"# {chance.random()}")


def append(sample, line):
    with (sample / "main/minitorch/__init__.py").open("a") as file:
        file.write(f"{line}\n")


def month(sample, server):
    """Gives the commit that breaks the test."""
    chance = random.Random(0)
    breaking = chance.randrange(NIGHTS * COMMITS_A_NIGHT)
    commits = []
    server.night(1)
    for day in range(2, NIGHTS + 2):
        for _ in range(COMMITS_A_NIGHT):
            change(sample, chance)
            if len(commits) == breaking:
                append(sample, "broken = True")
            commits.append(commit(sample / "main"))
        server.night(day)
    return commits[breaking]


def measure(directory):
    cache = directory / "cache"
    claim_cache(cache)
    sample = grow_sample(directory / "sample", cache)
    source, good = (sample / "main").as_uri(), git(sample / "main", "rev-parse", "HEAD")
    server = Server(directory / "server", cache, source=source, ref="main", arch="pvc", keep=NIGHTS + 1)
    culprit = month(sample, server)

    def search(name, *flags):
        tool = newcomer(directory / name, cache, "--source", source, "--arch", "pvc", *flags)
        words = ("bisect", *tool.flags, "--good", good, "--bad", "main", "--test", TEST, "--yes")
        seconds, _, answer = timed(lambda: tool.json(*words))
        assert answer["commit"] == culprit
        return answer["builds"], seconds

    with serving(server.public) as address:
        builds, seconds = search("with-wheels", "--from-nightly", address)
    plain_builds, plain_seconds = search("without")
    label = f"bisect over {NIGHTS} nights of {COMMITS_A_NIGHT} commits"
    yield Figure(f"{label}: builds", builds, f"against {plain_builds} without wheels", at_most=5)
    detail = f"{seconds:.0f} s / {plain_seconds:.0f} s"
    yield Figure(f"{label}: time / that without wheels", seconds / plain_seconds, detail, at_most=1 / 3)
