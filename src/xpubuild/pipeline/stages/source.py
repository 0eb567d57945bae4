"""Gets PyTorch and torch-xpu-ops, so that no later stage needs the network for them."""

from xpubuild.config.places import OPS_DIRECTORY, OPS_PIN, is_url
from xpubuild.engine.stage import Attempt, Step
from xpubuild.errors import XpubuildError
from xpubuild.pipeline.stages.base import BuildStage, if_so
from xpubuild.redact import shown_location
from xpubuild.resolve.source import Origin
from xpubuild.source.clones import fetch_clones, replace_onednn
from xpubuild.source.kinds.base import SourceKind, source_kind
from xpubuild.source.listing import save_listing
from xpubuild.vcs.git import git
from xpubuild.workdir.results import GitRepository, SourceResult

# For a source without commits: the earliest time that a zip file can hold.
_NO_DATE = 315532800


class Source(BuildStage):
    name = "source"
    result_type = SourceResult
    directories = ("pytorch", "unpacked")

    @property
    def kind(self) -> SourceKind:
        return source_kind(self.spec.source)

    def inputs(self) -> dict[str, str]:
        source, ops, onednn = self.build.resolved.source, self.build.resolved.ops, self.build.resolved.onednn
        identity_name = "commit" if source.commits else "content"
        return {
            "source": self.kind.name,
            identity_name: source.identity or f"the tip of {self.spec.source.ref or 'HEAD'}",
            "submodules": source.submodules_digest,
            "edits": source.edits_digest,
            "ops": self._ops_identity(),
            "ops_edits": ops.edits_digest if ops else "",
            "develop": if_so(self.layout.checkout, "yes"),
            "onednn": (onednn.identity or "a moving ref") if onednn else "",
        }

    def _ops_identity(self) -> str:
        ops = self.build.resolved.ops
        if not self.spec.toolchain:
            return ""
        if ops is None:
            return "the pin"
        return ops.identity or "a moving ref"

    def why_dirty(self) -> str:
        return self.workspace.why_source_is_dirty(self.build)

    def steps(self) -> list[Step]:
        mirror = self.build.fetcher.mirror
        lines = [f"# {self.workspace.describe_source(self.runner)}"]
        addresses = [self.spec.source.location]
        if self.spec.toolchain:
            ops = self.spec.ops or Origin("git", self.release.ops_url, f"the commit in {OPS_PIN}")
            addresses.append(ops.location)
            where = mirror(source_kind(ops).name) + if_so(ops.ref, f" at {ops.ref}")
            is_linked = self.layout.ops_checkout is not None
            lines.append(f"# link {OPS_DIRECTORY} to {where}" if is_linked else f"# fetch torch-xpu-ops from {where}")
        if onednn := self.spec.onednn:
            addresses.append(onednn.location)
            lines.append(f"# take the GPU's oneDNN from {mirror(source_kind(onednn).name)} at {onednn.ref or 'HEAD'}")
        downloads = tuple(mirror(address) for address in addresses if is_url(address))
        return [Step(tuple(lines), self._run, doing="fetching and writing the source", downloads=downloads)]

    def _run(self, attempt: Attempt) -> None:
        self.build.fetcher.git(attempt.note).despite_damage(lambda: self._fetch_and_write(attempt))

    def _fetch_and_write(self, attempt: Attempt) -> None:
        source = self.workspace.list_source(self.runner, attempt)
        if "CMakeLists.txt" not in source.files or not {"setup.py", "pyproject.toml"} & source.files.keys():
            raise XpubuildError("The source has no CMakeLists.txt and setup.py at its top.", "Check --source.")
        if self.spec.toolchain:
            source.replace(OPS_DIRECTORY, self.workspace.list_ops(self.runner, attempt, source.files))
        replace_onednn(self.runner, attempt, source)
        clones, cloned_files = fetch_clones(self.build, self.build.fetcher.git(attempt.note), source.files)
        self.workspace.write_source(self.build, attempt, source, cloned_files)
        save_listing(self.layout, attempt, source.files)

        repositories = [each._replace(url=shown_location(each.url)) for each in source.repositories]
        attempt.record(SourceResult(repositories, self._epoch(source.repositories), clones, source.packages))
        attempt.produced(self.layout.source / "CMakeLists.txt")
        for repository in source.repositories:
            attempt.produced(self.layout.source / repository.path)
        if self.spec.toolchain:
            attempt.produced(self.layout.source / OPS_DIRECTORY / ".git")

    def _epoch(self, repositories: list[GitRepository]) -> int:
        if not any(repository.path == "" for repository in repositories):
            return _NO_DATE
        return int(git("-C", self.layout.source, "log", "-1", "--format=%ct").text)
