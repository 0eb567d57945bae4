"""Puts the SYCL and PTI runtime into a wheel."""

import shutil
from pathlib import Path

from xpubuild.buildenv.runner import Runner
from xpubuild.engine.stage import Attempt
from xpubuild.spec import knowledge
from xpubuild.wheels.libraries import matches_any, needs, shared_libraries
from xpubuild.wheels.repacking import look_first_in, relative_rpath, unpacked


def make_portable(runner: Runner, attempt: Attempt, wheel: Path) -> list[str]:
    """Rewrites the wheel, and names what it added."""
    with unpacked(runner, attempt, wheel) as top:
        return _Bundler(runner, top).add_runtime()


class _Bundler:
    def __init__(self, runner: Runner, top: Path) -> None:
        spec = runner.build.spec
        assert spec.toolchain is not None, "--portable is refused for a CPU build"
        self.runner, self.machine = runner, runner.build.machine
        self.recipe = knowledge.libraries().portable
        self.toolchain_folders = [folder for folder in (spec.toolchain.root, spec.pti_prefix) if folder]
        self.toolchain_folders += [library.folder for library in spec.supplies]
        self.own_libraries = shared_libraries(top)
        self.target = top / spec.release.package / "lib"

    def add_runtime(self) -> list[str]:
        needed = self._from_toolchain(self.own_libraries)
        folders = {path.parent for path in needed.values()}
        plugins = self._found_in(folders, self.recipe.plugins)
        runtime = needed | plugins | self._from_toolchain(list(plugins.values()))
        device_libraries = self._found_in(folders, (self.recipe.device_libraries,))
        for name, path in (runtime | device_libraries).items():
            (self.target / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(self.machine.path(path), self.target / name)

        for library in self.own_libraries:
            look_first_in(self.runner, library, self.target)
        for name in runtime:
            if self._needs_our_rpath(self.target / name):
                look_first_in(self.runner, self.target / name, self.target)
        return sorted(Path(name).name for name in runtime)

    def _from_toolchain(self, libraries: list[Path]) -> dict[str, Path]:
        """What these need of the toolchain, by the name that they ask for."""
        found = {}
        for name, path in needs(self.machine, libraries, self.runner.environment("runtime")).items():
            if path is None or matches_any(name, self.recipe.never):
                continue
            if any(path.is_relative_to(folder) for folder in self.toolchain_folders):
                found[name] = path
        return found

    def _found_in(self, folders: set[Path], patterns: tuple[str, ...]) -> dict[str, Path]:
        """By their paths within the folder that has them."""
        found: dict[str, Path] = {}
        for folder in sorted(folders):
            on_host = self.machine.path(folder)
            names = [path.relative_to(on_host).as_posix() for pattern in patterns for path in on_host.glob(pattern)]
            found |= {name: folder / name for name in sorted(names)}
        return found

    def _needs_our_rpath(self, library: Path) -> bool:
        """Intel's own libraries mostly look beside themselves already, and not all survive patchelf."""
        looks_beside_itself = any(folder.rstrip("/.") == "$ORIGIN" for folder in relative_rpath(self.runner, library))
        finds_the_others = looks_beside_itself and library.parent == self.target
        return not finds_the_others and bool(self._from_toolchain([library]))
