"""A site's own oneAPI and its other distro, as far as xpubuild sees them."""

from harness import script

COMPONENTS = ("umf/1.0", "tcm/1.4", "ccl/2021.17", "mpi/2021.17", "pti/0.16", "mkl/2025.3")


def write_oneapi(root, version="2025.3", compiler=None, components=COMPONENTS):
    """With `compiler`, the prefix of a real one, it can build."""
    directory = root / "compiler" / version
    banner = f"Intel(R) oneAPI DPC++/C++ Compiler {version}.1 ({version}.1.20251217)"
    script(directory / "bin/icpx", f'#!/bin/sh\necho "{banner}"\n')
    variables = f"export CMPLR_ROOT={directory}\n"
    if compiler:
        variables = f"export CMPLR_ROOT={compiler} PATH=$PATH:{compiler}/bin\n"
        variables += f"export LD_LIBRARY_PATH={compiler}/lib LIBRARY_PATH={compiler}/sycl-runtime\n"
    script(root / "setvars.sh", "")
    for name in (f"compiler/{version}", *components):
        script(root / name / "env/vars.sh", variables * name.startswith("compiler"))
        (root / name / "lib").mkdir(exist_ok=True)
        (root / name).with_name("latest").unlink(missing_ok=True)
        (root / name).with_name("latest").symlink_to((root / name).name)
    return root


def as_distro(tool, os_release):
    """From now on the tool runs under that /etc/os-release."""
    file = script(tool.directory / "os-release", os_release)
    tool.program = ("bwrap", "--dev-bind", "/", "/", "--ro-bind", file, "/usr/lib/os-release", *tool.program)
