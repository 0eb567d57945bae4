"""Installs the emulated device into the cache, proves it, and gives the environment that runs kernels on it."""

import functools
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from xpubuild.config.layout import site_packages
from xpubuild.config.recipes import read_shipped, series_of
from xpubuild.config.schema import Data, Release
from xpubuild.engine.checkpoints import Checkpoints
from xpubuild.engine.events import Listener
from xpubuild.engine.executor import run_alone
from xpubuild.engine.stage import Attempt, Stage, Step, run_step
from xpubuild.environment.build import Build
from xpubuild.environment.runner import Runner
from xpubuild.errors import HostNotReady, XpubuildError
from xpubuild.files import short_digest, update_file, write_atomically
from xpubuild.provision import conda
from xpubuild.provision.pip_libraries import unpack_step
from xpubuild.resolve.build_spec import BuildSpec
from xpubuild.system import locks, process
from xpubuild.system.resources import cpu_runtime_variables
from xpubuild.templates import TEMPLATES, render

_SOURCES = TEMPLATES / "emulator"
# It names the directory of the fallback for oneDNN's operators. Not PYTHONPATH, which a test may set anew or ignore.
_FALLBACK_VARIABLE = "_XPUBUILD_FALLBACK"
_PATH_FILE = f"import os, sys; sys.path.extend(filter(None, [os.environ.get({_FALLBACK_VARIABLE!r})]))\n"
_SECONDS_TO_PROVE = 120
_SECONDS_TO_KEEP_A_KERNEL = 30 * 24 * 3600


class EmulationRecipe(Data, frozen=True):
    tried: tuple[str, ...]
    runtime: tuple[str, ...]
    compiler: tuple[str, ...]
    variables: dict[str, str]


@functools.cache
def emulation_recipe() -> EmulationRecipe:
    return read_shipped("emulation.toml", EmulationRecipe)


def was_tried(release: Release) -> bool:
    """The sample has the same kernels for every release."""
    return release.overlay or series_of(release.version) in emulation_recipe().tried


def may_emulate(spec: BuildSpec) -> bool:
    """Whether a build uses the emulated device on a machine that has no GPU."""
    if spec.toolchain is None or spec.windows or spec.options.emulate is False:
        return False
    return spec.emulates or was_tried(spec.release)


