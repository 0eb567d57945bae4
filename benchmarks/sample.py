"""The sample, with real icpx and the ocloc that xpubuild fetches: upstream's way has no build without AOT."""

import os
import shutil
import signal
import subprocess
import time

from harness import Tool, edit, free_port, listening, processes_in, wait_for

from benchmarks.figure import Figure, no_change, seconds_of
from benchmarks.upstream import Upstream
from xpubuild.vcs.builtin import builtin_repository
from xpubuild.wheels.gpu_images import native_images
from xpubuild.workdir.cache_directory import claim_cache


def hit_share(label, result):
    hits, misses = (sum(kind[name] for kind in result["cache"].values()) for name in ("hits", "misses"))
    return Figure(
        f"{label}: hits, %",
        100 * hits / (hits + misses),
        f"{result['cache']['kernel']['hits']} of 6 kernels",
        at_least=95,
    )


def measure(directory):
    cache, port = directory / "cache", free_port()
    claim_cache(cache)
    ops = shutil.copytree(builtin_repository(cache, "ops"), directory / "ops")
    flags = ("--source", "sample", "--xpu-ops", ops, "--arch", "pvc", "--jobs", "2")
    first, second = (Tool(directory / name, cache, flags) for name in ("first", "second-workdir"))
    with subprocess.Popen(
        ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""], stdout=subprocess.DEVNULL
    ) as redis:
        try:
            wait_for(lambda: listening(port))
            remote = ("--remote-cache", f"redis://127.0.0.1:{port}")
            yield from resume(first, remote)
            yield from warm(first, directory)
            yield hit_share("A second workdir", second.build("--until", "compile"))
            shutil.rmtree(cache / "ccache")
            second.run("clean")
            yield hit_share("An empty local cache, through Redis", second.build("--until", "compile", *remote))
            yield from one_kernel_changed(second, ops, remote)
        finally:
            redis.terminate()
    first.flags = ("--source", "sample", "--device", "cpu")
    first.build()
    yield no_change(first, "Sample")


def runs_ninja(tool):
    # A process that is just starting or ending has no command line.
    commands = filter(None, (process.info["cmdline"] for process in processes_in(tool.work)))
    return any(command[0].endswith("ninja") for command in commands)


def resume(tool, remote):
    def finished():
        log = tool.work / "pytorch/build/.ninja_log"
        names = [line.split("\t")[3] for line in log.read_text().splitlines()[1:]] if log.exists() else []
        return {name: (log.parent / name).stat().st_mtime_ns for name in names if name.endswith(".cpp.o")}

    with tool.start("build", "--yes", *tool.flags, *remote) as build:
        wait_for(lambda: sum("generated" in name for name in finished()) >= 4, 900)
        os.kill(build.pid, signal.SIGKILL)
    wait_for(lambda: not processes_in(tool.work))
    before, started = finished(), time.perf_counter()
    with tool.start("build", *tool.flags, *remote):
        wait_for(lambda: runs_ninja(tool))
        yield Figure("Resume after SIGKILL: seconds until ninja runs", time.perf_counter() - started, at_most=3)
    again = len(before.items() - finished().items())
    yield Figure("Resume after SIGKILL: finished objects compiled again", again, f"of {len(before)}", at_most=0)


def warm(tool, directory):
    tool.run("clean")
    upstream = Upstream(tool, directory / "baseline")
    ours = seconds_of(tool.build("--until", "compile"), "compile")
    upstream.seconds_to_rebuild()  # This fills its ccache.
    seconds = upstream.seconds_to_rebuild()
    yield Figure("Warm rebuild: baseline / compile", seconds / ours, f"{seconds:.1f} s / {ours:.1f} s", at_least=10)


def one_kernel_changed(tool, ops, remote):
    edit(ops / "src/kernels/Negate.cpp", "-input", "-2 * input")
    compiled = tool.build("--until", "compile", *remote)["cache"]["aot"]["misses"]
    device_object = next(tool.work.glob("pytorch/build/**/*unary*device_obj.o"))
    cached = device_object.read_bytes()
    device_object.unlink()
    tool.build("--until", "compile", "--redo", "compile", "--no-compiler-cache")
    uncached = device_object.read_bytes()
    in_all = len(list(native_images(uncached)))
    yield Figure("One kernel changed: images compiled by ocloc", compiled, f"of {in_all}", at_most=1)
    yield Figure("One kernel changed: the link equals an uncached one", cached == uncached, at_least=1)
