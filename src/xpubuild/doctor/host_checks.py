"""The system, helper programs, memory, disk and paths."""

import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from xpubuild.doctor.check import Check, verdict
from xpubuild.files import GIGABYTE
from xpubuild.host import facts, resources
from xpubuild.host.inherited import find_micromamba, find_program
from xpubuild.spec import recipes
from xpubuild.spec.build_spec import BuildSpec
from xpubuild.spec.facts import HostFacts
from xpubuild.spec.recipes import numbers

_INSTALL = {"apt": "sudo apt-get install", "dnf": "sudo dnf install", "zypper": "sudo zypper install"}
# CMake, ninja, linker options or PATH each give a meaning to some of the rest.
_SAFE_IN_PATH = re.compile(r"[\w .+@~/-]")


def install_command(host: HostFacts, packages: str) -> str:
    recipe = recipes.distro_for(host.identity, host.wsl)
    return f"{_INSTALL.get(recipe.manager if recipe else '', 'Install')} {packages}"


def os_check(spec: BuildSpec, host: HostFacts) -> Check:
    distro = spec.distro
    if spec.sandboxed:
        linux = not host.identity.startswith(("windows", "darwin"))
        return verdict(
            "os", linux, f"{distro.title} in a sandbox on {host.identity}", "The sandbox needs Linux, or WSL2."
        )
    if not spec.host_fits:
        own = recipes.distro_for(host.identity, host.wsl)
        sandbox = "--sandbox" if distro.sandbox else "--sandbox --sandbox-root FILE"
        fix = "Build on that system" if spec.windows else f"Add {sandbox} to build in a root of that distro"
        fix += f", or use --distro {own.name}." if own else "."
        return Check("os", "fail", f"the recipe is for {distro.title}, and this host is {host.identity}", fix)
    listed = not distro.listed_versions or host.identity.partition(" ")[2] in distro.listed_versions
    detail = (
        host.identity if listed else f"{host.identity}; Intel's driver repository is for {distro.listed_versions[0]}"
    )
    return verdict("os", listed, detail, "Keep a driver of your own: xpubuild build --driver none", "warn")


def kernel_check(spec: BuildSpec) -> Check:
    kernel, oldest = facts.kernel_version(), spec.distro.oldest_kernel
    fix = f"Running on the GPU needs {oldest} or later; update the system."
    return verdict("kernel", numbers(kernel) >= numbers(oldest), kernel, fix, "warn")


def helper_checks(spec: BuildSpec, host: HostFacts) -> Iterator[Check]:
    """Programs that the build cannot install for itself."""
    needed = {}
    if spec.sandboxed:
        needed["bwrap"] = install_command(host, "bubblewrap")
        if not spec.options.sandbox_root and not spec.layout.root.is_dir():
            needed["mmdebstrap"] = install_command(host, "mmdebstrap uidmap")
    if spec.sandboxed or not spec.distro.manager:
        needed["git"] = "winget install Git.Git" if spec.windows else install_command(host, "git")
    for name, fix in needed.items():
        found = find_program(name)
        yield verdict(name, bool(found), str(found or "not installed"), fix)
    if "mmdebstrap" in needed and (bootstrap := spec.distro.sandbox):
        keyring = Path(bootstrap.keyring)
        yield verdict(
            "keyring",
            keyring.exists(),
            f"{keyring} is {'there' if keyring.exists() else 'missing'}",
            install_command(host, keyring.stem),
        )
    if spec.toolchain and spec.toolchain.method == "conda" and not spec.toolchain.proof.exists():
        fix = "Put micromamba on PATH (see mamba.readthedocs.io), or use --toolchain installer."
        yield verdict("micromamba", bool(find_micromamba()), str(find_micromamba() or "not installed"), fix)


