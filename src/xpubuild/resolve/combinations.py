"""Refuses options that do not go together."""

import os
import re
from pathlib import Path

from xpubuild.config.options import Options, is_pull_request
from xpubuild.config.places import OPS_DIRECTORY, absolute
from xpubuild.config.recipes import series_of
from xpubuild.config.schema import Distro, Release
from xpubuild.errors import UsageError
from xpubuild.resolve.source import Origin, ops_origin
from xpubuild.resolve.toolchain import DPCLANG, Toolchain


def refuse_wrong_combinations(options: Options, distro: Distro, release: Release, source: Origin) -> None:
    if distro.platform not in release.platforms:
        raise UsageError(
            f"PyTorch {release.version} has no XPU build for {distro.title}.", "Use --torch 2.5.1 or later."
        )
    if options.develop:
        _check_develop(options, distro, source)
    if options.debug_file and not (options.develop and distro.platform == "linux"):
        raise UsageError(
            "--debug-file is for --develop builds on Linux.", "Drop --debug-file, and use --profile debug."
        )
    _check_device(options, distro)
    if options.sandboxed:
        _check_sandbox(options, distro)
    _check_compiling(options)
    workdir = options.workdir or absolute(distro.workdir, Path.cwd())
    if source.kind in ("checkout", "folder") and Path(source.location).is_relative_to(workdir):
        raise UsageError("The source lies inside the workdir, which xpubuild overwrites.", "Choose another --workdir.")
    if release.forwards_variables_late or release.route == "scikit-build-core":
        _refuse_open_brackets(options, release)
    for name in options.companions:
        _check_companion(name, release, distro)


def _check_compiling(options: Options) -> None:
    if options.target and options.until.lower() not in ("", "compile"):
        raise UsageError("--target stops after compile.", "Drop --until.")
    if options.no_compiler_cache and options.remote_cache:
        raise UsageError("--remote-cache needs the compiler cache.", "Drop --no-compiler-cache.")


def _refuse_open_brackets(options: Options, release: Release) -> None:
    """These releases read the environment as a CMake list, in which `[` hides the separators until its `]`."""
    for name, value in options.variables.items():
        if value.count("[") != value.count("]"):
            raise UsageError(
                f"{name} has an unmatched square bracket, after which PyTorch {release.version} drops every variable.",
                "Choose a value without it.",
            )


def _check_develop(options: Options, distro: Distro, source: Origin) -> None:
    if source.kind != "checkout":
        raise UsageError("--develop needs a local git checkout, as it stands.", "Give --source PATH, without --ref.")
    if pull := next(filter(is_pull_request, options.patch), ""):
        repository, _, ref = pull.lower().rpartition(":")
        raise UsageError(
            f"--develop changes none of your files, so it cannot lay {pull} over them.",
            f"Drop --patch, and run `git pull upstream {ref}/head` in your checkout of {repository or 'PyTorch'}.",
        )
    if options.patch or options.onednn:
        raise UsageError(
            "--develop changes none of your files, so it takes no --patch or --onednn.",
            "Make the change in the checkout itself.",
        )
    ops = ops_origin(options.xpu_ops)
    if ops and ops.kind != "checkout":
        raise UsageError(
            "--develop builds the ops in place, so --xpu-ops must be a local git checkout, as it stands.",
            "Clone them, and give --xpu-ops PATH, without @REF.",
        )
    if ops and distro.platform == "windows":
        raise UsageError("On Windows, --develop takes no --xpu-ops.", f"Work in the checkout's own {OPS_DIRECTORY}.")
    if options.portable or options.pip_runtime or options.with_:
        raise UsageError("--develop makes no wheel for --portable, --pip-runtime or --with.", "Drop one of them.")


def _check_device(options: Options, distro: Distro) -> None:
    for_cpu = options.device == "cpu"
    if options.portable and (for_cpu or distro.platform == "windows"):
        raise UsageError("--portable is for XPU builds on Linux.", "Drop --portable.")
    if options.pip_runtime and (for_cpu or distro.platform == "windows"):
        raise UsageError("--pip-runtime is for XPU builds on Linux.", "Drop --pip-runtime.")
    if options.pip_runtime and options.portable:
        raise UsageError("--pip-runtime requires the runtime, and --portable brings its own.", "Drop one of them.")
    if for_cpu and options.onednn:
        raise UsageError("--onednn chooses the GPU's oneDNN, and --device cpu has none.", "Drop --onednn.")
    if for_cpu and options.pti:
        raise UsageError("PTI profiles GPUs, and --device cpu has none.", "Drop --pti.")


def _check_sandbox(options: Options, distro: Distro) -> None:
    if distro.platform == "windows":
        raise UsageError("There is no sandbox for Windows.", "Drop --sandbox, and build on Windows itself.")
    if options.into:
        raise UsageError(
            "What is built in a sandbox needs its libraries, so it cannot go --into yours.", "Drop --into."
        )
    if not (distro.sandbox or options.sandbox_root):
        raise UsageError(
            f"A sandbox of {distro.title} needs its root file system.",
            "Give --sandbox-root FILE: a tarball as `docker export` writes it.",
        )


def _check_companion(name: str, release: Release, distro: Distro) -> None:
    companion = release.companions.get(name)
    if companion is None or not (companion.version or companion.version_files or companion.pin_file):
        raise UsageError(
            f"The recipe for PyTorch {release.version} knows no matching version of {name}.",
            f"Drop it from --with, or set companions.{name}.version in a recipe of your own.",
        )
    if distro.platform not in companion.platforms:
        raise UsageError(
            f"The {companion.package} that goes with PyTorch {release.version} has no wheel for {distro.title}.",
            f"Drop {name} from --with, or choose a later --torch.",
        )


def refuse_unfit_pip_runtime(release: Release, toolchain: Toolchain) -> None:
    if toolchain.compiler == DPCLANG:
        raise UsageError("Intel's pip packages are not the runtime of dpclang.", "Drop --pip-runtime.")
    if not release.pip_runtime:
        raise UsageError(
            f"Intel has no pip packages of the runtime for PyTorch {release.version}.",
            "Drop --pip-runtime, and use --portable, which puts the runtime inside the wheel.",
        )
    if series_of(toolchain.version) not in ("", series_of(toolchain.recipe.version)):
        raise UsageError(
            f"The pip packages for PyTorch {release.version} are the runtime of {toolchain.recipe.version}, "
            f"and this build has {toolchain.title}.",
            "Use --toolchain installer; or drop --pip-runtime, and use --portable.",
        )


def refuse_clashing_mkl(toolchain: Toolchain, settings: list[str]) -> None:
    """`settings` are pip requirements and NAME=VALUE variables."""
    series = toolchain.recipe.clashing_mkl
    if not (series and toolchain.scripts):
        return
    for setting in settings:
        name, _, value = setting.partition("=")
        if os.path.isabs(value):
            value = os.path.realpath(value)
        if re.search(rf"(?i)mkl\D*{series}", f"{name}={value}"):
            raise UsageError(
                f"{setting} mixes oneMKL {series} with {toolchain.name}, whose own oneMKL clashes with it.",
                "Leave MKL to the recipe.",
            )
