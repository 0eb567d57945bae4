"""Looks inside an installed package's libraries for all that its build was asked for. This needs no GPU."""

from collections.abc import Iterable
from pathlib import Path

from xpubuild.config import recipe_data
from xpubuild.config.schema import FeatureCheck
from xpubuild.engine.stage import Attempt
from xpubuild.environment.runner import Runner
from xpubuild.errors import XpubuildError
from xpubuild.provision.ocloc import FetchedOcloc
from xpubuild.system.ocloc import ip_versions
from xpubuild.wheels import contents
from xpubuild.wheels.contents import is_library_named
from xpubuild.wheels.libraries import matches_any, needs, shared_libraries


class Inspection:
    """Each check raises, or gives the names of what it proved."""

    def __init__(self, runner: Runner, package_directories: list[Path]) -> None:
        self.runner, self.build, self.spec = runner, runner.build, runner.build.spec
        self.not_made: list[str] = []  # the checks that could not be made, each with the reason
        self.libraries: list[Path] = []
        for directory in package_directories:
            if self.spec.windows:
                self.libraries += sorted(directory.rglob("*.dll"))
            else:
                self.libraries += shared_libraries(directory)

    def check_loading(self, attempt: Attempt) -> list[str]:
        if self.spec.windows:
            return []  # Importing loads every DLL there.
        self._check_needs(attempt)
        executable = [library.name for library in self.libraries if contents.wants_executable_stack(library)]
        if executable:
            raise XpubuildError(
                f"{', '.join(executable)} asks for an executable stack, so glibc 2.41 and later refuse to load it.",
                "Build it with this xpubuild, and without `-z execstack` in LDFLAGS.",
            )
        return ["no executable stack"]

    def _check_needs(self, attempt: Attempt) -> None:
        # A plugin for a driver that this host lacks is simply not loaded.
        optional = recipe_data.libraries().need_a_driver
        libraries = [path for path in self.libraries if not matches_any(path.name, optional)]
        env = self.runner.environment("clean" if self.spec.options.brings_its_runtime else "runtime")
        missing = [name for name, path in needs(self.build.machine, libraries, env).items() if path is None]
        if not missing:
            return
        attempt.write("\n".join(f"error: {name}: cannot open shared object file" for name in missing))
        raise XpubuildError(
            f"The wheel needs {', '.join(missing)}, which cannot be found.",
            "If that is part of oneAPI, name the toolchain that it was built with: --toolchain.",
        )

    def check_features(self, checks: Iterable[FeatureCheck]) -> list[str]:
        visible = [check for check in checks if check.shows_in_libraries]
        for check in visible:
            if not self._shows(check):
                raise XpubuildError(
                    f"The wheel was to have {check.title}, but no library of it does.",
                    f"The configure stage's log may say why. To do without it: {check.how_to_do_without}.",
                )
        return [check.title for check in visible]

    def _shows(self, check: FeatureCheck) -> bool:
        if not any(library.name.startswith(check.library) for library in self.libraries):
            return False
        if check.needs and not any(self._needs(library, check.needs) for library in self.libraries):
            return False
        if not check.marks:
            return True
        xpu_libraries = [path for path in self.libraries if is_library_named(path, self.spec.release.xpu_library)]
        return any(contents.holds_any(library, check.marks) for library in xpu_libraries)

    @staticmethod
    def _needs(library: Path, start_of_name: str) -> bool:
        return any(name.startswith(start_of_name) for name in contents.needed_libraries(library))

    def check_aot_images(self) -> list[str]:
        if not self.spec.targets:
            return []
        tools = self.build.results.env()
        targets = {name: self._ip_versions(name) for name in tools.targets or self.spec.arch}
        compiled = self._compiled_for_the_targets()
        unproved = contents.missing_aot_targets(compiled, targets, needs_proof=True)
        missing = contents.missing_aot_targets(compiled, {name: targets[name] for name in unproved})
        if missing:
            raise XpubuildError(
                f"No library of the wheel holds an AOT image for {', '.join(missing)}.",
                "The device link left it out: see the compile stage's log. --arch none builds without AOT.",
            )
        for name in unproved:
            reason = "its images do not name their GPU" if targets[name] else "no ocloc here can name that GPU"
            self.not_made.append(f"whether the AOT images are for {name}, since {reason}")
        proved = [name for name in targets if name not in unproved]
        return [f"AOT images for {', '.join(proved)}"] if proved else []

    def _compiled_for_the_targets(self) -> list[Path]:
        # The runtime that --portable adds is no part of what was compiled.
        bundled = self.build.results.wheel().bundled
        # SYCL-TLA's library has images for its own GPUs, whatever was chosen.
        apart = tuple(each.library for each in self.spec.release.features.values() if each.targets and each.library)
        return [each for each in self.libraries if each.name not in bundled and not each.name.startswith(apart)]

    def _ip_versions(self, target: str) -> list[str]:
        machine, ocloc = self.build.machine, self._ocloc()
        if ocloc is None:
            return []
        names = next(((each.name, *each.aliases) for each in self.spec.targets if each.name == target), (target,))
        answers = (ip_versions(machine, ocloc, name, self.runner.environment("runtime")) for name in names)
        return next(filter(None, answers), [])

    def _ocloc(self) -> Path | None:
        """The build's; or for a wheel from elsewhere, the one that a build here would take."""
        programs = self.build.results.env().programs
        if "ocloc" in programs:
            return Path(programs["ocloc"].path)
        fetched = FetchedOcloc.for_build(self.build)
        if fetched and (packages := fetched.in_cache()):
            return fetched.program(packages)
        return self.build.machine.which("ocloc")
