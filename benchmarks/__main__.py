import os
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks import bisection, download, loop, nightly, real_loop, real_tree, reuse, sample, streams
from benchmarks.figure import Figure


def downloads(_directory):
    measured = download.measure()
    yield Figure("2 GB download killed at 90%: share fetched again", measured["refetched_fraction"], at_most=0.11)
    yield Figure("2 GB download: peak memory, MB", measured["peak_memory_mb"], at_most=100)


CASES = {
    "sample": sample.measure,
    "loop": loop.measure,
    "reuse": reuse.measure,
    "bisect": bisection.measure,
    "flood": streams.flood,
    "explain": streams.explain,
    "download": downloads,
    "nightly": nightly.measure,
    "real": real_tree.measure,
    "real-loop": real_loop.measure,
}


def main(names):
    if unknown := set(names) - CASES.keys():
        sys.exit(f"There is no case {unknown.pop()}. Choose from: {', '.join(CASES)}.")
    missed = False
    for name in names or CASES:
        directory = Path(tempfile.mkdtemp(prefix="xpubuild-bench-", dir=os.environ.get("BENCH_DIRECTORY")))
        try:
            for figure in CASES[name](directory):
                print(figure, flush=True)
                missed |= not figure.holds
        finally:
            shutil.rmtree(directory, ignore_errors=True)
    return int(missed)


sys.exit(main(sys.argv[1:]))
