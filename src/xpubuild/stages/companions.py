"""Triton, torchvision and torchaudio, at the versions that match the release."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import msgspec

from xpubuild.buildenv.build import Build, BuildStage
from xpubuild.engine.stage import Attempt, Step, run_step
from xpubuild.errors import XpubuildError
from xpubuild.files import remove
from xpubuild.host.tree import Tree
from xpubuild.sources import distro_source
from xpubuild.sources.fetching import Repository, fetch_recursively
from xpubuild.stages.python import new_venv
from xpubuild.stages.verify import venv_environment
from xpubuild.stored import read_stored, write_stored
from xpubuild.wheels.publishing import publish, recorded_sha256
from xpubuild.wheels.sbom import Part

FORMAT = 1
_LAST_FLAGS = "XPUBUILD_LAST_CXX_FLAGS"  # the quick profile's -O0
_FROM_THE_BUILD = ("CC", "CXX", "CXXFLAGS", "SOURCE_DATE_EPOCH", "DISTUTILS_USE_SDK", "GIT_CEILING_DIRECTORIES")


class Trial(NamedTuple):
    requirements: tuple[str, ...]
    code: str  # must load the compiled part


TRIALS = {
    "vision": Trial(
        ("numpy", "pillow"), "import torch, torchvision; torchvision.ops.nms(torch.rand(2, 4), torch.rand(2), 0.5)"
    ),
    "audio": Trial(("numpy",), "import torch, torchaudio; torchaudio.functional.resample(torch.rand(1, 16), 2, 1)"),
    "triton": Trial(("setuptools", "packaging"), "import triton.backends; assert 'intel' in triton.backends.backends"),
}


class _Done(msgspec.Struct, kw_only=True):
    """A checkpoint for each companion, so that one's failure does not cost the others."""

    format: int = FORMAT
    version: str
    torch: str  # the run of the wheel stage
    commit: str


def companion_version(build: Build, name: str) -> str:
    companion = build.release.companions[name]
    files = (build.layout.source / file for file in companion.version_files)
    return companion.version or next((file.read_text().strip() for file in files if file.is_file()), "")


class Companions(BuildStage):
    name = "companions"
    needs = ("wheel",)

    def inputs(self) -> dict[str, str]:
        return {name: self.release.companions[name].version or "the checkout's" for name in self.options.with_}

    def steps(self) -> list[Step]:
        build, venv = self.build, self.layout.companions / "venv"
        wheel = self.layout.dist / build.checkpoints.result("wheel").get("name", f"{self.release.package}-TAGS.whl")
        needed = [requirement for name in self.options.with_ for requirement in TRIALS[name].requirements]
        return [
            new_venv(build, venv),
            build.pip(venv, "install", "--quiet", "--no-compile", wheel, *self.release.build_tools, *needed),
            *(_Addition(build, name, venv).step() for name in self.options.with_),
        ]


