"""Triton, torchvision and torchaudio, at the versions that match the source; and the zip for C++ users."""

import re
from functools import partial
from pathlib import Path

from xpubuild.config import recipe_data
from xpubuild.config.layout import Layout
from xpubuild.config.options import LIBTORCH, Options
from xpubuild.engine.checkpoints import Checkpoint, Checkpoints
from xpubuild.engine.stage import Attempt, Step, action, run_step
from xpubuild.environment.build import Build
from xpubuild.environment.runner import Runner, shown
from xpubuild.errors import XpubuildError
from xpubuild.files import remove
from xpubuild.pipeline.stages.base import StageInEnvironment, if_so
from xpubuild.provision.venvs import new_venv
from xpubuild.source.distro_source import SourcePackageFiles
from xpubuild.source.fetching import fetch_recursively
from xpubuild.source.workspace import Deletion
from xpubuild.vcs.mirrors import Mirrors
from xpubuild.vcs.tree import Listing, Tree
from xpubuild.wheels.libtorch import libtorch_zip, publish_libtorch
from xpubuild.wheels.publishing import publish, recorded_sha256
from xpubuild.wheels.sbom import Part
from xpubuild.workdir.results import CompanionResult, GitRepository

_LAST_FLAGS = "XPUBUILD_LAST_CXX_FLAGS"  # the quick profile's -O0


def _follows_the_pin(build: Build, name: str) -> bool:
    """Whether no release of the companion is known to fit, so that the commit which PyTorch's CI tries is built."""
    companion = build.release.companions[name]
    is_of_another_series = build.spec.base_version != build.release.version
    return bool(companion.pin_file) and (is_of_another_series or not companion.version)


def _recipes_version(build: Build, name: str) -> str:
    if _follows_the_pin(build, name):
        return ""
    return build.release.companions[name].version


def companion_version(build: Build, name: str) -> str:
    """Its version, or the ref that the source pins. Empty if the source, which names it, is not there yet."""
    companion = build.release.companions[name]
    if _recipes_version(build, name):
        return companion.version
    for file in (companion.pin_file, *companion.version_files):
        if (build.layout.source / file).is_file():
            return (build.layout.source / file).read_text().strip()
    return ""


def smoke_test_requirements(options: Options) -> list[str]:
    requirements: list[str] = []
    for name in options.companions:
        requirements += recipe_data.companions().smoke_tests[name].requirements
    return requirements


def fetch_companion(build: Build, mirrors: Mirrors, name: str) -> tuple[str, Listing]:
    """Its commit, and its files."""
    url = build.release.companions[name].url
    ref = companion_version(build, name)
    if not _follows_the_pin(build, name):
        ref = f"v{ref}"
    commit = build.resolved.companions.get(name) or mirrors.resolve(url, ref)
    return commit, fetch_recursively(mirrors, GitRepository("", url, commit))[0]


class Companions(StageInEnvironment):
    name = "companions"
    result_type = dict[str, CompanionResult]
    reads = ("wheel",)

    @classmethod
    def is_wanted(cls, options: Options) -> bool:
        return bool(options.with_)

    @classmethod
    def when_forgotten(cls, layout: Layout) -> list[Deletion]:
        # Each companion has a checkpoint of its own in there.
        if not (layout.companions.is_symlink() or layout.companions.exists()):
            return []
        return [Deletion(f"delete {layout.companions}", partial(remove, layout.companions))]

    def inputs(self) -> dict[str, str]:
        versions = {name: _recipes_version(self.build, name) or "the checkout's" for name in self.options.companions}
        inputs = {f"library:{name}": version for name, version in versions.items()}
        locked = [self.build.resolved.companions.get(name, "") for name in self.options.companions]
        return inputs | {
            LIBTORCH: if_so(LIBTORCH in self.options.with_, "yes"),
            "locked_commits": " ".join(locked).strip(),
        }

    def steps(self) -> list[Step]:
        wheel = self.layout.dist / (self.build.results.wheel().name or f"{self.release.package}-TAGS.whl")
        steps = []
        if LIBTORCH in self.options.with_:
            target = self.layout.text(libtorch_zip(self.build))
            steps.append(action(f"cut {target} out of the wheel", partial(self._cut_libtorch, wheel=wheel)))
        if self.options.companions:
            steps += self._package_steps(wheel)
        return steps

    def _cut_libtorch(self, attempt: Attempt, wheel: Path) -> None:
        attempt.produced(publish_libtorch(self.build, wheel), "size")

    def _package_steps(self, wheel: Path) -> list[Step]:
        venv = self.layout.companions / "venv"
        packages = [wheel, *self.release.build_tools, *smoke_test_requirements(self.options)]
        results: dict[str, CompanionResult] = {}
        return [
            new_venv(self.runner, venv),
            self.runner.pip(venv, "install", "--no-compile", *packages, doing="installing our wheel"),
            *(_CompanionBuild(self.runner, name, venv, results).step() for name in self.options.companions),
        ]


