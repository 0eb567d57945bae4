"""Packs the wheel, or with --develop installs the checkout as editable."""

from dataclasses import replace
from pathlib import Path

from xpubuild.buildenv.routes import route_of
from xpubuild.buildenv.runner import Runner
from xpubuild.engine.planner import Change
from xpubuild.engine.stage import Attempt, Step, action
from xpubuild.errors import XpubuildError
from xpubuild.files import remove
from xpubuild.sources.guard import guarded
from xpubuild.sources.listing import load_listing
from xpubuild.sources.roles import digest_for_compilers
from xpubuild.sources.workdir_tree import REWRITTEN_BY_PACKING, write_tree
from xpubuild.spec.places import OPS_FOLDER
from xpubuild.stages.base import StageInEnvironment, if_so, present
from xpubuild.wheels.archive import check_checksums, check_contents
from xpubuild.wheels.pip_runtime import require_runtime
from xpubuild.wheels.portable import make_portable
from xpubuild.wheels.publishing import is_intact, parts_of, publish
from xpubuild.workdir.results import WheelResult


class Wheel(StageInEnvironment):
    name = "wheel"
    result_type = WheelResult
    folders = ("wheel",)
    needs: tuple[str, ...] = ("compile",)
    _bundled: tuple[str, ...] = ()

    def __init__(self, runner: Runner) -> None:
        super().__init__(runner)
        if self.options.develop:
            self.needs = ("configure", "compile")

    def inputs(self) -> dict[str, str]:
        return {
            "portable": if_so(self.options.portable, "yes"),
            "dev date": self.options.dev_date,
            **present({"pip runtime": " ".join(self.spec.pip_runtime)}),
        }

    def spoiled(self) -> str:
        # No input, since the checkpoints of earlier releases lack it. There the wheel's name tells.
        made = self.build.results.wheel()
        version = made.version or made.name.partition("-")[2].partition("-")[0]
        if version in ("", self.build.version):
            return ""
        return str(Change("version", version, self.build.version))

    def is_unaffected_by(self, changed: set[str]) -> bool:
        # With setup.py, ninja itself installs the ops' libraries into the checkout.
        is_in_place = self.options.develop and self.spec.route == "setuptools"
        return is_in_place and changed == {"compile"} and self.build.results.wheel().sources == self._sources()

    def _sources(self) -> str:
        return digest_for_compilers(self.release, load_listing(self.layout, "patch"), without=f"{OPS_FOLDER}/")

    def steps(self) -> list[Step]:
        route = route_of(self.runner)
        if self.options.develop:
            install = guarded(self.build, route.install_editable())
            return [install, action("the checkout is now installed as editable", self._record_version)]
        steps = [guarded(self.build, self._after_clearing(route.pack(self.folder)))]
        if self.options.portable:
            steps.append(action("put the SYCL and PTI runtime into the wheel", self._make_portable))
        if self.options.pip_runtime:
            steps.append(action(f"let the wheel require {' '.join(self.spec.pip_runtime)}", self._require_runtime))
        dist = self.layout.text(self.layout.dist)
        return [*steps, action(f"publish version {self.build.version} to {dist}", self._publish)]

    def _record_version(self, attempt: Attempt) -> None:
        attempt.record(WheelResult(version=self.build.version, sources=self._sources()))

    def _after_clearing(self, pack: Step) -> Step:
        def run(attempt: Attempt) -> None:
            self._clear(attempt)
            pack.run(attempt)

        return replace(pack, shown=("# clear what an earlier packing left", *pack.shown), run=run)

    def _clear(self, attempt: Attempt) -> None:
        # setuptools would pack whatever it once copied there.
        for pattern in ("lib.*", "bdist.*", "temp.*"):
            for folder in self.layout.build.glob(pattern):
                remove(folder)
        remove(self.folder)
        files = load_listing(self.layout, "patch")
        write_tree(self.layout, attempt, files, keep=files.keys() - {REWRITTEN_BY_PACKING})

    def _packed(self) -> Path:
        found = list(self.folder.glob("*.whl"))
        if len(found) != 1:
            raise XpubuildError(f"Packing ended well, but left {len(found)} wheels.", "The log may say why.")
        check_contents(found[0], self.spec)
        return found[0]

    def _make_portable(self, attempt: Attempt) -> None:
        self._bundled = tuple(make_portable(self.runner, attempt, self._packed()))

    def _require_runtime(self, attempt: Attempt) -> None:
        require_runtime(self.runner, attempt, self._packed())

    def _publish(self, attempt: Attempt) -> None:
        wheel, bundled = self._packed(), list(self._bundled)
        check_checksums(wheel)
        # An earlier wheel of this name gives way only once this one has passed `verify`.
        if not is_intact(self.layout.dist / wheel.name):
            publish(self.build, wheel, parts_of(self.build, bundled))
        attempt.record(WheelResult(wheel.name, bundled, self.build.version))
        attempt.produced(wheel, "size")
        attempt.produced(self.layout.dist / wheel.name)
