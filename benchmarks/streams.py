"""Very large outputs and logs."""

import contextlib
import time
from pathlib import Path

import psutil
from harness import Tool

from benchmarks.figure import Figure
from xpubuild.files import MEGABYTE


def watched(tool, *words):
    """Wall seconds, and the CPU seconds and peak megabytes of xpubuild's own process."""
    started, cpu, peak = time.perf_counter(), 0, 0
    with tool.start(*words) as child:
        process = psutil.Process(child.pid)
        while child.poll() is None:
            with contextlib.suppress(psutil.Error, OSError, IndexError):
                cpu = sum(process.cpu_times()[:2])
                peak = int(Path(f"/proc/{child.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
            time.sleep(0.02)
    assert child.returncode == 0
    return time.perf_counter() - started, cpu, peak


def flood(directory):
    lines = [
        f"add_custom_target(flood{size} COMMAND sh -c \"yes '[1/2] A line of a "
        f"compiler' | head -c {size}M\" VERBATIM USES_TERMINAL)"
        for size in (256, 1024)
    ]
    (directory / "flood.cmake").write_text("\n".join(lines))
    flags = ("--source", "sample", "--device", "cpu", "--set", f"CMAKE_PROJECT_INCLUDE_BEFORE={directory}/flood.cmake")
    tool = Tool(directory / "user", directory / "cache", flags)
    tool.build("--until", "configure")
    (_, small, _), (_, large, peak) = (
        watched(tool, "build", *flags, "--target", f"flood{size}") for size in (256, 1024)
    )
    assert max(log.stat().st_size for log in tool.work.glob("logs/compile-*")) > 1024 * MEGABYTE
    yield Figure("A compile that prints 1 GB: peak memory, MB", peak, at_most=100)
    yield Figure(
        "A compile that prints 1 GB: CPU time / that for 256 MB",
        large / small,
        f"{large:.2f} s / {small:.2f} s",
        at_most=4,
    )


def explain(directory):
    block = "".join(
        f"[{number}/7561] Building CXX object "
        f"caffe2/CMakeFiles/torch_cpu.dir/__/aten/src/ATen/native/File{number}.cpp.o\n"
        f"/usr/bin/g++ -DUSE_XPU -I/src/aten -O3 -Wall -Werror=return-type -Wno-error=deprecated -c File{number}.cpp\n"
        f"/src/aten/src/ATen/native/File{number}.cpp:12:3: warning: unused variable 'error' [-Wunused-variable]\n"
        for number in range(3000)
    )
    with (directory / "big.log").open("w") as log:
        while log.tell() < 200 * MEGABYTE:
            log.write(block)
        log.write("c++: fatal error: Killed signal terminated program cc1plus\n")
    tool = Tool(directory, directory / "cache")
    seconds, _, peak = watched(tool, "explain", "--log", "big.log")
    yield Figure("Explaining a 200 MB log: seconds", seconds, at_most=10)
    yield Figure("Explaining a 200 MB log: peak memory, MB", peak, at_most=100)
    found = [finding["kind"] for finding in tool.json("explain", "--log", "big.log")["findings"]]
    yield Figure("Explaining a 200 MB log: the right cause alone", found == ["out-of-memory"], at_least=1)
