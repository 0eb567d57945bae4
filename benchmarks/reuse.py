"""The sample for someone who has never built it: from a nightly server, or in a new workdir with full caches."""

import shutil
import statistics

import tomli_w
from browser import serving
from harness import ROOT, Tool, cache_that_borrows, commit, copy_of_sample, edit, git, sh

from benchmarks.figure import Figure, misses, timed
from benchmarks.upstream import Upstream
from xpubuild.workdir.cache_directory import claim_cache

EARLIER_RELEASE = "4185d9b"


class Server(Tool):
    """Builds the sample every night, and publishes what it compiled."""

    def __init__(self, directory, cache, **options):
        super().__init__(directory, cache)
        self.public = directory / "public"
        matrix = {**options, "publish-cache": True, "emulate": False, "yes": True}
        (directory / "matrix.toml").write_text(tomli_w.dumps(matrix))

    def night(self, day):
        self.run("nightly", "--matrix", "matrix.toml", "--date", f"2026-01-{day:02}")


def newcomer(directory, cache, *flags):
    """Has the toolchain, at another path, but no compiled result."""
    own_cache = cache_that_borrows(directory / "cache", cache, "toolchains/*")
    return Tool(directory, own_cache, (*flags, "--jobs", "2"), {"HOME": str(directory)})


def measure(directory):
    cache = directory / "cache"
    claim_cache(cache)
    yield from from_nightly(directory, cache)
    yield new_workdir(directory, cache)


def from_nightly(directory, cache):
    sample = copy_of_sample(directory / "sample", cache)
    server = Server(directory / "server", cache, source=(sample / "main").as_uri(), arch="pvc")
    server.night(1)
    with serving(server.public) as address:
        flags = ("--source", sample / "main", "--arch", "pvc", "--from-nightly", address)
        yield same_commit(newcomer(directory / "colleague", cache, *flags))
        edit(sample / "main/c10/sum.cpp", "#include", "static int later [[gnu::used]];\n#include")
        commit(sample / "main")
        edit(sample / "ops/src/kernels/Negate.cpp", "-input", "-2 * input")
        commit(sample / "ops")
        developer = newcomer(directory / "developer", cache, *flags)
        later = developer.build("--develop", "--xpu-ops", sample / "ops", "--until", "wheel")
    for kind in ("host", "kernel", "aot"):
        label = f"A host file and a kernel later, with --develop: {kind} misses"
        yield Figure(label, misses(later, kind), at_least=1, at_most=1)


def same_commit(tool):
    ours, _, result = timed(lambda: tool.build("--no-emulate"))
    upstream = Upstream(tool, tool.directory / "baseline")
    theirs = timed(lambda: upstream.run("python", "setup.py", "bdist_wheel")).seconds
    missed = sum(misses(result, kind) for kind in result["cache"])
    detail = f"the build takes {ours:.1f} s, and the baseline's first {theirs:.1f} s"
    return Figure("The night's commit with an empty cache: misses", missed, detail, at_most=0)


def new_workdir(directory, cache):
    earlier = directory / "earlier"
    sh("git", "clone", "--quiet", ROOT, earlier)
    git(earlier, "switch", "--quiet", "--detach", EARLIER_RELEASE)
    flags = ("--source", "sample", "--arch", "pvc", "--jobs", "2")
    sides = (
        Tool(directory / "ours", cache, flags),
        Tool(earlier / "user", earlier / "cache", flags, {"PYTHONPATH": str(earlier / "src")}, starts_afresh=False),
    )

    def seconds(tool):
        shutil.rmtree(tool.work, ignore_errors=True)
        return timed(tool.build).seconds

    _filling_the_caches, *rounds = [[seconds(tool) for tool in sides] for _ in range(6)]
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    label = f"Full caches, a new workdir, to the verified wheel: time / {EARLIER_RELEASE}'s"
    return Figure(label, ours / theirs, f"{ours:.1f} s / {theirs:.1f} s", at_most=1 / 3)