class _CompanionBuild:
    """Downloads or builds one companion, tries it, and publishes it."""

    def __init__(self, runner: Runner, name: str, venv: Path, results: dict[str, CompanionResult]) -> None:
        self.runner, self.build = runner, runner.build
        self.name, self.venv, self.results = name, venv, results
        self.recipe = self.build.release.companions[name]
        self.version = companion_version(self.build, name)
        self.directory = self.build.layout.companions / name
        self.source = self.directory / "source"
        self.output = self.directory / "wheel"
        self.distro_package = ""
        if self.build.spec.source_package:
            self.distro_package = self.build.spec.source_package.companions.get(name, "")

    def step(self) -> Step:
        recipe, version = self.recipe, self.version or "the checkout's version"
        how = f"download {recipe.package}=={version}" if recipe.index else f"build {recipe.package} {version}"
        origin = self.build.fetcher.mirror(recipe.index or recipe.url)
        downloads: tuple[str, ...] = (origin,)
        if self.distro_package:
            origin, downloads = f"the source package {self.distro_package}", ()
        line = f"# {how} from {origin}; install it beside our wheel, and try it"
        return Step((line,), self._run, doing=f"adding {recipe.package}", downloads=downloads)

    def _run(self, attempt: Attempt) -> None:
        package = self.recipe.package
        if not self.version:
            fix = f"Set companions.{self.name}.version in a recipe."
            raise XpubuildError(f"The source does not name {self.name}'s version.", fix)
        commit = self._obtain(attempt)
        wheel = next(self.output.glob("*.whl"))
        run_step(self.runner.pip(self.venv, "install", "--quiet", "--no-compile", "--no-deps", wheel), attempt)
        smoke_test = recipe_data.companions().smoke_tests[self.name]
        if self._python(attempt, ["-I", "-c", smoke_test.code], self.build.layout.companions, {}):
            raise XpubuildError(f"{package} {self.version} does not work with our wheel.", "The log says why.")
        parts = []
        if commit:
            parts.append(Part(f"{package} source", commit, "ANCESTOR_OF", self.recipe.url))
        published = publish(self.build, wheel, parts)
        attempt.produced(published, "size")
        self.results[self.name] = CompanionResult(self._own_version(), commit, wheel.name, recorded_sha256(published))
        attempt.record(self.results)

    def _obtain(self, attempt: Attempt) -> str:
        """Leaves a wheel in `output`. Gives its commit, if it was built from one."""
        # A checkpoint for each companion, so that one's failure does not cost the others.
        checkpoints = Checkpoints(self.directory)
        inputs = {"version": self.version, **self.build.results.checkpoints.versions_of(Companions.reads)}
        done = checkpoints.read(self.name)
        if done and done.inputs == inputs and self._is_reusable(done.result["commit"]):
            attempt.note(f"{self.recipe.package} is up to date.")
            return str(done.result["commit"])
        remove(self.directory)
        commit = ""
        if self.recipe.index:
            self._download(attempt)
        else:
            commit = self._fetch_source(attempt)
            self._compile(attempt)
        checkpoints.write(self.name, Checkpoint(state="done", inputs=inputs, result={"commit": commit}))
        return commit

    def _is_reusable(self, commit: str) -> bool:
        """A companion that was downloaded has no commit."""
        fits_the_lock = not commit or self.build.resolved.companions.get(self.name, "") in ("", commit)
        return fits_the_lock and any(self.output.glob("*.whl")) and self.build.options.redo != Companions.name

    def _own_version(self) -> str:
        """Only once its source is there."""
        if not _follows_the_pin(self.build, self.name):
            return self.version
        return (self.source / "version.txt").read_text().strip()

    def _download(self, attempt: Attempt) -> None:
        options: list[object] = ["--quiet", "--no-deps", "--dest", self.output]
        if not self.build.fetcher.bundle:
            options += ["--index-url", self.build.fetcher.mirror_url(self.recipe.index)]
        run_step(self.runner.pip(self.venv, "download", *options, f"{self.recipe.package}=={self.version}"), attempt)

    def _fetch_source(self, attempt: Attempt) -> str:
        if self.distro_package:
            SourcePackageFiles(self.runner, self.distro_package).unpack_upstream(attempt, self.source)
            return ""
        commit, files = fetch_companion(self.build, self.build.fetcher.git(attempt.note), self.name)
        Tree(self.source, self.directory / "tree.json").sync(files)
        return commit

    def _compile(self, attempt: Attempt) -> None:
        package, start = self.recipe.package, attempt.log_position()
        arguments = ["setup.py", "bdist_wheel", "--dist-dir", str(self.output)]
        code = self._python(attempt, arguments, self.source, self._build_variables())
        if code or not any(self.output.glob("*.whl")):
            raise XpubuildError(f"{package} {self.version} did not build.", "The log says why.")
        # Its setup.py only warns, and the loss would show when a program first reads an image.
        lost = dict.fromkeys(re.findall(r"without (PNG|JPEG) support", attempt.logged_since(start)))
        if lost:
            attempt.note(
                f"{package} was built without {' and '.join(lost)} decoding. For that, install the headers of "
                "libpng and libjpeg, and run again with --redo companions."
            )

    def _build_variables(self) -> dict[str, str]:
        recipe, torchs = recipe_data.companions(), self.runner.environment("build")
        last_flags = self.build.spec.variables.cmake.get(_LAST_FLAGS, "")
        return {
            **{name: value for name, value in torchs.items() if name in recipe.inherited_variables},
            **dict.fromkeys(recipe.job_variables, str(self.runner.jobs.local)),
            **recipe.variables,
            # torch's extension builder takes its C++ flags from here.
            "CFLAGS": f"{torchs.get('CFLAGS', '')} {last_flags}".strip(),
            "BUILD_VERSION": f"{self._own_version()}+{self.build.version.partition('+')[2]}",
            # This becomes the wheel's requirement, so that pip never swaps our torch for another.
            "PYTORCH_VERSION": self.build.version,
        }

    def _python(self, attempt: Attempt, arguments: list[str], cwd: Path, variables: dict[str, str]) -> int:
        layout = self.build.layout
        env = self.runner.in_venv(self.venv) | variables
        # The chosen gcc has its plain name there.
        env["PATH"] = layout.path_separator.join([str(layout.env / "bin"), env["PATH"]])
        argv = [str(layout.python(self.venv)), *arguments]
        attempt.write(f"$ {shown(layout, argv, cwd=cwd)}")
        return self.build.machine.run(argv, env, attempt.log, cwd=cwd)
