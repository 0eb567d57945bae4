"""Puts the launcher into a workdir, and sets ccache up for each kind of work."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from xpubuild.cache import launcher
from xpubuild.cache.depfiles import make_escaped
from xpubuild.cache.identity import Program
from xpubuild.cache.relocation import LINKS
from xpubuild.config.amounts import bytes_in
from xpubuild.config.layout import Layout
from xpubuild.config.places import OPS_DIRECTORY
from xpubuild.files import remove, update_file
from xpubuild.resolve.build_spec import BuildSpec
from xpubuild.system.machine import Machine
from xpubuild.templates import render

# Raise this when the launcher changes what a cached result holds.
REVISION = 3
KINDS = {"host": "host C++", "kernel": "SYCL kernels", "nested": "oneDNN", "link": "device links", "aot": "AOT images"}
_DISTCC_DEFAULT_SLOTS = 4
_COPIED_MODULES = (
    "__init__",
    "cache/__init__",
    "cache/launcher",
    "cache/aot_targets",
    "cache/commands",
    "cache/depfiles",
    "cache/includes",
    "cache/inner",
    "cache/link_steps",
    "cache/passes",
    "cache/relocation",
    "cache/running",
)
# ccache splits its prefix at spaces, so this wrapper goes by its name alone, and has a link on the PATH.
HOST_WRAPPER = "xpubuild-host"


def wrappers_directory(layout: Layout) -> Path:
    return layout.env / "wrappers"


def sycl_wrapper(spec: BuildSpec) -> Path | None:
    if spec.toolchain is None:
        return None
    if not spec.windows:
        return wrappers_directory(spec.layout) / "sycl"
    # Nothing is cached on Windows, so a wrapper has only one use there.
    if spec.strips_aot:
        return wrappers_directory(spec.layout) / "sycl.exe"
    return None


def host_launcher(layout: Layout) -> Path:
    return wrappers_directory(layout) / "host-launcher"


def depfile_reader(layout: Layout) -> Path:
    return wrappers_directory(layout) / "read-depfile.cmake"


def linked_directories(spec: BuildSpec) -> dict[str, Path]:
    """Those with headers that lie elsewhere for each user, by their links' paths in the build tree."""
    layout = spec.layout
    if spec.windows:
        return {}
    directories = {"toolchain": spec.toolchain.root} if spec.toolchain else {}
    directories |= {"venv": layout.venv, "env": layout.env, "python": layout.python(layout.venv).resolve().parents[1]}
    directories["cache"] = layout.cache
    return {
        f"{LINKS}/{name}": directory
        for name, directory in directories.items()
        if directory != Path("/usr") and not layout.source.is_relative_to(directory)
    }


def _links(spec: BuildSpec) -> dict[Path, Path]:
    layout = spec.layout
    links = {layout.build / link: directory for link, directory in linked_directories(spec).items()}
    if layout.ops_checkout:
        links[layout.source / OPS_DIRECTORY] = layout.ops_checkout
    return links


def install_wrappers(spec: BuildSpec, machine: Machine, programs: Mapping[str, Program], ccache: Path | None) -> None:
    layout, directory = spec.layout, wrappers_directory(spec.layout)
    _statistics(layout).mkdir(parents=True, exist_ok=True)
    if spec.windows and not sycl_wrapper(spec):
        return
    files: list[str] = []
    for program in programs.values():
        files += program.files
    config = {
        "revision": REVISION,
        "sycl": programs.get("sycl", Program()).path,
        "ocloc": programs["ocloc"].path,
        "strip_aot": spec.strips_aot,
        "strip_fp64_emulation": spec.strips_fp64_emulation,
        "quick": spec.is_quick,
        # No later compiler could be tried.
        "own_steps": programs.get("sycl", Program()).version < "2026",
        "debug_files": [os.path.realpath(layout.source / name) for name in spec.debug_files],
        "ccache": str(ccache or ""),
        "links": {str(link): str(directory) for link, directory in _links(spec).items()},
        "source": str(layout.source),
        "statistics": str(_statistics(layout)),
        "identities": {name: program.identity for name, program in programs.items()},
        "includes": {name: program.includes for name, program in programs.items()},
        "stamps": {file: launcher.stamp(str(machine.path(Path(file)))) for file in files},
    }
    update_file(directory / "launcher.json", json.dumps(config, indent=1), spec.options.file_mode)
    copy_launcher(directory)
    python = layout.python(layout.venv)
    if spec.windows:
        _make_exe(directory, python)
        return
    for name in ("sycl", "nested", "inner", "aot/ocloc", HOST_WRAPPER):
        update_file(
            directory / name, render("wrapper.sh", python=python, directory=directory, mode=Path(name).name), 0o755
        )
    update_file(depfile_reader(layout), render("read-depfile.cmake"))
    if ccache:
        update_file(host_launcher(layout), render("host-launcher.sh", ccache=ccache, relocated=_relocated(spec)), 0o755)


def _relocated(spec: BuildSpec) -> dict[Path, str]:
    """Each way in which a command may name a directory, with the way to its link from the build tree."""
    relocated: dict[Path, str] = {}
    for link, directory in _links(spec).items():
        for spelling in (directory, directory.resolve(), link):
            relocated.setdefault(spelling, os.path.relpath(link, spec.layout.build))
    return relocated


