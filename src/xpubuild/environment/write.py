"""Writes a build's environment into work/env: scripts, the CMake include, wrappers and links.

Jobs, the version and cache settings are in these files but are no stage's inputs. So the workdir's holder writes
them again in every run that uses them.
"""

from pathlib import Path

from xpubuild.cache import wrappers
from xpubuild.config import recipe_data
from xpubuild.config.layout import Layout
from xpubuild.config.values import FALSE
from xpubuild.environment.build import Build
from xpubuild.environment.host_programs import SYSTEM_PROGRAMS, find_ccache, find_distcc, host_compilers
from xpubuild.environment.jobs import Jobs
from xpubuild.environment.script import Script
from xpubuild.environment.scripts import Purpose, describe_build, describe_runtime, script_file
from xpubuild.files import remove, replacing, short_digest, update_file
from xpubuild.resolve.build_spec import BuildSpec
from xpubuild.templates import render
from xpubuild.vcs.git import git
from xpubuild.workdir.results import EnvResult

# In the build tree: what the CMake include found at the end of configure.
OUTCOME_FILE = "xpubuild-outcome.txt"


def write_environment(build: Build, tools: EnvResult, jobs: Jobs) -> None:
    _write_script(build, "runtime", describe_runtime(build))
    _write_script(build, "build", describe_build(build, tools.targets, jobs))
    _write_cmake_include(build, tools)
    wrappers.install_wrappers(build.spec, build.machine, tools.programs, find_ccache(build))
    link_helpers(build, tools.programs["ocloc"].path)
    _link_libraries(build)


def _write_script(build: Build, purpose: Purpose, script: Script) -> None:
    shells = ["bash"]
    if build.layout.windows:
        shells = ["cmd", "powershell"]
    for shell in shells:
        update_file(script_file(build.layout, purpose, shell), script.text(shell), build.options.file_mode)


def _write_cmake_include(build: Build, tools: EnvResult) -> None:
    spec, layout = build.spec, build.layout
    launcher = wrappers.host_launcher(layout) if find_ccache(build) else find_distcc(build) or ""
    cache: dict[str, object] = {
        # torch-xpu-ops generates code with this one; PyTorch sets only Python_EXECUTABLE.
        "PYTHON_EXECUTABLE": layout.python(layout.venv).as_posix(),
        "CMAKE_BUILD_RPATH_USE_ORIGIN": "ON",
        "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
        "CMAKE_C_COMPILER_LAUNCHER": launcher,
        "CMAKE_CXX_COMPILER_LAUNCHER": launcher,
        **spec.variables.cmake,
    }
    wrapper = wrappers.sycl_wrapper(spec)
    if wrapper:
        cache["SYCL_EXECUTABLE"] = wrapper.as_posix()
    recorded = {check.variable for check in spec.variables.checks}
    recorded |= {feature.recipe.variable for feature in spec.built_features}
    runtime_directories = [library.directory / "lib" for library in spec.extra_libraries]
    if spec.toolchain and spec.toolchain.run_libraries:
        runtime_directories.append(spec.toolchain.run_libraries)
    text = render(
        "include.cmake",
        cache=cache,
        linux=not spec.windows,
        develop=build.options.develop,
        xpu_library=spec.release.xpu_library,
        links=wrappers.linked_directories(spec),
        runtime_directories=[directory.as_posix() for directory in runtime_directories],
        map_paths=not (spec.has_debug_information or spec.windows),
        debug_files=[file for name in spec.debug_files for file in _compiled_as(layout, name)],
        checkout_id=short_digest(str(layout.source)),
        recorded=sorted(recorded - {""}),
        outcome_file=OUTCOME_FILE,
        ops_commit_variable=spec.release.ops_commit_variable if layout.checkout else "",
        empty_repository=_empty_repository(layout).as_posix() if layout.checkout else "",
        held=_held_variables(spec),
        lld_directory=_lld_directory(build, tools),
    )
    update_file(layout.cmake_include, text)


def _compiled_as(layout: Layout, name: str) -> list[str]:
    """A CPU kernel is compiled through a generated file for each instruction set."""
    levels = ("DEFAULT", "AVX2", "AVX512") if "/cpu/" in name else ()
    return [f"{layout.source}/{name}", *(f"{layout.build}/{name}.{level}.cpp" for level in levels)]


def _held_variables(spec: BuildSpec) -> dict[str, str]:
    environment = spec.variables.environment
    held = {name: "OFF" for name in spec.release.hard_coded_switches if environment.get(name, "").lower() in FALSE}
    if spec.toolchain and spec.strips_aot:
        # Or torch.xpu.get_arch_list() would name the default targets, for which nothing was compiled.
        held["TORCH_XPU_ARCH_LIST"] = ""
    if spec.toolchain and not spec.windows:
        held["SYCL_make2cmake"] = wrappers.depfile_reader(spec.layout).as_posix()
    return held


def _lld_directory(build: Build, tools: EnvResult) -> str:
    """Intel's compiler brings its own. Other profiles keep the linker that PyTorch's releases are made with."""
    if not build.spec.is_quick:
        return ""
    directory = Path(tools.programs["sycl"].path).parent / "compiler"
    return directory.as_posix() if build.machine.path(directory / "ld.lld").is_file() else ""


def _link_libraries(build: Build) -> None:
    """Fills the directory that LIBRARY_PATH names.

    gcc also searches the `lib` beside it. In a conda prefix, it would find conda's libstdc++ and OpenMP there.
    """
    toolchain = build.spec.toolchain
    if toolchain is None or toolchain.build_libraries is None:
        return
    wanted = {}
    for pattern in recipe_data.libraries().conda.build_libraries:
        for library in toolchain.build_libraries.glob(pattern):
            wanted[library.name] = library
    _keep_links(build.layout.link_libraries, wanted)


def _empty_repository(layout: Layout) -> Path:
    """It is its own origin, so `git fetch` succeeds there and does nothing."""
    directory = layout.env / "empty.git"
    if not directory.is_dir():
        with replacing(directory) as partial:
            git("init", "--quiet", "--bare", "--template=", partial)
            git("--git-dir", partial, "remote", "add", "origin", directory)
    return directory


def link_helpers(build: Build, ocloc: str) -> None:
    """oneDNN calls plain `g++`, whatever CXX says; and the user's PATH, with its git and ocloc, is not passed on."""
    if build.spec.windows:
        return
    _keep_links(build.layout.env / "bin", _helper_links(build, ocloc))


def _keep_links(directory: Path, wanted: dict[str, Path]) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for link in list(directory.iterdir()):
        if link.is_symlink() and link.readlink() != wanted.get(link.name):
            remove(link)
    for name, target in wanted.items():
        if not (directory / name).is_symlink():
            (directory / name).symlink_to(target)


def _helper_links(build: Build, ocloc: str) -> dict[str, Path]:
    compilers = host_compilers(build)
    targets = {**compilers, "git": build.machine.which("git"), "ocloc": build.machine.which("ocloc")}
    if ocloc:
        targets["ocloc"] = Path(ocloc)
    # Where the usual name is right anyway, CMake and distcc are better off without a detour.
    links = {name: target for name, target in targets.items() if target and target != SYSTEM_PROGRAMS / name}
    links[wrappers.HOST_WRAPPER] = wrappers.wrappers_directory(build.layout) / wrappers.HOST_WRAPPER
    if "g++" in links:
        links |= {"cc": compilers["gcc"], "c++": compilers["g++"]}
    return links
