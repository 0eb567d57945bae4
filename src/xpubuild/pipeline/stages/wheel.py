"""Packs the wheel."""

from dataclasses import replace
from pathlib import Path

from xpubuild.engine.stage import Attempt, Step, action
from xpubuild.errors import XpubuildError
from xpubuild.files import remove, sha256_of
from xpubuild.pipeline.backends import backend_of
from xpubuild.pipeline.stages.base import StageInEnvironment, if_so
from xpubuild.source.listing import REWRITTEN_BY_PACKING, load_listing
from xpubuild.source.source_copy import SourceCopy
from xpubuild.wheels.compression import compress
from xpubuild.wheels.contents import check_checksums, check_contents
from xpubuild.wheels.publishing import is_intact, parts_of, publish
from xpubuild.wheels.repacking import make_portable, require_runtime, tag_as_manylinux
from xpubuild.workdir.results import WheelResult


class Wheel(StageInEnvironment):
    name = "wheel"
    result_type = WheelResult
    directories = ("wheel",)
    reads = ("patch", "compile")
    _bundled: tuple[str, ...] = ()

    def inputs(self) -> dict[str, str]:
        return {
            "portable": if_so(self.options.portable, "yes"),
            "pip_runtime": " ".join(self.spec.pip_runtime),
            "version": self.build.version,
        }

    def steps(self) -> list[Step]:
        pack = self._after_clearing(backend_of(self.runner).pack(self.directory))
        steps = [self.workspace.building(self.build, pack)]
        if self.spec.distro.tags_manylinux:
            steps.append(action("give the wheel the manylinux tag that auditwheel finds it to meet", self._tag))
        if self.options.portable:
            steps.append(action("put the SYCL and PTI runtime into the wheel", self._make_portable))
        if self.options.pip_runtime:
            steps.append(action(f"let the wheel require {' '.join(self.spec.pip_runtime)}", self._require_runtime))
        dist = self.layout.text(self.layout.dist)
        return [*steps, action(f"compress version {self.build.version}, and publish it to {dist}", self._publish)]

    def _after_clearing(self, pack: Step) -> Step:
        def run(attempt: Attempt) -> None:
            self._clear(attempt)
            pack.run(attempt)
            self._remove_staged_files()

        return replace(pack, shown=("# clear what an earlier packing left", *pack.shown), run=run)

    def _remove_staged_files(self) -> None:
        """setuptools would pack whatever it once copied there, and they take gigabytes."""
        for pattern in ("lib.*", "bdist.*", "temp.*"):
            for directory in self.layout.build.glob(pattern):
                remove(directory)

    def _clear(self, attempt: Attempt) -> None:
        self._remove_staged_files()
        for wheel in self.directory.glob("*.whl"):
            remove(wheel)
        files = load_listing(self.layout, "patch")
        SourceCopy(self.layout).write(attempt, files, keep=files.keys() - {REWRITTEN_BY_PACKING})

    def _packed(self) -> Path:
        found = list(self.directory.glob("*.whl"))
        if len(found) != 1:
            raise XpubuildError(f"Packing ended well, but left {len(found)} wheels.", "The log may say why.")
        check_contents(found[0], self.spec)
        return found[0]

    def _tag(self, attempt: Attempt) -> None:
        tag_as_manylinux(self.runner, attempt, self._packed())

    def _make_portable(self, attempt: Attempt) -> None:
        self._bundled = tuple(make_portable(self.runner, attempt, self._packed()))

    def _require_runtime(self, attempt: Attempt) -> None:
        require_runtime(self.runner, attempt, self._packed())

    def _publish(self, attempt: Attempt) -> None:
        wheel, bundled = self._packed(), list(self._bundled)
        check_checksums(wheel)
        compress(wheel, self.runner.jobs.local)
        # An earlier wheel of this name gives way only once this one has passed `verify`.
        if not is_intact(self.layout.dist / wheel.name):
            publish(self.build, wheel, parts_of(self.build, bundled))
        attempt.record(WheelResult(wheel.name, bundled, sha256_of(wheel)))
        attempt.produced(wheel, "size")
        attempt.produced(self.layout.dist / wheel.name)
        attempt.produced(self.layout.dist / f"{wheel.name}.sha256")
