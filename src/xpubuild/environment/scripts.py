"""Describes a build's two environments. Nothing here writes a file.

`runtime` is what a wheel needs to run, and `build` is that and the rest.
"""

import re
from pathlib import Path
from typing import Literal

from xpubuild.cache import wrappers
from xpubuild.config.layout import Layout
from xpubuild.config.places import is_url
from xpubuild.config.recipes import series_of
from xpubuild.environment.build import Build
from xpubuild.environment.host_programs import find_ccache, find_distcc, own_compiler
from xpubuild.environment.jobs import Jobs
from xpubuild.environment.script import SHELLS, Script
from xpubuild.resolve.build_spec import BuildSpec
from xpubuild.resolve.variables import SEARCH_PATHS
from xpubuild.system.resources import cpu_runtime_variables
from xpubuild.system.windows import visual_studio
from xpubuild.vcs.git import instead_of

Purpose = Literal["build", "runtime"]
GitSettings = list[tuple[str, str]]


def native_shell(layout: Layout) -> str:
    if layout.windows:
        return "cmd"
    return "bash"


def script_file(layout: Layout, purpose: Purpose, shell: str = "") -> Path:
    stem = {"build": "env", "runtime": "runtime"}[purpose]
    return layout.env / f"{stem}.{SHELLS[shell or native_shell(layout)]}"


def describe_runtime(build: Build) -> Script:
    spec = build.spec
    script = _with_toolchain(build, "runtime")
    if spec.toolchain and spec.toolchain.run_libraries:
        _put_first(script, "LD_LIBRARY_PATH", [spec.layout.text(spec.toolchain.run_libraries)])
    return script


def describe_build(build: Build, targets: list[str], jobs: Jobs) -> Script:
    """`targets` are the AOT targets under the names that ocloc knows, if the env stage has found them."""
    spec, layout = build.spec, build.layout
    script = _with_toolchain(build, "build")
    if spec.toolchain and spec.toolchain.build_libraries:
        _put_first(script, "LD_LIBRARY_PATH", [layout.text(spec.toolchain.build_libraries)])
        # As Intel's scripts do. The nested oneDNN looks for OpenCL there.
        _put_first(script, "LIBRARY_PATH", [layout.text(layout.link_libraries)])
    helpers = [directory for directory in _helper_directories(build) if _fits_in_script(build, directory)]
    _put_first(script, "PATH", [layout.text(layout.programs(layout.venv)), *helpers])
    # Last, and added rather than set: PTI's script has put its own directory there.
    script.last["CMAKE_PREFIX_PATH"] = [layout.text(layout.venv)]
    if spec.pti_prefix:
        # Not the whole prefix, whose fmt and spdlog are for PTI alone.
        script.last["CMAKE_PREFIX_PATH"].append(layout.text(spec.pti_prefix / "lib/cmake/pti"))

    script.variables.update(_build_variables(build, targets, jobs))
    _move_search_paths(script, layout.path_separator)
    if script.visual_studio and not script.toolset:
        options = script.variables.get("CL", "")
        script.variables["CL"] = f"/D_ALLOW_COMPILER_AND_STL_VERSION_MISMATCH {options}".strip()
    return script


def unwritten_variables(build: Build) -> dict[str, str]:
    """Addresses may hold passwords, so these reach the build without standing in its script."""
    mirrors = {prefix: to for prefix, to in build.options.mirrors.items() if is_url(prefix)}
    git_settings = _git_settings(build) + instead_of(mirrors)
    fetched = build.results.cache().stores if build.options.from_nightly else []
    return wrappers.storage_variables(build.spec, fetched) | _git_variables(git_settings)


def unwritten_directories(build: Build) -> list[str]:
    """For PATH: those that the script cannot hold."""
    return [directory for directory in _helper_directories(build) if not _fits_in_script(build, directory)]


def _fits_in_script(build: Build, text: str) -> bool:
    """A batch file holds only ASCII, and a user's profile, with their git and cache, may have any name."""
    return not build.spec.windows or text.isascii()


def toolchain_scripts(build: Build) -> list[str]:
    return [_in_own_toolkit(build, path) for path in build.spec.toolchain_scripts]


def _in_own_toolkit(build: Build, path: Path) -> str:
    assert build.spec.toolchain is not None, "the path is one of its own"
    choices = build.spec.toolchain.choices(path)
    return build.layout.text(next(filter(build.exists, choices), choices[0]))


def _with_toolchain(build: Build, purpose: Purpose) -> Script:
    spec = build.spec
    text, toolchain = spec.layout.text, spec.toolchain
    studio_directory, toolset = _visual_studio(spec)
    script = Script(
        title=f"The {purpose} environment of PyTorch {re.sub(r'[^a-z0-9.]', '', spec.release.version)}",
        windows=spec.windows,
        toolchain_scripts=toolchain_scripts(build),
        # Intel's script on Windows refuses to run without it.
        needs_msvc=spec.windows,
        visual_studio=studio_directory,
        toolset=toolset,
    )
    if toolchain:
        script.variables.update({name: text(path) for name, path in toolchain.variables.items()})
        script.variables.update(cpu_runtime_variables())
    if toolchain and toolchain.scripts:
        _add_components(script, build, toolchain.root)
    if toolchain and toolchain.programs:
        script.last["PATH"] = [text(toolchain.programs)]
    if spec.pti_prefix:
        script.last["LD_LIBRARY_PATH"] = [text(spec.pti_prefix / "lib")]
    # What a gcc from a module compiles may need its libstdc++, which is newer than the system's.
    if (compiler := own_compiler(build)) and (compiler.parents[1] / "lib64/libstdc++.so.6").exists():
        _put_first(script, "LD_LIBRARY_PATH", [text(compiler.parents[1] / "lib64")])
    for library in spec.extra_libraries:
        script.variables[library.variable] = text(library.directory)
        script.last.setdefault("LD_LIBRARY_PATH", []).append(text(library.directory / "lib"))
    return script


