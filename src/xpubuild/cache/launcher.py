"""Stands between the build and the SYCL compiler or ocloc. It is copied into the workdir and run there,
by the build's own Python, thousands of times: so it uses the standard library only, and little of that.

ccache does the storing, but never sees the real command. It is given a plain C compile of the same source
with one macro, a digest of everything else that matters, and this program as its compiler. On a miss, that
`inner` run does the real work, and tells ccache of every header that either pass of the compiler read.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
HOST_OPTIONS = "-fsycl-host-compiler-options="
STAND_IN_SOURCES = ["key.c", "key.h"]
JOB = "_XPUBUILD_JOB"
# Variables that change what a compiler or ocloc writes.
TELLING = re.compile(r"IGC_|NEO|Override|SYCL_|ICP?XCFG|CPATH$|CPLUS_INCLUDE_PATH$|C_INCLUDE_PATH$")


def main(arguments: list[str] | None = None) -> int:
    mode, *rest = sys.argv[1:] if arguments is None else arguments
    if mode == "inner":
        return inner(rest)
    with open(os.path.join(HERE, "launcher.json"), encoding="utf-8") as file:
        config = json.load(file)
    if mode == "ocloc":
        return ocloc([config["ocloc"], *rest], config)
    if mode == "nested":
        return compile_source(rest, "nested", config)
    command = [config["sycl"], *(without_aot(rest) if config["strip_aot"] else rest)]
    if os.name == "nt":
        return subprocess.call(command)
    if "-fsycl-link" in command:
        return device_link(command, config)
    return compile_source(command, "kernel", config)


def sycl_main() -> int:
    """The entry point of sycl.exe on Windows."""
    return main(["sycl", *sys.argv[1:]])


def without_aot(arguments: list[str]) -> list[str]:
    """Before 2.8, torch-xpu-ops has no way to ask for SPIR-V alone."""
    kept, words = [], iter(arguments)
    for word in words:
        if word == "-Xs" or word.startswith("-Xsycl-target-backend"):
            next(words, None)
        else:
            kept.append("-fsycl-targets=spir64" if word.startswith("-fsycl-targets=") else word)
    return kept


def take(command: list[str], option: str) -> tuple[list[str], str]:
    """The command without `option VALUE`, and that value."""
    if option not in command[:-1]:
        return command, ""
    at = command.index(option)
    return command[:at] + command[at + 2 :], command[at + 1]


def compile_source(original: list[str], kind: str, config: dict[str, Any]) -> int:
    command, output = take(original, "-o")
    command, depfile = take(command, "-MF")
    command, target = take(command, "-MT")
    source = take(command, "-c")[1]
    if not (output and depfile and os.path.isfile(source)):
        return call(original)
    command = [word for word in command if word not in ("-MD", "-MMD")]
    base = config["base"]
    # Debug information names the real folders, so those builds share nothing between workdirs.
    if any(re.search(r"(^|[ =])-g(?!0|cc)", word) for word in command):
        key = [os.getcwd(), *command]
    else:
        key = [word.replace(base, "<base>") for word in (os.getcwd(), *command)]
        command = with_options(command, f"-ffile-prefix-map={config['source']}=..")
    with scratch_beside(output) as folder:
        built, deps = os.path.join(folder, "out.o"), os.path.join(folder, "out.d")
        job = {"command": command, "compile": True}
        code = through_cache(kind, key, job, ["-c", source, "-o", built, "-MD", "-MF", deps], config)
        if code == 0:
            # One path a line: torch-xpu-ops drops both where a line has two.
            write_depfile(depfile, target or output, [os.path.abspath(path) for path in read_depfile(deps)])
            os.replace(built, output)
    return code


def with_options(command: list[str], *options: str, device: bool = True) -> list[str]:
    """Add options for the host compiler, if there is a separate one, and by default for the device pass."""
    if any(word.startswith("-fsycl-host-compiler=") for word in command):
        quoted = " ".join(f'"{option}"' if " " in option else option for option in options)
        if not any(word.startswith(HOST_OPTIONS) for word in command):
            command = [*command, HOST_OPTIONS]
        command = [f"{word} {quoted}" if word.startswith(HOST_OPTIONS) else word for word in command]
    return [*command, *options] if device else command


def device_link(original: list[str], config: dict[str, Any]) -> int:
    # The number of jobs was written into the command at configure time, and may have been lowered since.
    parallel = "-fsycl-max-parallel-link-jobs="
    command, output = take([word for word in original if not word.startswith(parallel)], "-o")
    if not output:
        return call(original)
    key = [digest_of(word) if os.path.isfile(word) else word.replace(config["base"], "<base>") for word in command]
    if config["ocloc"]:
        os.environ["PATH"] = os.path.join(HERE, "aot") + os.pathsep + os.environ["PATH"]
    with scratch_beside(output) as folder:
        linked = os.path.abspath(os.path.join(folder, os.path.basename(output)))
        job = {"command": [*command, f"{parallel}{slots()}", "-o", linked], "output": linked}
        code = cached_file("link", key, job, config)
        if code == 0:
            os.replace(linked, output)
    return code


def ocloc(command: list[str], config: dict[str, Any]) -> int:
    # Both files have new temporary names each time; the input's content is what counts.
    rest, output = take(command, "-output")
    rest, source = take(rest, "-file")
    if not (output and os.path.isfile(source) and "-spirv_input" in rest and "-output_no_suffix" in rest):
        return call(command)
    job = {"command": command, "output": os.path.abspath(output), "slot": True}
    return cached_file("aot", [digest_of(source), *rest[1:]], job, config)


def cached_file(kind: str, key: list[str], job: dict[str, Any], config: dict[str, Any]) -> int:
    """For work that makes one file, and whose inputs are all in the key."""
    job["cwd"] = os.getcwd()
    with scratch_beside(job["output"]) as folder:
        # Without a header, ccache gives the result its manifest's name, and remote storage keeps only one.
        for name in STAND_IN_SOURCES:
            with open(os.path.join(folder, name), "w") as file:
                file.write("/* All that matters is in a macro. */\n")
        stand_in = ["-c", "key.c", "-o", "out.o", "-MD", "-MF", "out.d"]
        os.environ["CCACHE_SLOPPINESS"] = "locale,include_file_ctime,include_file_mtime"
        os.chdir(folder)
        code = through_cache(kind, key, job, stand_in, config)
        if code == 0:
            os.replace("out.o", job["output"])
        os.chdir(job["cwd"])
    return code


def through_cache(kind: str, key: list[str], job: dict[str, Any], stand_in: list[str], config: dict[str, Any]) -> int:
    identities = {"aot": ["ocloc"], "link": ["sycl", "ocloc"]}.get(kind, ["sycl", "host"])
    telling = sorted(f"{name}={value}" for name, value in os.environ.items() if TELLING.match(name))
    parts = [config["revision"], [config["identities"][name] for name in identities], key, telling]
    macro = "-DXPUBUILD_KEY=" + hashlib.sha256(json.dumps(parts).encode()).hexdigest()
    os.environ[JOB] = json.dumps(job)
    # A program replaced since its identity was taken must neither read nor feed the cache.
    replaced = any(stamp(path) != was for path, was in config["stamps"].items())
    # Nor must a command with arguments in a file, which the key does not cover.
    if not config["ccache"] or replaced or any(word.startswith("@") for word in job["command"]):
        return inner(stand_in)
    environment = dict(os.environ, CCACHE_COMPILERCHECK="none", CCACHE_COMPILERTYPE="other")
    environment["CCACHE_STATSLOG"] = os.path.join(config["statistics"], f"{kind}.log")
    # distcc is for host C++. And ccache disables itself for its children, as ocloc is in a cached link.
    for name in ("CCACHE_PREFIX", "CCACHE_DISABLE"):
        environment.pop(name, None)
    return subprocess.call([config["ccache"], os.path.join(HERE, "inner"), macro, *stand_in], env=environment)


def inner(stand_in: list[str]) -> int:
    if "-E" in stand_in:
        return 1  # There is nothing to preprocess; ccache then runs the real thing.
    job = json.loads(os.environ.pop(JOB))
    output, depfile = take(stand_in, "-o")[1], take(stand_in, "-MF")[1]
    if not job.get("compile"):
        with slot() if job.get("slot") else contextlib.nullcontext():
            code = call(job["command"], job["cwd"])
        if code == 0 and not (os.path.isfile(job["output"]) and os.path.getsize(job["output"])):
            print(f"error: {job['command'][0]} ended well, but wrote no output", file=sys.stderr)
            return 1
        if code == 0:
            os.replace(job["output"], output)
            write_depfile(depfile, output, STAND_IN_SOURCES)
        return code

    # The compiler's own list covers one pass only, and misses a header that just the other includes.
    device_deps, host_deps, headers = (f"{depfile}.{name}" for name in ("device", "host", "headers"))
    command = with_options(job["command"], "-MD", "-MF", os.path.abspath(host_deps), device=False)
    if command == job["command"] and "-fsycl" in command:
        command += ["-Xclang", "-header-include-file", "-Xclang", headers, "-Xclang", "-sys-header-deps"]
    with slot():
        code = call([*command, "-MD", "-MF", device_deps, "-o", output])
    if code == 0:
        paths = read_depfile(device_deps) + (read_depfile(host_deps) if os.path.exists(host_deps) else [])
        if os.path.exists(headers):
            with open(headers, encoding="utf-8", errors="surrogateescape") as file:
                paths += file.read().splitlines()
        # The compiler's temporary headers are gone by now.
        write_depfile(depfile, output, [tidy(path) for path in paths if os.path.isfile(path)])
    return code


def tidy(path: str) -> str:
    # Dropping "x/.." is right only where x is no link.
    return os.path.realpath(path) if "/../" in path else path


def read_depfile(path: str) -> list[str]:
    with open(path, encoding="utf-8", errors="surrogateescape") as file:
        text = file.read().replace("\\\n", " ")
    words = re.findall(r"(?:\\.|\S)+", re.split(r":(?:\s|$)", text, maxsplit=1)[-1])
    return [re.sub(r"\\([ #])", r"\1", word).replace("$$", "$") for word in words if not word.endswith(":")]


def write_depfile(path: str, target: str, dependencies: list[str]) -> None:
    lines = [re.sub(r"([ #])", r"\\\1", name).replace("$", "$$") for name in (target, *dict.fromkeys(dependencies))]
    with open(path, "w", encoding="utf-8", errors="surrogateescape") as file:
        file.write(f"{lines[0]}: \\\n  " + " \\\n  ".join(lines[1:]) + "\n")


def call(command: list[str], cwd: str | None = None) -> int:
    code = subprocess.call(command, cwd=cwd)
    if code < 0:
        import signal

        # In gcc's words, since ccache passes on a code but not a signal.
        name = os.path.basename(command[0])
        print(f"{name}: fatal error: {signal.strsignal(-code)} signal terminated program {name}", file=sys.stderr)
    return code if code >= 0 else 128 - code


@contextlib.contextmanager
def scratch_beside(output: str) -> Iterator[str]:
    """Outputs appear whole or not at all. The name is fixed, so the next run clears what a kill left."""
    folder = os.path.abspath(output) + ".partial"
    shutil.rmtree(folder, ignore_errors=True)
    os.makedirs(folder)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def slots() -> int:
    return int(os.environ.get("_XPUBUILD_SLOTS") or os.cpu_count() or 1)


@contextlib.contextmanager
def slot() -> Iterator[None]:
    """Kernels, the nested build and ocloc each have a job pool of their own; this is one for them all."""
    if sys.platform != "win32":
        import fcntl

        while True:
            for number in range(slots()):
                with open(os.path.join(HERE, f"slot-{number}"), "w") as file:
                    try:
                        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    except BlockingIOError:
                        continue
                    yield
                    return
            time.sleep(0.05)
    yield


def digest_of(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def stamp(path: str) -> str:
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"


if __name__ == "__main__":
    sys.exit(main())
