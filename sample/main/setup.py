import os
import subprocess
import sys
from pathlib import Path

from setuptools import Distribution, setup

ROOT = Path(__file__).resolve().parent
BUILD = ROOT / "build"
sys.path.insert(0, str(ROOT))

from tools.versioning import get_version  # noqa: E402


def take_flag(flag):
    given = flag in sys.argv
    sys.argv[:] = [word for word in sys.argv if word != flag]
    return given


def cmake(*arguments):
    if subprocess.call(["cmake", *arguments], cwd=BUILD):
        sys.exit(1)


def build_libraries():
    reconfigure, configure_only = take_flag("--cmake"), take_flag("--cmake-only")
    for submodule in ("third_party/ideep", "third_party/ideep/mkl-dnn"):
        if not any((ROOT / submodule / name).exists() for name in ("CMakeLists.txt", "LICENSE")):
            sys.exit(f"Could not find any of CMakeLists.txt, LICENSE in {ROOT / submodule}")
    BUILD.mkdir(exist_ok=True)
    if reconfigure:
        (BUILD / "CMakeCache.txt").unlink(missing_ok=True)
    if not all((BUILD / name).exists() for name in ("CMakeCache.txt", "build.ninja")):
        options = {"CMAKE_BUILD_TYPE": "Release", "Python_EXECUTABLE": sys.executable}
        for name, build_type in (("REL_WITH_DEB_INFO", "RelWithDebInfo"), ("DEBUG", "Debug")):
            if os.environ.get(name) == "1":
                options["CMAKE_BUILD_TYPE"] = build_type
        for name, value in os.environ.items():
            if name.startswith(("USE_", "BUILD_", "CMAKE_")):
                options[name] = value
        if get_version().startswith(("2.12.", "2.13.")):
            options.pop("CMAKE_PROJECT_INCLUDE", None)  # CMakeLists.txt takes it from the environment.
        options["CMAKE_INSTALL_PREFIX"] = str(ROOT / "minitorch")
        cmake("-GNinja", *(f"-D{name}={value}" for name, value in options.items()), str(ROOT))
    if configure_only:
        sys.exit(0)
    jobs = ["-j", os.environ["MAX_JOBS"]] if "MAX_JOBS" in os.environ else []
    cmake("--build", ".", "--target", "install", *jobs)


class WithLibraries(Distribution):
    def has_ext_modules(self):
        return True


if not {"clean", "egg_info", "sdist", "dist_info"} & set(sys.argv):
    build_libraries()

licence = (ROOT / "LICENSE").read_bytes()
packing = "bdist_wheel" in sys.argv
try:
    if packing:
        (ROOT / "LICENSE").write_bytes(licence + b"\nBundled: ideep, mkl-dnn.\n")
    setup(
        name="minitorch",
        version=get_version(),
        packages=["minitorch"],
        package_data={"minitorch": ["lib/*.so", "lib/*.dll"]},
        distclass=WithLibraries,
    )
finally:
    if packing:
        (ROOT / "LICENSE").write_bytes(licence)