def _add_components(script: Script, build: Build, root: Path) -> None:
    """Those parts of Intel's toolkit that have no script, or none that upstream sources."""
    platform = build.release.platforms[build.spec.distro.platform]
    for name, directory in platform.roots.items():
        script.variables[name] = _in_own_toolkit(build, root / directory)
    search_path = "PATH" if build.spec.windows else "LD_LIBRARY_PATH"
    for directory in platform.libraries:
        _put_first(script, search_path, [_in_own_toolkit(build, root / directory)])


def _visual_studio(spec: BuildSpec) -> tuple[str, str]:
    """Its directory, and the newest toolset that the SYCL compiler accepts. Each is empty if there is none."""
    if not (spec.windows and spec.on_host):
        return "", ""
    studio = visual_studio()
    if studio is None:
        return "", ""
    return str(studio.directory), series_of(studio.newest_toolset(spec.newest_msvc))


def _put_first(script: Script, name: str, directories: list[str]) -> None:
    script.first.setdefault(name, []).extend(directories)


def _move_search_paths(script: Script, separator: str) -> None:
    """The toolchain's scripts add to these, so a recipe's or user's value must not replace them."""
    for name in SEARCH_PATHS:
        if name in script.variables:
            directories = script.variables.pop(name).split(separator)
            _put_first(script, name, [directory for directory in directories if directory])


def _helper_directories(build: Build) -> list[str]:
    if not build.spec.windows:
        return [build.layout.text(build.layout.env / "bin"), *filter(None, [build.spec.distro.gcc_directory])]
    if not build.spec.on_host:
        return []
    git = build.machine.which("git")
    if git is None:
        return []
    return [str(git.parent)]


def _build_variables(build: Build, targets: list[str], jobs: Jobs) -> dict[str, str]:
    spec, layout = build.spec, build.layout
    if spec.windows:
        variables = {"CC": "cl", "CXX": "cl", **spec.variables.environment}
    else:
        # The chosen compiler has these names in env/bin.
        variables = {**spec.variables.environment, "CC": "gcc", "CXX": "g++"}
    if spec.toolchain and not spec.strips_aot:
        variables["TORCH_XPU_ARCH_LIST"] = ",".join(target_names(spec, targets)) or "none"
    variables |= {
        "CMAKE_PROJECT_INCLUDE": str(layout.cmake_include).replace("\\", "/"),
        "CMAKE_GENERATOR": "Ninja",
        # CMake takes a file of the same second for the same file, even one that has changed or that a kill cut short.
        "CMAKE_INSTALL_ALWAYS": "1",
        "MAX_JOBS": str(jobs.total),
        "_XPUBUILD_SLOTS": str(jobs.local),
        "PYTORCH_BUILD_VERSION": build.version,
        "PYTORCH_BUILD_NUMBER": "1",
        "VIRTUAL_ENV": layout.text(layout.venv),
        "PYTHONHASHSEED": "0",
        # A source without a .git would otherwise record the commit of a clone that holds the workdir.
        "GIT_CEILING_DIRECTORIES": layout.text(layout.workdir),
    }
    epoch = build.results.source().epoch
    if epoch:
        variables.setdefault("SOURCE_DATE_EPOCH", str(epoch))
    variables |= _git_variables([(key, value) for key, value in _git_settings(build) if _fits_in_script(build, key)])
    return variables | wrappers.cache_variables(spec, find_ccache(build), find_distcc(build))


def target_names(spec: BuildSpec, found: list[str]) -> list[str]:
    """The names that the env stage found, unless it found them for other targets."""
    if len(found) != len(spec.targets):
        return spec.arch
    for name, target in zip(found, spec.targets, strict=True):
        if name not in (target.name, *target.aliases):
            return spec.arch
    return found


def _git_settings(build: Build) -> GitSettings:
    layout, fetched = build.layout, build.results.source()
    replacements = {url: layout.text(build.fetcher.git().path(url)) for url in fetched.clones}
    settings = instead_of(replacements)
    if layout.windows:
        settings.insert(0, ("core.longpaths", "true"))
    return settings


def _git_variables(settings: GitSettings) -> dict[str, str]:
    if not settings:
        return {}
    variables = {"GIT_CONFIG_COUNT": str(len(settings))}
    for number, (key, value) in enumerate(settings):
        variables[f"GIT_CONFIG_KEY_{number}"] = key
        variables[f"GIT_CONFIG_VALUE_{number}"] = value
    return variables
