"""Makes steps of a build's commands, each to run in the right environment."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Literal

from xpubuild.config.layout import Layout
from xpubuild.engine.stage import Attempt, Step
from xpubuild.environment.build import Build
from xpubuild.environment.capture import capture, capture_build
from xpubuild.environment.fetcher import PIP
from xpubuild.environment.jobs import Jobs, choose_jobs, remember_limit
from xpubuild.environment.scripts import describe_runtime
from xpubuild.environment.write import write_environment
from xpubuild.errors import XpubuildError
from xpubuild.quoting import command_line
from xpubuild.system.machine import Machine
from xpubuild.workdir.recovery import remove_partial_bytecode

# `build` and `runtime` are what the two scripts give; `clean` is the allow-list alone, and `host` is that
# outside any sandbox.
Where = Literal["build", "runtime", "clean", "host"]


def shown(layout: Layout, argv: Sequence[object], env: Mapping[str, str] | None = None, cwd: Path | None = None) -> str:
    """A command as a user would type it on the build's platform."""

    def text(word: object) -> str:
        if isinstance(word, Path):
            return layout.text(word)
        return str(word)

    return command_line([text(word) for word in argv], env or {}, text(cwd or ""), layout.windows)


class Runner:
    """One for all the stages of a build, so that each script is sourced once."""

    def __init__(self, build: Build) -> None:
        self.build = build
        self._environments: dict[Where, dict[str, str]] = {}
        self._has_written = False
        self.has_compiled = False  # everything, in this very run
        self._lock = threading.Lock()

    @cached_property
    def jobs(self) -> Jobs:
        return choose_jobs(self.build)

    def write_environment_once(self) -> None:
        """Only for the workdir's holder, once the env stage is done."""
        if not self._has_written:
            remove_partial_bytecode(self.build.layout)
            write_environment(self.build, self.build.results.env(), self.jobs)
            self._has_written = True

    def lower_jobs(self, jobs: int) -> None:
        """For this run and the workdir's later ones."""
        remember_limit(self.build.layout, jobs)
        self.jobs = Jobs(jobs, jobs)
        self._environments.clear()
        write_environment(self.build, self.build.results.env(), self.jobs)

    def environment(self, where: Where) -> dict[str, str]:
        with self._lock:
            if where not in self._environments:
                self._environments[where] = self._capture(where)
            return self._environments[where]

    def _capture(self, where: Where) -> dict[str, str]:
        if where == "build":
            return capture_build(self.build, self.jobs)
        if where == "runtime":
            return capture(self.build.machine, describe_runtime(self.build))
        return self._machine(where).environment()

    def _machine(self, where: Where) -> Machine:
        if where == "host":
            return Machine()
        return self.build.machine

    def in_venv(self, venv: Path, where: Where = "runtime") -> dict[str, str]:
        """The toolchain's runtime and the venv, and nothing of the build."""
        env, layout = self.environment(where), self.build.layout
        path = layout.path_separator.join([str(layout.programs(venv)), env["PATH"]])
        return {**env, "PATH": path, "VIRTUAL_ENV": str(venv)}

    def command(
        self,
        *argv: object,
        where: Where = "build",
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        doing: str = "",
        fix: str = "",
        servers: tuple[str, ...] = (),
        watch: Callable[[int], None] | None = None,
    ) -> Step:
        words = tuple(str(word) for word in argv)

        def run(attempt: Attempt) -> None:
            variables = {**self.environment(where), **(env or {})}
            code = self._machine(where).run(words, variables, attempt.log, cwd=cwd, watch=watch)
            if code:
                raise XpubuildError(f"`{_short(words)}` failed with exit code {code}.", fix)

        return Step((shown(self.build.layout, argv, env, cwd),), run, doing=doing, argv=words, servers=servers)

    def pip(self, venv: Path, action: str, *arguments: object, doing: str = "", for_python: Path | None = None) -> Step:
        """`for_python` is that of another environment, which need not have pip."""
        fetcher = self.build.fetcher
        index_options = []
        servers: tuple[str, ...] = ()
        if fetcher.offline:
            index_options.append("--no-index")
        if fetcher.bundle:
            index_options += ["--find-links", str(fetcher.bundle / "wheels")]
        else:
            servers = (PIP,)
            if fetcher.registry(PIP):
                index_options += ["--index-url", fetcher.registry(PIP)]
        pip = (self.build.layout.python(venv), "-m", "pip", *(("--python", for_python) if for_python else ()), action)
        return self.command(*pip, *index_options, *arguments, where="clean", doing=doing, servers=servers)


def _short(argv: Sequence[str]) -> str:
    words = [Path(argv[0]).name, *argv[1:4]]
    if len(argv) > 4:
        words.append("...")
    return " ".join(words)
