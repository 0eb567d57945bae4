"""A 2 GB download, killed at 90% and resumed: how much is fetched again, and in how much memory."""

import hashlib
import json
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from faulty_server import Fault, FaultyServer, File

from xpubuild.files import GIGABYTE, MEGABYTE

SIZE = 2 * GIGABYTE
KILLED_AT = SIZE * 9 // 10

# Prints its peak memory in bytes, once it has nearly reached the stall and again at the end.
CHILD = """
import sys
from pathlib import Path
from xpubuild.system.download import Download, Downloader
from xpubuild.system.transfer import CHUNK_BYTES

def print_peak_memory():
    if sys.platform == "win32":
        import psutil
        print(psutil.Process().memory_info().peak_wset, flush=True)
    else:
        # Not ru_maxrss, which starts from the parent's peak.
        print(int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024, flush=True)

def progress(download, done, total):
    if 0 <= int(stall) - done < CHUNK_BYTES:
        print_peak_memory()

directory, url, stall = sys.argv[1:]
Downloader(Path(directory), progress=progress).fetch(Download(url, url))
print_peak_memory()
"""


def measure() -> dict[str, float]:
    """`refetched_fraction` is the share of the file that the second process fetched: 0.1 at best."""
    # An odd period, so that a resume at a wrong offset changes the checksum.
    period = MEGABYTE + 1
    file = File(random.Random(0).randbytes(period), repeats=SIZE // period + 1)
    with tempfile.TemporaryDirectory() as directory, FaultyServer() as server:
        server.faults = [Fault(stall_after=KILLED_AT)]
        command = [sys.executable, "-c", CHILD, directory, server.add("installer.sh", file), str(KILLED_AT)]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
            assert child.stdout is not None
            peaks = [child.stdout.readline()]
            child.kill()
        peaks += subprocess.check_output(command).split()
        recorded = json.loads(next(Path(directory).glob("*/.checksum.json")).read_bytes())["sha256"]
        refetched = sum(request.sent for request in server.requests[1:])

    served = hashlib.sha256()
    for block in file.blocks(0, file.size):
        served.update(block)
    if recorded != served.hexdigest():
        raise RuntimeError("The resumed file differs from the one served.")
    return {"refetched_fraction": refetched / file.size, "peak_memory_mb": max(map(int, peaks)) / MEGABYTE}


if __name__ == "__main__":
    print(json.dumps(measure()))