def resource_checks(spec: BuildSpec, host: HostFacts, jobs: int) -> Iterator[Check]:
    release, workdir = spec.release, spec.layout.workdir
    memory = resources.usable_memory() / GIGABYTE
    detail = f"{memory:.1f} GB free for {jobs} job{'s' * (jobs > 1)} of up to {release.gigabytes_per_job:g} GB"
    yield verdict(
        "memory", memory >= jobs * release.gigabytes_per_job, detail, "Add memory or swap, or lower --jobs.", "warn"
    )
    if host.wsl:
        starved = memory < resources.usable_cores() * release.gigabytes_per_job
        fix = r"Raise memory= under [wsl2] in %UserProfile%\.wslconfig, then run `wsl --shutdown`."
        yield verdict(
            "wsl-memory",
            not starved,
            f"WSL2 has {memory:.1f} GB free for {resources.usable_cores()} cores",
            fix,
            "warn",
        )
        on_windows_drive = re.match(r"/mnt/[a-z](/|$)", workdir.as_posix())
        detail = f"{workdir} is on " + (
            "a Windows drive, which is many times slower" if on_windows_drive else "Linux's own disk"
        )
        yield verdict("wsl-workdir", not on_windows_drive, detail, "xpubuild build --workdir ~/work", "warn")
    # A build under way has taken its share already.
    need = release.disk_gigabytes * (0.1 if spec.layout.build.is_dir() else 1)
    temporary = Path(os.environ.get("TMPDIR") or os.environ.get("TEMP") or tempfile.gettempdir())
    for name, folder, wanted, fix in (
        ("disk", workdir, need, "Free some space, or use another --workdir."),
        (
            "temporary-disk",
            temporary,
            release.disk_gigabytes / 10,
            "Free some space, or point TMPDIR at a larger disk.",
        ),
    ):
        free = resources.free_disk(folder) / GIGABYTE
        detail = f"{free:.1f} GB free in {folder}; about {wanted:.3g} GB is needed"
        yield verdict(name, free >= wanted, detail, fix, "fail" if free < wanted / 4 else "warn")
    for flag, folder in (("--workdir", workdir), ("--cache-dir", spec.layout.cache)):
        if not os.access(resources.nearest_existing(folder), os.W_OK):
            yield Check("permissions", "fail", f"you cannot write to {folder}", f"Choose another {flag}.")
    if len(spec.targets) > 4 and spec.options.profile == "debug":
        yield Check(
            "link-limits",
            "warn",
            "so many targets in a debug build can pass the linker's 2 GB limit",
            "xpubuild build --arch pvc",
        )


def path_check(spec: BuildSpec) -> Check:
    layout, limit = spec.layout, spec.distro.longest_source_path
    source = layout.text(layout.source)
    for path in (layout.workdir, layout.source, *([] if spec.windows else [layout.cache])):
        text = re.sub(r"^[A-Za-z]:|\\", "", str(path)) if spec.windows else str(path)
        if unsafe := _SAFE_IN_PATH.sub("", text) or (re.sub(r"[ -~]", "", text) if spec.windows else ""):
            fix = "Choose a --workdir and --cache-dir without it."
            return Check(
                "path", "fail", f"{path} holds `{unsafe[0]}`, which PyTorch's build scripts cannot pass on", fix
            )
    if limit and len(source) > limit:
        detail = f"{source} has {len(source)} characters; with more than {limit}, CMake reruns without end"
        return Check("path", "fail", detail, f"xpubuild build --workdir {spec.distro.workdir}")
    spaced = " " in source and not spec.release.overlay
    detail = source + (" holds a space, which torch-xpu-ops does not always quote" if spaced else "")
    return verdict("path", not spaced, detail, "Choose a --workdir without one.", "warn")


def shell_checks(spec: BuildSpec, environ: Mapping[str, str]) -> Iterator[Check]:
    oneapi = environ.get("ONEAPI_ROOT") or environ.get("CMPLR_ROOT") or environ.get("SETVARS_COMPLETED")
    detail = (
        "oneAPI is sourced in this shell: the build ignores it, but it can break `import torch`"
        if oneapi
        else "none is sourced"
    )
    yield verdict(
        "oneapi",
        not oneapi,
        detail,
        f"Use the wheel from a new shell, with only the script in {spec.layout.env}.",
        "warn",
    )
    conda = environ.get("CONDA_PREFIX")
    detail = (
        f"{conda} is active: the build ignores it, but its libstdc++ can hide the GPU" if conda else "none is active"
    )
    yield verdict("conda", not conda, detail, "conda deactivate", "warn")
    if spec.toolchain and spec.toolchain.scripts and (series := spec.toolchain.recipe.clashing_mkl):
        for folder in sorted(Path(spec.distro.prefix).glob(f"mkl/{series}*"))[:1]:
            detail = f"{folder} clashes with {spec.toolchain.name}; the build keeps it out"
            yield Check("onemkl", "warn", detail, "Do not source oneAPI's setvars script where you use the wheel.")
