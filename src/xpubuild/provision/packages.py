"""Steps that install the distro's packages, for the system and toolchain stages."""

import fnmatch
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from xpubuild.engine.events import Progress
from xpubuild.engine.stage import Attempt, Step
from xpubuild.environment.build import Build
from xpubuild.environment.runner import shown
from xpubuild.errors import XpubuildError
from xpubuild.provision.package_managers import MANAGERS, PLAIN_OUTPUT
from xpubuild.system.facts import has_driver
from xpubuild.workdir.lock import Package


def alternatives(names: Sequence[str]) -> list[str]:
    """Recipes write "a|b" for the first of those that the repositories have. This gives all of them."""
    return [name for name in "|".join(names).split("|") if name]


class Provisioner:
    def __init__(self, build: Build, assume_bare: bool = False) -> None:
        self.build = build
        self.is_bare = assume_bare or not build.can_inspect_system
        self.machine = build.machine
        self.distro = build.spec.distro
        self.manager = MANAGERS[self.distro.manager]
        # Files of repositories that were just added, and are removed again if nothing can be installed from them.
        self.added_files: list[PurePosixPath] = []

    def missing(self, names: Sequence[str]) -> list[str]:
        """As far as can be told before the first step has run."""
        if self.is_bare:
            return list(dict.fromkeys(names))
        return self._not_installed(names)

    def _not_installed(self, names: Sequence[str]) -> list[str]:
        installed = self.manager.installed(self.machine)
        return [name for name in dict.fromkeys(names) if installed.isdisjoint(alternatives([name]))]

    def described(self, names: Sequence[str]) -> dict[str, Package]:
        """Those of them that are installed."""
        found = self.manager.described(self.machine, alternatives(names))
        return {name: Package(version, sha256) for name, (version, sha256) in found.items()}

    def shown(self, *argv: object) -> str:
        # A plan for another system assumes an ordinary user.
        if self.machine.needs_sudo() or not self.build.spec.can_run_here:
            argv = ("sudo", *argv)
        return shown(self.build.layout, argv)

    def consent(self, what: str) -> tuple[str, ...]:
        if self.build.spec.sandboxed:
            return ()
        return (what,)

    def as_root(self, attempt: Attempt, *argv: object) -> tuple[int, str]:
        """The exit code and the output."""
        start = attempt.log_position()

        def show_progress(_pid: int) -> None:
            done, total = self.manager.progress(attempt.logged_since(start))
            if total:
                attempt.progress(Progress(done, total, "operations"))

        env = {**self.machine.environment(), **PLAIN_OUTPUT}
        code = self.machine.run([str(word) for word in argv], env, attempt.log, privileged=True, watch=show_progress)
        if code in self.manager.fine:
            code = 0
        return code, attempt.logged_since(start)

    def must(self, attempt: Attempt, *argv: object, fix: str = "") -> None:
        code, _ = self.as_root(attempt, *argv)
        if code:
            raise XpubuildError(f"`{self.shown(*argv)}` failed with exit code {code}.", fix)

    def refresh(self) -> Step:
        argv = (*self.manager.program, *self.manager.refresh)

        def run(attempt: Attempt) -> None:
            if self.manager.kind == "apt" and any(self.machine.path(Path("/var/lib/dpkg/updates")).glob("*")):
                attempt.note("An earlier installation has not ended; finishing it first.")
                # This fails if that one still runs, as automatic updates may. apt then waits for it.
                self.as_root(attempt, "dpkg", "--configure", "--pending")
            if self.build.options.offline:
                return
            # Somebody else's broken repository need not stop us; if ours is broken, the install says so.
            code, _ = self.as_root(attempt, *argv)
            if code:
                attempt.note("Some package lists could not be refreshed; going on with the rest.")

        return Step((self.shown(*argv),), run, doing="refreshing the package lists", privileged=True)

    def install(self, names: Sequence[str], optional: Sequence[str] = ()) -> Step:
        command = (*self.manager.program, *self.manager.install)
        usual_names = list(dict.fromkeys(name.partition("|")[0] for name in (*names, *optional)))

        def run(attempt: Attempt) -> None:
            with self.undoing_repositories(attempt):
                chosen = self._choose(attempt, names, optional)
                if chosen:
                    self._spare_the_driver(attempt, chosen)
                    self.must(attempt, *command, *chosen, fix=self.distro.packages_advice)
                still_missing = self._not_installed(names)
                if still_missing:
                    raise XpubuildError(
                        f"{', '.join(still_missing)} should now be installed, but is not.", "The log may say why."
                    )

        return Step(
            (self.shown(*command, *usual_names),),
            run,
            doing=f"installing {', '.join(usual_names)}",
            consent=self.consent(f"install {', '.join(usual_names)}"),
            privileged=True,
        )

    @contextmanager
    def undoing_repositories(self, attempt: Attempt) -> Iterator[None]:
        """A repository that does not work would break the user's own updates. With rpm, a wrong key may
        show only when a package is installed."""
        try:
            yield
        except XpubuildError:
            if self.added_files:
                self.as_root(attempt, "rm", "-f", *self.added_files)
            raise

    def _choose(self, attempt: Attempt, names: Sequence[str], optional: Sequence[str]) -> list[str]:
        chosen = [self._choose_needed(attempt, name) for name in self._not_installed(names)]
        for name in self._not_installed(optional):
            offered = self._first_offered(attempt, name)
            if offered:
                chosen.append(offered)
            else:
                attempt.note(f"The repositories have no {name}; going on without it.")
        return list(dict.fromkeys(chosen))

    def _choose_needed(self, attempt: Attempt, name: str) -> str:
        if "|" not in name:
            return name
        offered = self._first_offered(attempt, name)
        if offered is None:
            listed = ", ".join(alternatives([name]))
            raise XpubuildError(f"The repositories have none of {listed}.", self.distro.packages_advice)
        return offered

    def _first_offered(self, attempt: Attempt, name: str) -> str | None:
        for choice in alternatives([name]):
            if self.manager.has_candidate(choice, self._simulate(attempt, [choice])):
                return choice
        return None

    def _simulate(self, attempt: Attempt, names: Sequence[str]) -> str:
        argv = (*self.manager.program, *self.manager.simulate, *names)
        attempt.write(f"$ {self.shown(*argv)}")
        return self.as_root(attempt, *argv)[1]

    def _spare_the_driver(self, attempt: Attempt, names: Sequence[str]) -> None:
        if not has_driver(self.machine.root):
            return
        patterns = list(self.distro.driver_parts)
        for stream in self.distro.streams.values():
            patterns += alternatives(stream.runtime)
        installed = self.manager.installed(self.machine)
        driver_parts: set[str] = set()
        for pattern in patterns:
            driver_parts.update(fnmatch.filter(installed, pattern))
        touched = self.manager.touched(self._simulate(attempt, names), driver_parts)
        if touched:
            raise XpubuildError(
                f"Installing {', '.join(names)} would replace the working GPU driver ({', '.join(sorted(touched))}).",
                "Install the versions that match your driver yourself, or use --sandbox. "
                "--arch none needs no ocloc, and --no-pti no headers.",
            )
