"""The version is written once, and shown wherever a maintainer would ask for it."""

import json

from xpubuild import __version__


def test_the_package_and_the_program_agree(tool, own_wheel):
    assert own_wheel.name.startswith(f"xpubuild-{__version__}-")
    assert tool.run("--version").stdout == f"xpubuild {__version__}\n"


def test_a_lock_and_a_report_name_it(tool, can_build):
    tool.build("--source", "sample", "--device", "cpu", "--until", "system")
    assert json.loads((tool.work / "xpubuild.lock.json").read_text())["xpubuild"] == __version__
    assert f"xpubuild   {__version__}" in tool.json("report")["markdown"]
