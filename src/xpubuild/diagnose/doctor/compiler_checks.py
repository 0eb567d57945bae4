"""Python, gcc and MSVC."""

import os
from collections.abc import Iterator
from pathlib import Path

from xpubuild.config.recipes import numbers
from xpubuild.config.values import FALSE
from xpubuild.diagnose.doctor.check import Check, not_yet, verdict
from xpubuild.diagnose.doctor.host_checks import install_command
from xpubuild.errors import XpubuildError
from xpubuild.resolve.build_spec import BuildSpec
from xpubuild.resolve.facts import HostFacts
from xpubuild.system import facts, windows
from xpubuild.system.machine import Machine
from xpubuild.system.pythons import Python, choose_python, warning_about

_CXX_RUNTIME = "libstdc++.so.6"
_ANOTHER_GCC = "Install another gcc, and name it: xpubuild build --set CXX=g++-12"


def python_checks(spec: BuildSpec) -> Iterator[Check]:
    try:
        python = choose_python(spec)
    except XpubuildError as error:
        yield Check("python", "fail", error.message, error.fix)
        return
    if untested := warning_about(python, spec):
        yield Check("python", "warn", untested.removesuffix("."), "If the build fails, choose an older --python.")
        return
    too_new = spec.windows and numbers(python.version)[:2] >= (3, 13) and numbers(spec.release.version) < (2, 6)
    fix = "PyTorch 2.5 does not build with it on Windows: use --python 3.12"
    yield verdict("python", not too_new, f"{python.version} at {python.path}", fix)
    if spec.on_host:
        yield from _cxx_runtime_checks(python)


def _cxx_runtime_checks(python: Python) -> Iterator[Check]:
    """A conda Python loads its own libstdc++, which may be too old for what the system's gcc compiles."""
    pythons_own = Path(os.path.realpath(python.path)).parent.parent / "lib" / _CXX_RUNTIME
    candidates = [Path("/", directory, _CXX_RUNTIME) for directory in facts.LIBRARY_DIRECTORIES]
    systems = next((path for path in candidates if path.exists()), None)
    if systems is None or not pythons_own.exists():
        return
    own_name, system_name = pythons_own.resolve().name, systems.resolve().name
    is_new_enough = numbers(own_name.removeprefix("libstdc++.so.")) >= numbers(
        system_name.removeprefix("libstdc++.so.")
    )
    detail = f"this Python brings {own_name}; the compiler's is {system_name}"
    yield verdict("libstdc++", is_new_enough, detail, "conda install -c conda-forge libstdcxx-ng, or drop --python")


def gcc_checks(
    spec: BuildSpec, host: HostFacts, machine: Machine, compiler: Path, root: Path = Path("/")
) -> Iterator[Check]:
    if not machine.path(compiler).exists():
        yield _missing_gcc(spec, host, compiler)
        return
    yield _gcc_version_check(spec, compiler, machine.capture([str(compiler), "-dumpfullversion"]).text)
    if spec.toolchain:
        yield from _header_checks(spec, host, root)


def _missing_gcc(spec: BuildSpec, host: HostFacts, compiler: Path) -> Check:
    named_version = spec.options.variables.get("CXX", "").removeprefix("g++-")
    if spec.distro.manager and named_version in ("", *spec.distro.other_gccs):
        return not_yet("compiler", f"{compiler} is not installed yet; the build installs it", "system")
    if not named_version:
        return Check("compiler", "fail", "g++ is not installed", install_command(host, "g++"))
    fix = "Load it, so that it is on your PATH, or give its full path: xpubuild build --set CXX=/path/to/g++"
    return Check("compiler", "fail", f"there is no {spec.options.variables['CXX']}", fix)


def _gcc_version_check(spec: BuildSpec, compiler: Path, version: str) -> Check:
    release = spec.release
    if numbers(version) < numbers(release.oldest_gcc):
        return Check("compiler", "fail", f"{compiler} is not gcc {release.oldest_gcc} or later", _ANOTHER_GCC)
    if release.newest_gcc and numbers(version)[:1] > numbers(release.newest_gcc):
        detail = f"gcc {version}; PyTorch {release.version}'s gloo needs {release.newest_gcc} or older"
        return Check("compiler", "warn", detail, f"{_ANOTHER_GCC}; or --set USE_DISTRIBUTED=0")
    return Check("compiler", "ok", f"gcc {version}")


def _header_checks(spec: BuildSpec, host: HostFacts, root: Path) -> Iterator[Check]:
    """The SYCL compiler takes its C++ headers from the newest gcc, even one without a C++ part."""
    installed = [path.parent.name for path in root.glob("usr/lib*/gcc/x86_64-*linux*/*/crtbegin.o")]
    newest = max(installed, key=numbers, default="")
    if not newest or (root / "usr/include/c++" / newest).is_dir():
        return
    package = f"libstdc++-{newest}-dev" if spec.distro.manager == "apt" else f"gcc{newest}-c++"
    detail = f"gcc {newest} is installed without its C++ headers"
    yield Check("libstdc++-headers", "warn", detail, install_command(host, package))


def msvc_checks(spec: BuildSpec) -> Iterator[Check]:
    yield _visual_studio_check(spec)
    has_long_paths = windows.has_long_paths()
    fix = r"reg add HKLM\SYSTEM\CurrentControlSet\Control\FileSystem /v LongPathsEnabled /t REG_DWORD /d 1 /f"
    detail = f"LongPathsEnabled is {int(has_long_paths)}"
    if spec.release.needs_long_paths and not has_long_paths:
        yield Check("long-paths", "fail", f"{detail}, and this source has paths of over 259 characters", fix)
    else:
        yield verdict("long-paths", has_long_paths, detail, fix, "warn")
    if spec.toolchain and spec.release.needs_symlinks:
        yield _symlink_check()
    has_separate_ops = spec.options.variables.get("BUILD_SEPARATE_OPS", "0").lower() not in FALSE
    if has_separate_ops or spec.options.profile == "debug":
        detail = "debug or separate-ops builds can pass MSVC's 4 GB and 260-character limits"
        yield Check("link-limits", "warn", detail, "xpubuild build --profile release")


def _visual_studio_check(spec: BuildSpec) -> Check:
    studio = windows.visual_studio()
    if studio is None:
        fix = (
            'winget install Microsoft.VisualStudio.2022.BuildTools --override "--passive --add '
            'Microsoft.VisualStudio.Workload.VCTools --includeRecommended"'
        )
        return Check("compiler", "fail", "Visual Studio 2022 with its C++ tools is not installed", fix)
    toolset = studio.newest_toolset(spec.newest_msvc)
    if toolset:
        return Check("compiler", "ok", f"MSVC {toolset} in {studio.directory}")
    detail = (
        f"MSVC {studio.toolsets[-1]} is newer than this SYCL compiler accepts; its version check will be turned off"
    )
    fix = f"In the Visual Studio Installer, add the MSVC v143 build tools v{spec.newest_msvc}."
    return Check("compiler", "warn", detail, fix)


def _symlink_check() -> Check:
    if windows.can_make_symlinks():
        return Check("symlinks", "ok", "you may make symbolic links, which XPU's code generation does")
    fix = "Turn on Developer Mode (start ms-settings:developers), or use an administrator's prompt."
    return Check("symlinks", "fail", "you may not make symbolic links, which XPU's code generation does", fix)