def copy_launcher(directory: Path) -> None:
    """Python can then run the directory as a program."""
    for module in _COPIED_MODULES:
        text = (Path(__file__).parents[1] / f"{module}.py").read_text(encoding="utf-8")
        update_file(directory / "xpubuild" / f"{module}.py", text)
    update_file(directory / "__main__.py", "from xpubuild.cache.launcher import main\n\nraise SystemExit(main())\n")


def _make_exe(directory: Path, python: Path) -> None:
    """A batch file would cut the device link's long command line at 8191 characters."""
    from distlib.scripts import ScriptMaker

    maker = ScriptMaker(None, str(directory))
    maker.executable, maker.variants, maker.clobber = f'"{python}"', {""}, True
    # The .exe is the script, so Python does not look for modules beside it.
    maker.script_template = "import os, sys\nsys.path.insert(0, os.path.dirname(sys.path[0]))\n" + maker.script_template
    maker.make("sycl = xpubuild.cache.launcher:sycl_main")


def cache_variables(spec: BuildSpec, ccache: Path | None, distcc: Path | None) -> dict[str, str]:
    layout = spec.layout
    variables: dict[str, str] = {}
    if sycl_wrapper(spec) and not spec.windows:
        # Only a nested CMake project takes these; the CMake include overrides them for PyTorch itself.
        nested = layout.text(wrappers_directory(layout) / "nested")
        variables |= {"CMAKE_C_COMPILER_LAUNCHER": nested, "CMAKE_CXX_COMPILER_LAUNCHER": nested}
    if distcc:
        variables |= {"DISTCC_HOSTS": spec.options.distcc, "DISTCC_DIR": layout.text(layout.env)}
    if ccache:
        variables |= _ccache_variables(spec)
        variables["CCACHE_PREFIX"] = f"{HOST_WRAPPER} {layout.text(distcc)}" if distcc else HOST_WRAPPER
    return variables


def _ccache_variables(spec: BuildSpec) -> dict[str, str]:
    layout, options = spec.layout, spec.options
    variables = {
        "CCACHE_DIR": layout.text(layout.cache / "ccache"),
        "CCACHE_MAXSIZE": f"{bytes_in(options.cache_size) / 1024:.0f}Ki",
        "CCACHE_BASEDIR": _base_directory(layout),
        "CCACHE_DEPEND": "1",
        "CCACHE_COMPILERCHECK": "content",
        "CCACHE_SLOPPINESS": "locale",
        "CCACHE_STATSLOG": layout.text(_statistics(layout) / "host.log"),
    }
    if layout.checkout is None:
        # In our own copy of the source nobody edits a header during its compile, so a new one can be trusted.
        variables["CCACHE_SLOPPINESS"] += ",include_file_ctime,include_file_mtime"
    if options.no_compiler_cache:
        # ccache stays the launcher, so that turning it off and on changes no command and rebuilds nothing.
        variables |= {"CCACHE_DISABLE": "1", "_XPUBUILD_NO_CACHE": "1"}
    return variables


def _base_directory(layout: Layout) -> str:
    """ccache makes the paths below it relative, so that workdirs share results. Empty where that would go wrong.

    It follows the link to the ops if that gives a shorter path, and writes that into dependency files unescaped.
    """
    if layout.ops_checkout:
        way_there = os.path.relpath(layout.ops_checkout.resolve(), layout.source.resolve())
        if make_escaped(way_there) != way_there:
            return ""
    return layout.text(layout.checkout or layout.workdir)


def storage_variables(spec: BuildSpec, fetched: Sequence[str]) -> dict[str, str]:
    """An address may hold a password, so these are written to no script or log. `fetched` are from a nightly server."""
    variables, stores = {}, [f"{Path(directory).as_uri()}|read-only=true" for directory in fetched]
    if spec.layout.cache_export.is_dir():
        variables["CCACHE_RESHARE"] = "1"
        stores.append(spec.layout.cache_export.as_uri())
    if addresses := " ".join([*stores, spec.options.remote_cache]).strip():
        # ccache called it secondary storage before 4.7.
        variables |= {"CCACHE_REMOTE_STORAGE": addresses, "CCACHE_SECONDARY_STORAGE": addresses}
    return variables


def distcc_slots(hosts: str) -> int:
    slots = 0
    for host in hosts.split():
        if host.startswith(("-", "+", "localhost")):
            continue
        limit = re.search(r"/(\d+)", host)
        slots += int(limit[1]) if limit else _DISTCC_DEFAULT_SLOTS
    return slots


def _statistics(layout: Layout) -> Path:
    return layout.env / "statistics"


def reset_statistics(layout: Layout) -> None:
    for kind in KINDS:
        remove(_statistics(layout) / f"{kind}.log")


def read_statistics(layout: Layout) -> dict[str, dict[str, int]]:
    statistics = {}
    for kind in KINDS:
        log = _statistics(layout) / f"{kind}.log"
        if log.is_file():
            # Each run of ccache adds a comment that names its source, and then the counters that it raised.
            runs = re.split(r"(?m)^# .*\n", log.read_text(errors="replace"))[1:]
            outcomes = [_outcome(set(run.split())) for run in runs]
            statistics[kind] = {name: outcomes.count(name) for name in ("hits", "misses", "uncached")}
    return statistics


def _outcome(counters: set[str]) -> str:
    if counters & {"direct_cache_hit", "preprocessed_cache_hit"}:
        return "hits"
    if counters & {"cache_miss", "recache"}:
        return "misses"
    return "uncached"
