"""Python, gcc and MSVC."""

import os
from collections.abc import Iterator
from pathlib import Path

from xpubuild.doctor.check import Check, verdict
from xpubuild.doctor.host_checks import install_command
from xpubuild.errors import XpubuildError
from xpubuild.host import facts, windows
from xpubuild.host.machine import Machine
from xpubuild.host.pythons import choose_python
from xpubuild.spec.build_spec import BuildSpec
from xpubuild.spec.facts import HostFacts
from xpubuild.spec.options import FALSE
from xpubuild.spec.recipes import numbers


def python_checks(spec: BuildSpec) -> Iterator[Check]:
    try:
        python = choose_python(spec)
    except XpubuildError as error:
        yield Check("python", "fail", error.message, error.fix)
        return
    too_new = spec.windows and numbers(python.version)[:2] >= (3, 13) and numbers(spec.release.version) < (2, 6)
    yield verdict(
        "python",
        not too_new,
        f"{python.version} at {python.path}",
        "PyTorch 2.5 does not build with it on Windows: use --python 3.12",
    )
    own_runtime = Path(os.path.realpath(python.path)).parent.parent / "lib" / "libstdc++.so.6"
    system = next(
        (path for folder in facts.LIBRARY_FOLDERS if (path := Path("/", folder, own_runtime.name)).exists()), None
    )
    if own_runtime.exists() and system and spec.on_host:
        own, needed = (numbers(path.resolve().name.removeprefix("libstdc++.so.")) for path in (own_runtime, system))
        detail = f"this Python brings {own_runtime.resolve().name}; the compiler's is {system.resolve().name}"
        yield verdict("libstdc++", own >= needed, detail, "conda install -c conda-forge libstdcxx-ng, or drop --python")


def gcc_checks(
    spec: BuildSpec, host: HostFacts, machine: Machine, compiler: Path, root: Path = Path("/")
) -> Iterator[Check]:
    release = spec.release
    if not machine.path(compiler).exists():
        named = spec.options.variables.get("CXX", "").removeprefix("g++-")
        chosen = named not in ("", *spec.distro.other_gccs) or not spec.distro.manager
        detail = f"{compiler} is not installed" + ("" if chosen else " yet; the build installs it")
        yield Check(
            "compiler",
            "fail" if chosen else "warn",
            detail,
            install_command(host, compiler.name) if chosen else "xpubuild build --until system --yes",
        )
        return
    version = machine.capture([str(compiler), "-dumpfullversion"]).text
    fix = "Install another gcc, and name it: xpubuild build --set CXX=g++-12"
    if numbers(version) < numbers(release.oldest_gcc):
        yield Check("compiler", "fail", f"{compiler} is not gcc {release.oldest_gcc} or later", fix)
    else:
        too_new = release.newest_gcc and numbers(version)[:1] > numbers(release.newest_gcc)
        detail = f"gcc {version}" + (
            f"; PyTorch {release.version}'s gloo needs {release.newest_gcc} or older" if too_new else ""
        )
        yield verdict("compiler", not too_new, detail, f"{fix}; or --set USE_DISTRIBUTED=0", "warn")
    # The SYCL compiler takes its C++ headers from the newest gcc, even one without a C++ part.
    installed = [path.parent.name for path in root.glob("usr/lib*/gcc/x86_64-*linux*/*/crtbegin.o")]
    if (
        spec.toolchain
        and installed
        and not (root / "usr/include/c++" / (newest := max(installed, key=numbers))).is_dir()
    ):
        package = f"libstdc++-{newest}-dev" if spec.distro.manager == "apt" else f"gcc{newest}-c++"
        yield Check(
            "libstdc++-headers",
            "warn",
            f"gcc {newest} is installed without its C++ headers",
            install_command(host, package),
        )


def msvc_checks(spec: BuildSpec) -> Iterator[Check]:
    studio = windows.visual_studio()
    if studio is None:
        fix = (
            'winget install Microsoft.VisualStudio.2022.BuildTools --override "--passive --add '
            'Microsoft.VisualStudio.Workload.VCTools --includeRecommended"'
        )
        yield Check("compiler", "fail", "Visual Studio 2022 with its C++ tools is not installed", fix)
    else:
        limit = spec.toolchain.recipe.newest_msvc if spec.toolchain else ""
        toolset = studio.newest_toolset(limit)
        detail = (
            f"MSVC {toolset} in {studio.folder}"
            if toolset
            else (
                f"MSVC {studio.toolsets[-1]} is newer than this SYCL compiler accepts; "
                "its version check will be turned off"
            )
        )
        yield verdict(
            "compiler",
            bool(toolset),
            detail,
            f"In the Visual Studio Installer, add the MSVC v143 build tools v{limit}.",
            "warn",
        )
    fix = r"reg add HKLM\SYSTEM\CurrentControlSet\Control\FileSystem /v LongPathsEnabled /t REG_DWORD /d 1 /f"
    yield verdict(
        "long-paths", windows.has_long_paths(), f"LongPathsEnabled is {int(windows.has_long_paths())}", fix, "warn"
    )
    if spec.toolchain and spec.release.needs_symlinks:
        allowed = windows.can_make_symlinks()
        detail = f"you may{'' if allowed else ' not'} make symbolic links, which XPU's code generation does"
        yield verdict(
            "symlinks",
            allowed,
            detail,
            "Turn on Developer Mode (start ms-settings:developers), or use an administrator's prompt.",
        )
    separate = spec.options.variables.get("BUILD_SEPARATE_OPS", "0").lower() not in FALSE
    if separate or spec.options.profile == "debug":
        yield Check(
            "link-limits",
            "warn",
            "debug or separate-ops builds can pass MSVC's 4 GB and 260-character limits",
            "xpubuild build --profile release",
        )
