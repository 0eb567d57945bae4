"""The system, helper programs, paths and the user's shell."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from xpubuild.config import recipes
from xpubuild.config.recipes import numbers
from xpubuild.diagnose.doctor.check import Check, presence, verdict
from xpubuild.resolve.build_spec import BuildSpec
from xpubuild.resolve.facts import HostFacts
from xpubuild.system import facts
from xpubuild.system.inherited import find_program
from xpubuild.system.machine import Machine

_INSTALL = {"apt": "sudo apt-get install", "dnf": "sudo dnf install", "zypper": "sudo zypper install"}
# CMake, ninja, linker options or PATH each give a meaning to some of the rest.
_SAFE_IN_PATH = re.compile(r"[\w .+@~/-]")


def install_command(host: HostFacts, packages: str) -> str:
    recipe = recipes.distro_for(host.identity, host.wsl)
    if recipe is None or not recipe.manager:
        return f"Install {packages}"
    return f"{_INSTALL[recipe.manager]} {packages}"


def os_check(spec: BuildSpec, host: HostFacts) -> Check:
    distro = spec.distro
    if spec.sandboxed:
        is_linux = not host.identity.startswith(("windows", "darwin"))
        detail = f"{distro.title} in a sandbox on {host.identity}"
        return verdict("os", is_linux, detail, "The sandbox needs Linux, or WSL2.")
    if not spec.host_fits:
        detail = f"the recipe is for {distro.title}, and this host is {host.identity}"
        return Check("os", "fail", detail, _fix_for_another_system(spec, host))
    if distro.fallback and not spec.options.distro:
        detail = f"There is no recipe for {host.identity}, so the build uses the tools that are here, and installs none"
        return Check("os", "warn", detail, "To build in a known system instead: --distro debian13 --sandbox")
    if spec.stream and distro.listed_versions and host.version not in distro.listed_versions:
        detail = f"{host.identity}; Intel's driver repository is for {distro.listed_versions[0]}"
        return Check("os", "warn", detail, "Keep a driver of your own: xpubuild build --driver none")
    return Check("os", "ok", host.identity)


def _fix_for_another_system(spec: BuildSpec, host: HostFacts) -> str:
    if spec.windows:
        fix = "Build on that system"
    elif spec.distro.sandbox:
        fix = "Add --sandbox to build in a root of that distro"
    else:
        fix = "Add --sandbox --sandbox-root FILE to build in a root of that distro"
    own = recipes.distro_for(host.identity, host.wsl)
    return f"{fix}, or use --distro {own.name if own else 'linux'}."


def kernel_check(spec: BuildSpec) -> Check:
    kernel, oldest = facts.kernel_version(), spec.distro.oldest_kernel
    fix = f"Running on the GPU needs {oldest} or later; update the system."
    return verdict("kernel", numbers(kernel) >= numbers(oldest), kernel, fix, "warn")


def helper_checks(spec: BuildSpec, host: HostFacts) -> Iterator[Check]:
    """Programs that the build cannot install for itself."""
    makes_a_root = spec.sandboxed and not spec.options.sandbox_root and not spec.layout.root.is_dir()
    if spec.sandboxed:
        yield _bubblewrap_check(host)
    if makes_a_root:
        yield _program_check("mmdebstrap", install_command(host, "mmdebstrap uidmap"))
    if spec.windows:
        yield _program_check("git", "winget install Git.Git")
    elif spec.sandboxed or not spec.distro.manager:
        yield _program_check("git", install_command(host, "git"))
    if makes_a_root and spec.distro.sandbox:
        keyring = Path(spec.distro.sandbox.keyring)
        yield presence("keyring", keyring, keyring.exists(), install_command(host, keyring.stem))


def _bubblewrap_check(host: HostFacts) -> Check:
    program = find_program("bwrap")
    if program is None:
        return _program_check("bwrap", install_command(host, "bubblewrap"))
    trial = Machine().capture([str(program), "--ro-bind", "/", "/", "true"])
    if trial.code == 0:
        return Check("bwrap", "ok", str(program))
    fix = (
        f"It needs user namespaces. On Ubuntu 24.04, give {program} an AppArmor profile with the rule `userns,`. "
        "In a container, use --privileged."
    )
    return Check("bwrap", "fail", f"{program} cannot start: {trial.errors.strip()}", fix)


def _program_check(name: str, fix: str) -> Check:
    found = find_program(name)
    return verdict(name, bool(found), str(found or "not installed"), fix)


def path_check(spec: BuildSpec) -> Check:
    layout, limit = spec.layout, spec.distro.longest_source_path
    paths = [layout.workdir, layout.source]
    if not spec.windows:
        paths.append(layout.cache)
    for path in paths:
        unsafe = _unsafe_characters(path, spec.windows)
        if unsafe:
            detail = f"{path} holds `{unsafe[0]}`, which PyTorch's build scripts cannot pass on"
            return Check("path", "fail", detail, "Choose a --workdir and --cache-dir without it.")
    source = layout.text(layout.source)
    if limit and len(source) > limit:
        detail = f"{source} has {len(source)} characters; with more than {limit}, CMake reruns without end"
        return Check("path", "fail", detail, f"xpubuild build --workdir {spec.distro.workdir}")
    if " " in source and not spec.release.overlay:
        detail = f"{source} holds a space, which torch-xpu-ops does not always quote"
        return Check("path", "warn", detail, "Choose a --workdir without one.")
    return Check("path", "ok", source)


def _unsafe_characters(path: Path, windows: bool) -> str:
    if not windows:
        return _SAFE_IN_PATH.sub("", str(path))
    without_separators = re.sub(r"^[A-Za-z]:|\\", "", str(path))
    beyond_ascii = re.sub(r"[ -~]", "", without_separators)
    return _SAFE_IN_PATH.sub("", without_separators) + beyond_ascii


def shell_checks(spec: BuildSpec, environ: Mapping[str, str]) -> Iterator[Check]:
    if any(environ.get(name) for name in ("ONEAPI_ROOT", "CMPLR_ROOT", "SETVARS_COMPLETED")):
        detail = "oneAPI is sourced in this shell: the build ignores it, but it can break `import torch`"
        fix = f"Use the wheel from a new shell, with only the script in {spec.layout.env}."
        yield Check("oneapi", "warn", detail, fix)
    else:
        yield Check("oneapi", "ok", "none is sourced")

    if environ.get("CONDA_PREFIX"):
        detail = f"{environ['CONDA_PREFIX']} is active: the build ignores it, but its libstdc++ can hide the GPU"
        yield Check("conda", "warn", detail, "conda deactivate")
    else:
        yield Check("conda", "ok", "none is active")

    toolchain = spec.toolchain
    if toolchain and toolchain.scripts and toolchain.recipe.clashing_mkl:
        clashing = sorted(Path(spec.distro.prefix).glob(f"mkl/{toolchain.recipe.clashing_mkl}*"))
        if clashing:
            detail = f"{clashing[0]} clashes with {toolchain.name}; the build keeps it out"
            yield Check("onemkl", "warn", detail, "Do not source oneAPI's setvars script where you use the wheel.")