class _Addition:
    """Downloads or builds one companion, tries it, and publishes it."""

    def __init__(self, build: Build, name: str, venv: Path) -> None:
        self.build, self.name, self.venv = build, name, venv
        self.recipe, self.version = build.release.companions[name], companion_version(build, name)
        self.folder = build.layout.companions / name
        self.source, self.output = self.folder / "source", self.folder / "wheel"
        package = build.spec.distro.source_package
        self.distro_package = package.companions.get(name) if package and build.spec.source.kind == "distro" else None

    def step(self) -> Step:
        recipe, version = self.recipe, self.version or "the checkout's version"
        addresses = () if self.distro_package else (self.build.mirror(recipe.index or recipe.url),)
        origin = addresses[0] if addresses else f"the source package {self.distro_package}"
        how = f"download {recipe.package}=={version}" if recipe.index else f"build {recipe.package} {version}"
        return Step((f"# {how} from {origin}; install it beside our wheel, and try it",), self._run, addresses)

    def _run(self, attempt: Attempt) -> None:
        build, recipe = self.build, self.recipe
        if not self.version:
            fix = f"Set companions.{self.name}.version in a recipe."
            raise XpubuildError(f"The source does not name {self.name}'s version.", fix)
        commit = self._obtain(attempt)
        wheel = next(self.output.glob("*.whl"))
        run_step(build.pip(self.venv, "install", "--quiet", "--no-compile", "--no-deps", wheel), attempt)
        if self._python(attempt, "-I", "-c", TRIALS[self.name].code, cwd=build.layout.companions):
            raise XpubuildError(f"{recipe.package} {self.version} does not work with our wheel.", "The log says why.")
        parts = [Part(f"{recipe.package} source", commit, "ANCESTOR_OF", recipe.url)] if commit else []
        published = publish(build, wheel, parts)
        attempt.produced(published, "size")
        attempt.result[self.name] = {
            "version": self.version,
            "commit": commit,
            "wheel": wheel.name,
            "sha256": recorded_sha256(published),
        }

    def _obtain(self, attempt: Attempt) -> str:
        """Leaves a wheel in `output`. Gives its commit, if it was built from one."""
        torch = found.run if (found := self.build.checkpoints.read("wheel")) else ""
        done = read_stored(self.folder / "done.json", _Done, FORMAT)
        reusable = any(self.output.glob("*.whl")) and self.build.options.redo != Companions.name
        if done and (done.version, done.torch) == (self.version, torch) and reusable:
            attempt.note(f"{self.recipe.package} is up to date.")
            return done.commit
        remove(self.folder)
        commit = ""
        if self.recipe.index:
            self._download(attempt)
        else:
            commit = self._fetch_source(attempt)
            self._compile(attempt)
        write_stored(self.folder / "done.json", _Done(version=self.version, torch=torch, commit=commit))
        return commit

    def _download(self, attempt: Attempt) -> None:
        build, recipe = self.build, self.recipe
        index = () if build.bundle else ("--index-url", build.mirror_url(recipe.index))
        arguments = ("--quiet", "--no-deps", "--dest", self.output, *index, f"{recipe.package}=={self.version}")
        run_step(build.pip(self.venv, "download", *arguments), attempt)

    def _fetch_source(self, attempt: Attempt) -> str:
        build = self.build
        if self.distro_package:
            distro_source.unpack_upstream(build, attempt, self.distro_package, self.source)
            return ""
        mirrors, url = build.git_mirrors(attempt.note), self.recipe.url
        commit = build.resolved.companions.get(self.name) or mirrors.resolve(url, f"v{self.version}")
        listing = fetch_recursively(mirrors, Repository("", url, commit))[0]
        Tree(self.source, self.folder / "tree.json").sync(listing, self.folder / "displaced")
        return commit

    def _compile(self, attempt: Attempt) -> None:
        build, package = self.build, self.recipe.package
        own, last_flags = build.environment.captured("build"), build.spec.variables.cmake.get(_LAST_FLAGS, "")
        env = {
            **{name: value for name, value in own.items() if name in _FROM_THE_BUILD},
            # torch's extension builder takes its C++ flags from here.
            "CFLAGS": f"{own.get('CFLAGS', '')} {last_flags}".strip(),
            # torchvision heeds the first, and torchaudio the second.
            **dict.fromkeys(("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"), str(build.environment.jobs.local)),
            "BUILD_VERSION": f"{self.version}+{build.version.partition('+')[2]}",
            # This becomes the wheel's requirement, so that pip never swaps our torch for another.
            "PYTORCH_VERSION": build.version,
            # torchaudio would download these.
            **dict.fromkeys(("BUILD_SOX", "USE_FFMPEG", "USE_CUDA"), "0"),
        }
        start = attempt.log_path.stat().st_size
        failed = self._python(attempt, "setup.py", "bdist_wheel", "--dist-dir", self.output, cwd=self.source, **env)
        if failed or not any(self.output.glob("*.whl")):
            raise XpubuildError(f"{package} {self.version} did not build.", "The log says why.")
        # Its setup.py only warns, and the loss would show when a program first reads an image.
        if lost := dict.fromkeys(re.findall(r"without (PNG|JPEG) support", attempt.logged_since(start))):
            attempt.note(
                f"{package} was built without {' and '.join(lost)} decoding. For that, install the headers of "
                "libpng and libjpeg, and run again with --redo companions."
            )

    def _python(self, attempt: Attempt, *arguments: object, cwd: Path, **more: str) -> int:
        build = self.build
        env = {**venv_environment(build, self.venv), **more}
        # The chosen gcc has its plain name there.
        env["PATH"] = os.pathsep.join([str(build.layout.env / "bin"), env["PATH"]])
        argv = [str(word) for word in (build.layout.python(self.venv), *arguments)]
        attempt.write(f"$ {build.shown(argv, cwd=cwd)}")
        return build.machine.run(argv, env, attempt.log, cwd=cwd)
