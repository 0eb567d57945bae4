"""Packs the wheel, or with --develop installs the checkout as editable."""

import zipfile
from pathlib import Path

from xpubuild.buildenv import routes
from xpubuild.buildenv.build import BuildStage
from xpubuild.engine.stage import Attempt, Step, action
from xpubuild.errors import XpubuildError
from xpubuild.files import remove


def check_contents(wheel: Path, package: str, xpu_library: str | None) -> None:
    """What can be told without installing it."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            names = [Path(name) for name in archive.namelist()]
    except zipfile.BadZipFile as error:
        raise XpubuildError(f"{wheel} is not a whole wheel.", "Build or fetch it again.") from error
    if Path(package, "__init__.py") not in names:
        raise XpubuildError(f"{wheel.name} has no package `{package}`.", "Check that it is the right file.")
    if xpu_library and not any(name.name.removeprefix("lib").startswith(f"{xpu_library}.") for name in names):
        raise XpubuildError(
            f"{wheel.name} was built without XPU: it has no {xpu_library} library.",
            "Build it with `xpubuild build`; or, for a CPU wheel, add --device cpu.",
        )


class Wheel(BuildStage):
    name = "wheel"
    needs = ("compile",)

    @property
    def folder(self) -> Path:
        return self.layout.workdir / "wheel"

    def inputs(self) -> dict[str, str]:
        return {"portable": "yes" if self.options.portable else "", "dev date": self.options.dev_date}

    def steps(self) -> list[Step]:
        if self.options.develop:
            return [
                routes.editable_command(self.build),
                action("the checkout is now installed as editable", lambda _: None),
            ]
        steps = [
            action("clear what an earlier packing left", self._clear),
            routes.wheel_command(self.build, self.folder),
        ]
        if self.options.portable:
            steps.append(action("put the SYCL and PTI runtime into the wheel", self._make_portable))
        return [
            *steps,
            action(f"publish version {self.build.version} to {self.layout.text(self.layout.dist)}", self._publish),
        ]

    def _clear(self, attempt: Attempt) -> None:
        from xpubuild.sources.listing import load_listing, write_tree

        # setuptools would pack whatever it once copied there.
        for pattern in ("lib.*", "bdist.*", "temp.*"):
            for folder in self.layout.build.glob(pattern):
                remove(folder)
        remove(self.folder)
        listing = load_listing(self.layout, "patch")
        write_tree(self.layout, attempt, listing, keep=frozenset(listing.keys() - {"LICENSE"}))

    def _built(self) -> Path:
        found = list(self.folder.glob("*.whl"))
        if len(found) != 1:
            raise XpubuildError(f"Packing ended well, but left {len(found)} wheels.", "The log may say why.")
        check_contents(found[0], self.release.package, self.release.xpu_library if self.spec.toolchain else None)
        return found[0]

    def _make_portable(self, attempt: Attempt) -> None:
        from xpubuild.wheels.portable import make_portable

        attempt.result["bundled"] = make_portable(self.build, attempt, self._built())

    def _publish(self, attempt: Attempt) -> None:
        from xpubuild.wheels.publishing import is_intact, parts_of, publish

        wheel = self._built()
        with zipfile.ZipFile(wheel) as archive:
            if damaged := archive.testzip():
                raise XpubuildError(f"{wheel.name} is damaged at {damaged}.", "Check the disk, and run this again.")
        # An earlier wheel of this name gives way only once this one has passed `verify`.
        if not is_intact(self.layout.dist / wheel.name):
            publish(self.build, wheel, parts_of(self.build, attempt.result.get("bundled", [])))
        attempt.result["name"] = wheel.name
        attempt.produced(wheel, "size")
        attempt.produced(self.layout.dist / wheel.name)
