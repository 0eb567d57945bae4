"""What ccache runs as its compiler on a miss. It does the real work, and tells ccache of every header that counts."""

from __future__ import annotations

import json
import os
import sys
from functools import partial
from typing import Any

from xpubuild.cache.commands import has_host_compiler, value_of, with_host_options, with_larger_heap
from xpubuild.cache.depfiles import read_depfile, read_text, write_depfile
from xpubuild.cache.includes import Headers, search_paths
from xpubuild.cache.link_steps import run_link
from xpubuild.cache.passes import Run, run_passes
from xpubuild.cache.relocation import Relocation, tidy
from xpubuild.cache.running import JOB, STAND_IN_SOURCES, call, call_with_whole_paths, read_config, slot


def run_job(stand_in: list[str]) -> int:
    """Does the launcher's job, and writes the files that the stand-in names."""
    if "-E" in stand_in:
        return 1  # There is nothing to preprocess; ccache then runs the real thing.
    job = json.loads(os.environ.pop(JOB))
    # If the compiler writes to standard output, as ocloc does, ccache before 4.6 stores nothing and runs it again.
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    output = value_of(stand_in, "-o")
    depfile = value_of(stand_in, "-MF")
    if job.get("compile"):
        return run_compile(job, output, depfile)
    return run_file_job(job, output, depfile)


def run_file_job(job: dict[str, Any], output: str, depfile: str) -> int:
    output, depfile = os.path.abspath(output), os.path.abspath(depfile)
    os.chdir(job["cwd"])
    # A link takes no slot, because the ocloc runs within it wait for slots of their own.
    if job.get("slot"):
        with slot():
            code = call(job["command"])
    else:
        code = run_link(job["command"]) if job["own_steps"] else call(job["command"])
    if code != 0:
        return code
    if not os.path.isfile(job["output"]) or os.path.getsize(job["output"]) == 0:
        print(f"error: {job['command'][0]} ended well, but wrote no output", file=sys.stderr)
        return 1
    os.replace(job["output"], output)
    write_depfile(depfile, "out.o", STAND_IN_SOURCES)
    return 0


def run_compile(job: dict[str, Any], output: str, depfile: str) -> int:
    command = job["command"]
    # The compiler's own depfile covers only one of its passes, and misses a header that just the other includes.
    # So a separate host compiler writes a second depfile, or else the SYCL compiler lists every header it opens.
    device_depfile = f"{depfile}.device"
    host_depfile = f"{depfile}.host"
    header_list = f"{depfile}.headers"
    if has_host_compiler(command):
        command = with_host_options(with_larger_heap(command), "-MD", "-MF", os.path.abspath(host_depfile))
    elif "-fsycl" in command:
        command = [*command, "-Xclang", "-header-include-file", "-Xclang", header_list, "-Xclang", "-sys-header-deps"]
    command = [*command, "-MD", "-MF", device_depfile, "-o", output]
    run: Run = call
    if "shortened" in job:
        run = partial(call_with_whole_paths, *job["shortened"])
    with slot():
        code = run_passes(command, run) if job["own_steps"] else run(command)
    if code != 0:
        return code
    paths = read_depfile(device_depfile)
    if os.path.exists(host_depfile):
        paths += read_depfile(host_depfile)
    if os.path.exists(header_list):
        paths += read_text(header_list).splitlines()
    # The compiler's temporary headers are gone by now, and are left out.
    read = [tidy(path) for path in paths if os.path.isfile(path)]
    write_depfile(depfile, "out.o", for_ccache(command, read))
    return 0


def compile_on_host(command: list[str]) -> int:
    """ccache runs this in place of the host compiler, or of distcc, on a miss."""
    code = call(command)
    depfile = value_of(command, "-MF")
    if code == 0 and os.path.isfile(depfile):
        read = read_depfile(depfile)
        if (listed := for_ccache(command, read)) != read:
            write_depfile(depfile, value_of(command, "-MT") or value_of(command, "-o"), listed)
    return code


def for_ccache(command: list[str], read: list[str]) -> list[str]:
    """The files that a result depends on, by paths that hold on any machine."""
    config = read_config()
    unread = Headers().with_unread(read, search_paths(command, os.getcwd(), config["includes"], os.environ))
    return list(map(Relocation(config["links"]).portable, read + unread))
