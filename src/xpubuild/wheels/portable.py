"""Puts the SYCL and PTI runtime into a wheel."""

import fnmatch
import os
import shutil
from pathlib import Path

from xpubuild.buildenv.build import Build
from xpubuild.engine.stage import Attempt, run_step
from xpubuild.files import remove
from xpubuild.host import process
from xpubuild.wheels.libraries import needs, shared_libraries

# The runtime opens these by name, so the loader does not list them.
PLUGINS = ("libpi_*.so", "libur_adapter_*.so.?", "libur_loader.so.?", "libxptifw.so")
_DEVICE_LIBRARIES = "libsycl-[fn]a*.spv"  # fallback and native, which it loads for JIT
# The driver belongs to the machine that runs the wheel, and so does the C++ runtime that the driver needs.
_NEVER = ("libze_*", "libigc*", "libigd*", "libintelocl*", "libstdc++*", "libgcc_s*", "libgomp*")


def make_portable(build: Build, attempt: Attempt, wheel: Path) -> list[str]:
    """Rewrites the wheel, and names what it added."""
    toolchain, machine, env = build.spec.toolchain, build.machine, build.environment.captured("runtime")
    assert toolchain is not None
    scratch = build.layout.scratch / "portable"
    remove(scratch)
    run_step(build.command("python", "-m", "wheel", "unpack", "--dest", scratch, wheel), attempt)
    top = next(scratch.iterdir())
    target, own = top / build.release.package / "lib", shared_libraries(top)

    def from_toolchain(libraries: list[Path]) -> dict[str, Path]:
        return {
            name: path
            for name, path in needs(machine, libraries, env).items()
            if path
            and path.is_relative_to(toolchain.root)
            and not any(fnmatch.fnmatch(name, never) for never in _NEVER)
        }

    added = from_toolchain(own)
    beside_sycl = next(path.parent for name, path in added.items() if name.startswith("libsycl"))
    plugins = [beside_sycl / path.name for pattern in PLUGINS for path in machine.path(beside_sycl).glob(pattern)]
    added |= {path.name: path for path in plugins} | from_toolchain(plugins)
    for name, path in added.items():
        shutil.copyfile(machine.path(path), target / name)
    for path in machine.path(beside_sycl).glob(_DEVICE_LIBRARIES):
        shutil.copyfile(path, target / path.name)
    tools = build.environment.captured("build")
    for library in (*own, *(target / name for name in added)):
        old = machine.capture(["patchelf", "--print-rpath", str(library)], tools).text.split(":")
        wanted = f"$ORIGIN/{os.path.relpath(target, library.parent)}".removesuffix("/.")
        relative = [folder for folder in old if folder.startswith("$ORIGIN")]
        # Intel's own libraries mostly look beside themselves already, and not all survive patchelf.
        if library in own or (
            not any(folder.rstrip("/.") == "$ORIGIN" for folder in relative) and from_toolchain([library])
        ):
            # RPATH, unlike RUNPATH, wins over another oneAPI on the user's LD_LIBRARY_PATH.
            rpath = ":".join(dict.fromkeys([wanted, *relative]))
            process.must(
                machine.capture(["patchelf", "--force-rpath", "--set-rpath", rpath, str(library)], tools),
                "patchelf failed",
            )
    remove(wheel)
    run_step(build.command("python", "-m", "wheel", "pack", "--dest-dir", wheel.parent, top), attempt)
    remove(scratch)
    return sorted(added)
