"""Where things lie in a workdir."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Layout:
    workdir: Path
    cache: Path
    windows: bool = False
    checkout: Path | None = None  # with --develop, the user's own tree
    ops_checkout: Path | None = None  # and with --xpu-ops, theirs of the ops

    @property
    def source(self) -> Path:
        # No version in the name: oneDNN's configure has failed in a directory named like pytorch-2.4.
        return self.checkout or self.workdir / "pytorch"

    @property
    def build(self) -> Path:
        return self.source / "build"

    @property
    def state(self) -> Path:
        return self.workdir / "state"

    @property
    def env(self) -> Path:
        return self.workdir / "env"

    @property
    def cmake_include(self) -> Path:
        return self.env / "include.cmake"

    @property
    def link_libraries(self) -> Path:
        return self.env / "libraries"

    @property
    def venv(self) -> Path:
        return self.workdir / "venv"

    @property
    def verify(self) -> Path:
        return self.workdir / "verify"

    @property
    def companions(self) -> Path:
        return self.workdir / "companions"

    @property
    def dist(self) -> Path:
        return self.workdir / "dist"

    @property
    def root(self) -> Path:
        return self.workdir / "root"

    @property
    def unpacked(self) -> Path:
        """A tarball or source package, from which the source is copied."""
        return self.workdir / "unpacked"

    @property
    def backups(self) -> Path:
        """The user's own work that was in the way. Nothing deletes it."""
        return self.workdir / "displaced"

    @property
    def scratch(self) -> Path:
        return self.workdir / "scratch"

    @property
    def cache_export(self) -> Path:
        """While a nightly server keeps this directory there, ccache copies to it each result that a build uses."""
        return self.scratch / "cache-export"

    @property
    def lock_file(self) -> Path:
        return self.workdir / "xpubuild.lock.json"

    @property
    def compile_commands(self) -> Path:
        return self.workdir / "compile_commands.json"

    @property
    def path_separator(self) -> str:
        return ";" if self.windows else ":"

    def programs(self, venv: Path) -> Path:
        if self.windows:
            return venv / "Scripts"
        return venv / "bin"

    def program(self, venv: Path, name: str) -> Path:
        if self.windows:
            return self.programs(venv) / f"{name}.exe"
        return self.programs(venv) / name

    def python(self, venv: Path) -> Path:
        return self.program(venv, "python")

    def text(self, path: Path) -> str:
        """A path as the build's platform writes it, which need not be this host."""
        if self.windows:
            return str(path).replace("/", "\\")
        return path.as_posix()


def site_packages(venv: Path) -> list[Path]:
    """The venv's one directory of packages, or none if the venv is not there."""
    return [*venv.glob("lib/python*/site-packages"), *venv.glob("Lib/site-packages")]
