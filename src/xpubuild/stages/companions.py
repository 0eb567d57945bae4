"""Triton, torchvision and torchaudio, at the versions that match the release."""

import functools
import json
from pathlib import Path

from xpubuild.engine.stage import Attempt, Step, run_step
from xpubuild.errors import XpubuildError
from xpubuild.files import remove, write_atomically
from xpubuild.formats.sbom import Part
from xpubuild.host.tree import Tree
from xpubuild.stages import distro_source
from xpubuild.stages.context import Build, BuildStage
from xpubuild.stages.fetching import Repository, fetch_recursively
from xpubuild.stages.python import new_venv

# What each needs to import, and a use of it that loads its compiled part.
TRIALS = {
    "vision": (
        ["numpy", "pillow"],
        "import torch, torchvision; torchvision.ops.nms(torch.rand(2, 4), torch.rand(2), 0.5)",
    ),
    "audio": (["numpy"], "import torch, torchaudio; torchaudio.functional.resample(torch.rand(1, 16), 2, 1)"),
    "triton": (
        ["setuptools", "packaging"],
        "import triton.backends; assert 'intel' in triton.backends.backends",
    ),
}


def companion_version(build: Build, name: str) -> str:
    companion = build.release.companions[name]
    files = (build.layout.source / file for file in companion.version_files)
    return companion.version or next((file.read_text().strip() for file in files if file.is_file()), "")


class Companions(BuildStage):
    name = "companions"
    needs = ("wheel",)

    @property
    def folder(self) -> Path:
        return self.layout.workdir / "companions"

    def inputs(self) -> dict[str, str]:
        return {name: self.release.companions[name].version or "the checkout's" for name in self.options.with_}

    def steps(self) -> list[Step]:
        build, venv = self.build, self.folder / "venv"
        wheel = self.layout.dist / build.checkpoints.result("wheel").get("name", f"{self.release.package}-TAGS.whl")
        needed = [requirement for name in self.options.with_ for requirement in TRIALS[name][0]]
        steps = [
            new_venv(build, venv),
            build.pip(venv, "install", "--quiet", "--no-compile", wheel, *self.release.build_tools, *needed),
        ]
        for name in self.options.with_:
            companion = self.release.companions[name]
            version = companion_version(build, name) or "the checkout's version"
            origin = build.mirror(companion.index or companion.url)
            how = (
                f"download {companion.package}=={version} from"
                if companion.index
                else f"build {companion.package} {version} against our wheel, from"
            )
            from_distro = self._distro_package(name)
            shown = f"# {how} {f'the source package {from_distro}' if from_distro else origin}; install and try it"
            steps.append(Step((shown,), functools.partial(self._add, name=name), () if from_distro else (origin,)))
        return steps

    def _distro_package(self, name: str) -> str:
        package = self.spec.distro.source_package
        return package.companions.get(name, "") if package and self.spec.source.kind == "distro" else ""

    def _add(self, attempt: Attempt, name: str) -> None:
        from xpubuild.stages.publishing import publish
        from xpubuild.stages.verify import venv_environment

        build, venv, companion = self.build, self.folder / "venv", self.release.companions[name]
        version, output = companion_version(build, name), self.folder / name / "wheel"
        if not version:
            raise XpubuildError(
                f"The source does not name {name}'s version.", f"Set companions.{name}.version in a recipe."
            )
        # A checkpoint for each, so that one's failure does not cost the others.
        checkpoint = self.folder / name / "done.json"
        wanted = {
            "format": 1,
            "version": version,
            "torch": torch.run if (torch := build.checkpoints.read("wheel")) else "",
        }
        done = json.loads(checkpoint.read_bytes()) if checkpoint.is_file() else {}
        if any(done.get(key) != value for key, value in wanted.items()) or not any(output.glob("*.whl")):
            remove(self.folder / name)
            commit = (
                self._download(attempt, name, version, output)
                if companion.index
                else self._compile(attempt, name, version, output)
            )
            write_atomically(checkpoint, json.dumps(done := {**wanted, "commit": commit}))
        else:
            attempt.note(f"{companion.package} is up to date.")
        wheel = next(output.glob("*.whl"))
        run_step(build.pip(venv, "install", "--quiet", "--no-compile", "--no-deps", wheel), attempt)
        trial = [str(self.layout.python(venv)), "-I", "-c", TRIALS[name][1]]
        attempt.write(f"$ {build.shown(trial)}")
        if build.machine.run(trial, venv_environment(build, venv), attempt.log, cwd=self.folder):
            raise XpubuildError(f"{companion.package} {version} does not work with our wheel.", "The log says why.")
        parts = (
            [Part(f"{companion.package} source", done["commit"], "ANCESTOR_OF", companion.url)]
            if done["commit"]
            else []
        )
        published = publish(build, wheel, parts)
        attempt.produced(published, "size")
        attempt.result[name] = {
            "version": version,
            "commit": done["commit"],
            "wheel": published.name,
            "sha256": Path(f"{published}.sha256").read_text()[:64],
        }

    def _download(self, attempt: Attempt, name: str, version: str, output: Path) -> str:
        companion = self.release.companions[name]
        index = () if self.build.bundle else ("--index-url", self.build.mirror_url(companion.index))
        arguments = ("--quiet", "--no-deps", "--dest", output, *index, f"{companion.package}=={version}")
        run_step(self.build.pip(self.folder / "venv", "download", *arguments), attempt)
        return ""

    def _compile(self, attempt: Attempt, name: str, version: str, output: Path) -> str:
        from xpubuild.stages.verify import venv_environment

        build, source, commit = self.build, self.folder / name / "source", ""
        if package := self._distro_package(name):
            run_step(distro_source.fetch_step(build, package), attempt)
            distro_source.unpack(build, attempt, package, source)
        else:
            mirrors, url = build.git_mirrors(attempt.note), self.release.companions[name].url
            commit = build.resolved.companions.get(name) or mirrors.resolve(url, f"v{version}")
            listing = fetch_recursively(mirrors, Repository("", url, commit))[0]
            Tree(source, self.folder / name / "tree.json").sync(listing, self.folder / name / "displaced")
        environment = build.environment
        env = {
            **venv_environment(build, self.folder / "venv"),
            **{
                key: value
                for key, value in environment.captured("build").items()
                if key in ("CC", "CXX", "CXXFLAGS", "MAX_JOBS", "SOURCE_DATE_EPOCH", "DISTUTILS_USE_SDK")
            },
            "BUILD_VERSION": f"{version}+{build.version.partition('+')[2]}",
            # This becomes the wheel's requirement, so that pip never swaps our torch for another.
            "PYTORCH_VERSION": build.version,
            # torchaudio would download these.
            **dict.fromkeys(("BUILD_SOX", "USE_FFMPEG", "USE_CUDA"), "0"),
        }
        env["PATH"] = f"{self.layout.env / 'bin'}{';' if self.spec.windows else ':'}{env['PATH']}"
        argv = [str(self.layout.python(self.folder / "venv")), "setup.py", "bdist_wheel", "--dist-dir", str(output)]
        attempt.write(f"$ {build.shown(argv, cwd=source)}")
        if build.machine.run(argv, env, attempt.log, cwd=source) or not any(output.glob("*.whl")):
            raise XpubuildError(
                f"{self.release.companions[name].package} {version} did not build.", "The log says why."
            )
        return commit