class Emulator:
    def __init__(self, runner: Runner, venv: Path) -> None:
        self._runner, self._build, self._venv = runner, runner.build, venv
        self._recipe = emulation_recipe()
        self._variables = self._recipe.variables | cpu_runtime_variables()
        cache = self._build.layout.cache
        self._runtime = cache / "toolchains" / f"cpu-runtime-{short_digest(self._recipe.runtime)}"
        sources = [file.read_bytes() for file in sorted(_SOURCES.rglob("*.*")) if _is_source(file)]
        version = short_digest(self._recipe.runtime, self._variables, sources)
        self._kernels = cache / "emulated-kernels" / version
        self._directory = (
            cache / "toolchains" / f"emulator-{short_digest(version, self._build.system_name, str(cache))}"
        )

    @property
    def launcher(self) -> Path:
        """Runs the command after it with the device. It is a program so that bubblewrap is not itself preloaded."""
        return self._directory / "emulate"

    def step(self) -> Step:
        shown = f"# set up the emulated device, on {' '.join(self._recipe.runtime)}, and prove it"
        return Step((shown,), self.set_up, doing="setting up the emulated device")

    def set_up(self, attempt: Attempt) -> None:
        """Whatever fails here is this machine's fault, and never the wheel's."""
        try:
            self._install(attempt)
            self._prove(attempt)
        except XpubuildError as error:
            raise HostNotReady(f"The emulated device does not work here. {error.message}", error.fix) from error
        release = self._build.release
        if not was_tried(release):
            attempt.note(f"Emulation has never been tried with PyTorch {release.version}: a failure may be its own.")

    def _install(self, attempt: Attempt) -> None:
        if not self._runtime.is_dir():
            fetch = unpack_step(self._runner, self._venv, self._recipe.runtime, self._runtime, "the CPU runtime")
            run_step(fetch, attempt)
        locks.make_once(self._directory, lambda partial: self._fill(partial, attempt), attempt.note)
        for packages in site_packages(self._venv):
            update_file(packages / "xpubuild_fallback.pth", _PATH_FILE)
        self._drop_unused_kernels()
        self._kernels.mkdir(parents=True, exist_ok=True)

    def _fill(self, partial: Path, attempt: Attempt) -> None:
        compiler = self._compiler(attempt)
        library = self._runtime / "lib" / "libintelocl.so"
        variables = {
            **self._variables,
            # Each of the two OpenCL loaders reads only one of these.
            "OCL_ICD_FILENAMES": library,
            "OCL_ICD_VENDORS": self._directory / "vendors",
            "_XPUBUILD_KERNELS": self._kernels,
            _FALLBACK_VARIABLE: self._directory / "python",
        }
        script = render("emulate.sh", variables=variables, directory=self._directory, libraries=library.parent)
        shutil.copytree(_SOURCES, partial)
        sources = sorted(file.name for file in partial.glob("*.c"))
        argv = (compiler, "-O2", "-shared", "-fPIC", "-fvisibility=hidden", *sources, "-o", "libemulator.so", "-ldl")
        run_step(self._runner.command(*argv, where="clean", cwd=partial), attempt)
        write_atomically(partial / "vendors" / "cpu.icd", f"{library}\n")
        write_atomically(partial / self.launcher.name, script, 0o755)

    def _compiler(self, attempt: Attempt) -> Path:
        machine = self._build.machine
        # SLES has the build's gcc only under a name with its version.
        found = (machine.which(f"gcc{suffix}") for suffix in (*self._build.spec.distro.gcc_suffixes, ""))
        gcc = next(filter(None, found), None)
        if gcc and machine.path(Path("/usr/include/stdio.h")).exists():
            return gcc
        directory = self._directory.with_name(f"gcc-{short_digest(self._recipe.compiler)}")
        prefix = conda.Prefix(directory, list(self._recipe.compiler), directory / "bin" / "x86_64-conda-linux-gnu-gcc")
        run_step(conda.create_step(self._build, prefix), attempt)
        return prefix.proof

    def _drop_unused_kernels(self) -> None:
        """The emulator gives a kernel a new time whenever it loads it."""
        oldest = time.time() - _SECONDS_TO_KEEP_A_KERNEL
        for kernel in self._kernels.parent.glob("*/*"):
            with suppress(FileNotFoundError):
                if kernel.stat().st_mtime < oldest:
                    kernel.unlink()

    def _prove(self, attempt: Attempt) -> None:
        argv = (self.launcher, self._build.layout.python(self._venv), "-I", "-S", self._directory / "proof.py")
        proof = self._runner.command(*argv, where="clean", watch=process.until(time.monotonic() + _SECONDS_TO_PROVE))
        try:
            run_step(proof, attempt)
        except XpubuildError as error:
            raise XpubuildError("It fails on a kernel whose answer is known.", "The log says how.") from error


def _is_source(file: Path) -> bool:
    return file.is_file() and file.suffix != ".pyc"


class _SetUp(Stage):
    name = "emulator"

    def __init__(self, emulator: Emulator) -> None:
        self._emulator = emulator

    def inputs(self) -> dict[str, str]:
        return {}

    def steps(self) -> list[Step]:
        return [self._emulator.step()]


def set_up_for_shell(build: Build, venv: Path, listener: Listener) -> Path:
    """Gives the launcher. The log is not kept in the workdir, which a build may hold meanwhile."""
    emulator = Emulator(Runner(build), venv)
    with tempfile.TemporaryDirectory(prefix="xpubuild-emulator-") as directory:
        run_alone(_SetUp(emulator), "--emulate", Checkpoints(Path(directory)), listener)
    return emulator.launcher
