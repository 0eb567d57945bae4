"""Each cell's last good wheel, and the command that installs it."""

import posixpath
import shlex
from urllib.parse import quote, urlsplit

import msgspec
from packaging.utils import parse_wheel_filename

from xpubuild.nightly.history import History
from xpubuild.nightly.indexes import good_builds, index_of, withheld_wheels
from xpubuild.nightly.results import Artifacts, Summary


class GoodWheel(msgspec.Struct, kw_only=True):
    cell: str
    ref: str
    night: str
    wheel: str
    index: str
    requirements: list[str]  # the package and its companions, each with its version
    install: str = ""

    def command(self, address: str) -> str:
        """`address` is that of the published directory."""
        words = ["pip", "install", "--pre", "--index-url", address + quote(self.index), *self.requirements]
        if address.startswith("http:"):
            # Or pip would ignore the index.
            words += ["--trusted-host", urlsplit(address).netloc]
        return shlex.join(words)


def good_wheels(history: History, summaries: list[Summary], cells: list[str], url: str) -> list[GoodWheel]:
    by_cell = {build.cell: build for build in good_builds(summaries, withheld_wheels(summaries))}
    wheels = [good_wheel(by_cell[cell]) for cell in cells if cell in by_cell and history.holds(by_cell[cell].wheel)]
    for wheel in wheels:
        wheel.install = wheel.command(url or f"{history.directory.absolute().as_uri()}/")
    return wheels


def good_wheel(build: Artifacts) -> GoodWheel:
    names = [parse_wheel_filename(posixpath.basename(wheel)) for wheel in build.wheels]
    return GoodWheel(
        cell=build.cell,
        ref=build.axes.get("ref", ""),
        night=build.night,
        wheel=build.wheel,
        index=index_of(build),
        requirements=[f"{package}=={version}" for package, version, *_ in names],
    )
