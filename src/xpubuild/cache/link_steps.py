"""Runs the steps of a device link in the place of the SYCL driver, for the same object in less time.

The driver links for AOT and then for SPIR-V. It leaves the images to llvm-foreach, which waits for them in a busy loop,
and so takes a whole core from ocloc for as long as the link lasts.
"""

from __future__ import annotations

import os
import re
import sys
import tempfile
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack

from xpubuild.cache.passes import plan_of, show_warnings, steps_in
from xpubuild.cache.running import call, slot, slots

_KNOWN_OPTIONS = {
    "--in-file-list",
    "--in-replace",
    "--out-file-list",
    "--out-replace",
    "--out-ext",
    "--out-dir",
    "--jobs",
}


def run_link(command: list[str]) -> int:
    with tempfile.TemporaryDirectory() as directory:
        plan = plan_of(command, directory)
        steps = steps_in(plan)
        if not steps:
            return call(command)
        show_warnings(plan)
        files = [set(re.findall(f"{re.escape(directory)}/[^\0,]+", "\0".join(step))) for step in steps]
        folders = {os.path.dirname(file) for named in files for file in named}
        for folder in folders:
            os.makedirs(folder, exist_ok=True)
        link = _Link(os.path.basename(command[0]))
        return link.run(steps, [named - folders for named in files])


class _Link:
    def __init__(self, driver: str) -> None:
        self._driver = driver
        self._code = 0
        # A large link has hundreds of steps. Only a few are to ask for the build's slots at a time.
        self._turn = threading.Semaphore(slots())

    def run(self, steps: list[list[str]], files: list[set[str]]) -> int:
        """Each step waits for the earlier ones that name one of its temporary files."""
        started: list[Future[None]] = []
        with ThreadPoolExecutor(len(steps)) as pool:
            for step, named in zip(steps, files):
                earlier = [future for future, theirs in zip(started, files) if named & theirs]
                started.append(pool.submit(self._run_after, earlier, step))
        for future in started:
            future.result()
        return self._code

    def _run_after(self, earlier: list[Future[None]], step: list[str]) -> None:
        for future in earlier:
            future.result()
        if self._code:
            return
        with ThreadPoolExecutor(slots()) as pool:
            list(pool.map(self._run, commands_of(step)))

    def _run(self, command: list[str]) -> None:
        name = os.path.basename(command[0])
        with self._turn, ExitStack() as stack:
            # Our wrapper of ocloc takes slots of its own.
            if "ocloc" not in map(os.path.basename, command):
                stack.enter_context(slot())
            code = 0 if self._code else call(command)
            if code:
                self._code = code
                # In the driver's words, which people search for.
                tool = "gen compiler" if name == "ocloc" else name
                print(f"{self._driver}: error: {tool} command failed with exit code {code}", file=sys.stderr)


def commands_of(step: list[str]) -> list[list[str]]:
    """For llvm-foreach, those that it would run; and its list of their outputs is written."""
    if os.path.basename(step[0]) != "llvm-foreach":
        return [step]
    end = step.index("--")
    options = dict(word.partition("=")[::2] for word in step[1:end])
    if len(options) != end - 1 or not {"--out-ext", "--out-file-list"} <= options.keys() <= _KNOWN_OPTIONS:
        return [step]
    with open(options["--in-file-list"], "rb") as file:
        inputs = [os.fsdecode(line) for line in file.read().splitlines() if line]
    outputs = [f"{options['--out-file-list']}-{number}.{options['--out-ext']}" for number in range(len(inputs))]
    with open(options["--out-file-list"], "wb") as file:
        file.writelines(os.fsencode(f"{output}\n") for output in outputs)
    return [
        [
            word.replace(options["--in-replace"], one).replace(options["--out-replace"], output)
            for word in step[end + 1 :]
        ]
        for one, output in zip(inputs, outputs)
    ]
