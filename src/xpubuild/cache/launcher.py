"""Stands between the build and a compiler or ocloc. It is copied into the workdir with the modules that it imports, and
run there by the build's own Python, thousands of times: so they use the standard library only, and little of that.

ccache does the storing, but never sees the real command. It is given a plain C compile of the same source
with one macro, a digest of everything else that matters, and inner.py as its compiler.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import subprocess
import sys
from typing import Any

from xpubuild.cache.commands import (
    debug_command,
    has_debug_information,
    quick_command,
    take,
    value_of,
    with_prefix_map,
    without_aot,
    without_fp64_emulation,
)
from xpubuild.cache.depfiles import read_depfile, write_depfile
from xpubuild.cache.relocation import Relocation, whole_paths_from
from xpubuild.cache.running import (
    HERE,
    JOB,
    STAND_IN_SOURCES,
    call,
    read_config,
    scratch_beside,
    slots,
)

LINK_JOBS = "-fsycl-max-parallel-link-jobs="
# Beside each object that the SYCL compiler makes lies a record of its compile.
RECORD_SUFFIX = ".json"
# Variables that change what a compiler or ocloc writes.
KEY_VARIABLES = re.compile(r"IGC_|NEO|Override|SYCL_|ICP?XCFG|CPATH$|CPLUS_INCLUDE_PATH$|C_INCLUDE_PATH$")
# For each kind of work, the programs whose identities are part of its key.
KEY_PROGRAMS = {"kernel": ["sycl", "host"], "nested": ["sycl", "host"], "link": ["sycl", "ocloc"], "aot": ["ocloc"]}


def main(arguments: list[str] | None = None) -> int:
    if arguments is None:
        arguments = sys.argv[1:]
    mode, *rest = arguments
    # These modules are imported late, since a cache hit has no use for them.
    if mode in ("inner", "xpubuild-host"):
        from xpubuild.cache import inner

        return inner.run_job(rest) if mode == "inner" else inner.compile_on_host(rest)
    if mode == "ocloc":
        from xpubuild.cache import aot_targets

        return aot_targets.main(rest)
    config = read_config()
    if mode == "one-target":
        return ocloc([config["ocloc"], *rest], config)
    if mode == "nested":
        return compile_source(rest, "nested", config)
    return sycl(rest, config)


def sycl_main() -> int:
    """The entry point of sycl.exe on Windows."""
    return main(["sycl", *sys.argv[1:]])


def sycl(arguments: list[str], config: dict[str, Any]) -> int:
    if config["strip_aot"]:
        arguments = without_aot(arguments)
    command = [config["sycl"], *arguments]
    if os.name == "nt":
        return subprocess.call(command)
    if os.path.realpath(value_of(command, "-c")) in config["debug_files"]:
        command = debug_command(command)
    elif config["quick"]:
        command = quick_command(command)
    if config["strip_fp64_emulation"]:
        command = without_fp64_emulation(command)
    if "-fsycl-link" in command:
        return device_link(command, config)
    return compile_source(command, "kernel", config)


def without_places(words: list[str], config: dict[str, Any]) -> list[str]:
    """Parts of a key, such that they say neither where the source is nor what it is built with."""
    through_links = Relocation(config["links"]).through_links
    return [through_links(word).replace(config["source"], "<source>") for word in words]


def compile_source(original: list[str], kind: str, config: dict[str, Any]) -> int:
    command, output = take(original, "-o")
    command, depfile = take(command, "-MF")
    command, target = take(command, "-MT")
    source = value_of(command, "-c")
    if not (output and depfile and os.path.isfile(source)):
        return call(original)
    command = [word for word in command if word not in ("-MD", "-MMD")]
    directory = os.getcwd()
    key = [directory, *command]
    job: dict[str, Any] = {"command": command, "compile": True}
    # Debug information names the real directories, so builds that have it share nothing between workdirs.
    if not has_debug_information(command):
        key = without_places(command, config)
        command = with_prefix_map(command, config["source"], "..")
        job = portable_job(command, source if kind == "kernel" else "", config)
    job["own_steps"] = kind == "kernel" and config["own_steps"]
    with scratch_beside(output) as scratch:
        built = os.path.join(scratch, "out.o")
        built_depfile = os.path.join(scratch, "out.d")
        portable = Relocation(config["links"]).portable(source)
        stand_in = ["-c", portable, "-o", built, "-MD", "-MF", built_depfile, "-MT", "out.o"]
        code = through_cache(kind, key, job, stand_in, config)
        dependencies = []
        if code == 0:
            dependencies = list(map(whole_paths_from(directory), read_depfile(built_depfile)))
            write_depfile(depfile, target or output, dependencies)
        write_record(output, {"directory": directory, "file": source, "command": command, "read": dependencies})
        if code == 0:
            os.replace(built, output)
    return code


def portable_job(command: list[str], kernel: str, config: dict[str, Any]) -> dict[str, Any]:
    """A compile whose result depends neither on where the toolchain is, nor on where the workdir is."""
    toolchain = os.path.dirname(os.path.dirname(os.path.realpath(config["sycl"])))
    command = with_prefix_map(command, toolchain, "toolchain")
    if not kernel.startswith(config["source"] + os.sep):
        return {"command": command, "compile": True}
    # The device link orders its images by each source's path as it was typed, which no prefix map changes.
    # With absolute paths, kernels that the cache has from several workdirs would be linked in another order.
    up = os.path.relpath(config["source"]) + os.sep
    tree = config["source"] + os.sep
    command = [word.replace(tree, up, 1) if word == kernel else word for word in command]
    return {"command": with_prefix_map(command, up, "../"), "compile": True, "shortened": [up, tree]}


def write_record(output: str, record: dict[str, Any]) -> None:
    with open(output + RECORD_SUFFIX, "w", encoding="utf-8") as file:
        file.write(json.dumps(record))


def device_link(original: list[str], config: dict[str, Any]) -> int:
    # The number of jobs was written into the command at configure time, and may have been lowered since.
    command = [word for word in original if not word.startswith(LINK_JOBS)]
    command, output = take(command, "-o")
    if not output:
        return call(original)
    key = without_places([digest_of(word) if os.path.isfile(word) else word for word in command], config)
    if config["ocloc"]:
        # The compiler looks for ocloc on the PATH, and is to find our wrapper first.
        os.environ["PATH"] = os.path.join(HERE, "aot") + os.pathsep + os.environ["PATH"]
    with scratch_beside(output) as directory:
        linked = os.path.abspath(os.path.join(directory, os.path.basename(output)))
        command += [f"{LINK_JOBS}{slots()}", "-o", linked]
        job = {"command": command, "output": linked, "own_steps": config["own_steps"]}
        code = cached_file("link", key, job, config)
        if code == 0:
            os.replace(linked, output)
    return code


def ocloc(command: list[str], config: dict[str, Any]) -> int:
    # Both files have new temporary names each time, so the key holds the input's content and neither name.
    rest, output = take(command, "-output")
    rest, source = take(rest, "-file")
    makes_one_image = "-spirv_input" in rest and "-output_no_suffix" in rest
    if not (output and os.path.isfile(source) and makes_one_image):
        return call(command)
    options = rest[1:]
    job = {"command": command, "output": os.path.abspath(output), "slot": True}
    return cached_file("aot", [digest_of(source), *options], job, config)


def cached_file(kind: str, key: list[str], job: dict[str, Any], config: dict[str, Any]) -> int:
    """For work that makes one file, and whose inputs are all in the key."""
    job["cwd"] = os.getcwd()
    with scratch_beside(job["output"]) as directory:
        # The stand-in needs a header. Without one, ccache gives the result and its manifest the same name,
        # and remote storage keeps only one of the two.
        for name in STAND_IN_SOURCES:
            with open(os.path.join(directory, name), "w") as file:
                file.write("/* All that matters is in a macro. */\n")
        stand_in = ["-c", "key.c", "-o", "out.o", "-MD", "-MF", "out.d"]
        # ccache would otherwise distrust a header that was written this very moment.
        os.environ["CCACHE_SLOPPINESS"] = "locale,include_file_ctime,include_file_mtime"
        # That is for results which a header has made wrong, and this key is complete.
        os.environ.pop("CCACHE_RECACHE", None)
        # A cache that is to be published needs the images too, and only a link that runs asks for those.
        if kind == "link" and "CCACHE_RESHARE" in os.environ:
            os.environ["CCACHE_RECACHE"] = "1"
        os.chdir(directory)
        code = through_cache(kind, key, job, stand_in, config)
        if code == 0:
            os.replace(os.path.join(directory, "out.o"), job["output"])
        os.chdir(job["cwd"])
    return code


def through_cache(kind: str, key: list[str], job: dict[str, Any], stand_in: list[str], config: dict[str, Any]) -> int:
    """Does the job, or takes its result from the cache. `stand_in` is the plain C compile that ccache is shown."""
    os.environ[JOB] = json.dumps(job)
    if not may_use_cache(job["command"], config):
        return main(["inner", *stand_in])
    macro = f"-DXPUBUILD_KEY={key_digest(kind, key, config)}"
    command = [config["ccache"], os.path.join(HERE, "inner"), macro, *stand_in]
    return subprocess.call(command, env=ccache_environment(kind, config))


def may_use_cache(command: list[str], config: dict[str, Any]) -> bool:
    if not config["ccache"]:
        return False
    # The key names each program by an identity that was taken earlier, and is wrong for one replaced since.
    if any(stamp(path) != recorded for path, recorded in config["stamps"].items()):
        return False
    # The key does not cover arguments that are in a file.
    return not any(word.startswith("@") for word in command)


def key_digest(kind: str, key: list[str], config: dict[str, Any]) -> str:
    identities = [config["identities"][name] for name in KEY_PROGRAMS[kind]]
    variables = sorted(f"{name}={value}" for name, value in os.environ.items() if KEY_VARIABLES.match(name))
    parts = [config["revision"], identities, key, without_places(variables, config)]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def ccache_environment(kind: str, config: dict[str, Any]) -> dict[str, str]:
    environment = dict(os.environ, CCACHE_COMPILERCHECK="none", CCACHE_COMPILERTYPE="other")
    environment["CCACHE_STATSLOG"] = os.path.join(config["statistics"], f"{kind}.log")
    # The prefix is only for host C++.
    environment.pop("CCACHE_PREFIX", None)
    # ccache disables itself for its children, but an ocloc that runs within a cached link is to be cached too.
    environment.pop("CCACHE_DISABLE", None)
    return environment


def digest_of(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def stamp(path: str) -> str:
    """Changes when the file is replaced, and is far cheaper than a digest."""
    try:
        status = os.stat(path)
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns}"
