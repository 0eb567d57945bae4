"""Each test makes, in a copy of the project, the very edit that CONTRIBUTING.md describes."""

import json
import sys

import pytest
from harness import Tool, copy_of_project, edit, sh

OPTION = '    flavour: str = choice("How it tastes.", "plain", choices=("plain", "mint", "lime"), locked=True)\n'

SOURCE_KIND = """
import zipfile

from xpubuild.files import sha256_of
from xpubuild.workdir.pins import Pin
from xpubuild.vcs.tree import list_directory
from xpubuild.source.kinds.base import Listed, SourceKind


class Kind(SourceKind):
    def pin(self, pinner):
        from pathlib import Path

        return Pin(identity=sha256_of(Path(self.origin.location)))

    def describe(self, runner, directory):
        return f"unzip {self.origin.location} to {directory}"

    def list_files(self, runner, attempt, pin):
        directory = runner.build.layout.scratch / "unzipped"
        zipfile.ZipFile(self.origin.location).extractall(directory)
        return Listed(list_directory(directory))
"""

TOOLCHAIN_KIND = """
from xpubuild.provision.toolchains.base import ToolchainKind
from xpubuild.workdir.results import ToolchainResult


class Kind(ToolchainKind):
    def install_steps(self):
        return [self.runner.command("depot", "install", self.toolchain.version, self.toolchain.root, where="host")]

    def installed(self):
        return ToolchainResult()

    def bundle_steps(self):
        return []
"""


@pytest.fixture
def project(tmp_path):
    return copy_of_project(tmp_path / "project")


@pytest.fixture
def changed_tool(project, tmp_path):
    return Tool(tmp_path / "user", tmp_path / "cache", env={"PYTHONPATH": str(project / "src")})


def commands_of(plan, stage):
    return "\n".join(next(each for each in plan["stages"] if each["name"] == stage)["commands"])


def test_a_new_option_is_one_declaration(project, changed_tool, can_build):
    tool = changed_tool
    edit(project / "src/xpubuild/config/options.py", "    portable: bool", OPTION + "    portable: bool")

    def locked_flavour(*flags):
        tool.build("--source", "sample", "--device", "cpu", "--until", "system", *flags)
        return json.loads((tool.work / "xpubuild.lock.json").read_text())["options"]["flavour"]

    assert "How it tastes." in tool.run("build", "--help").stdout
    assert "mint" in tool.run("plan", "--flavour", "mind", code=2).stderr
    assert locked_flavour() == "plain"
    tool.settings(flavour="mint")
    assert locked_flavour() == "mint"
    tool.env["XPUBUILD_FLAVOUR"] = "lime"
    assert locked_flavour() == "lime"
    assert locked_flavour("--flavour", "plain") == "plain"

    del tool.env["XPUBUILD_FLAVOUR"]
    tool.settings()
    (tool.directory / "matrix.toml").write_text('source = "sample"\nflavour = ["mint", "lime"]\n')
    cells = tool.run("nightly", "--matrix", "matrix.toml", "--dry").stdout
    assert "mint" in cells and "lime" in cells

    write_the_page = ["pytest", "tests/integration/test_docs.py", "-k", "test_the_options_page"]
    sh(sys.executable, "-m", *write_the_page, cwd=project, env={**tool.options()["env"], "UPDATE_DOCS": "1"})
    assert "| `--flavour NAME` | How it tastes. |" in (project / "docs/options.md").read_text()


def test_a_new_kind_of_toolchain_is_one_module_and_one_line(project, changed_tool):
    (project / "src/xpubuild/provision/toolchains/depot.py").write_text(TOOLCHAIN_KIND)
    registry = "TOOLCHAIN_METHODS = {\n"
    edit(project / "src/xpubuild/config/kinds.py", registry, registry + '    "depot": Method("private"),\n')
    plan = changed_tool.json("plan", "--distro", "ubuntu22", "--toolchain", "depot")
    assert plan["toolchain"]["method"] == "depot"
    assert f"depot install {plan['toolchain']['version']} " in commands_of(plan, "toolchain")


def test_a_new_kind_of_source_is_one_module_and_one_line(project, changed_tool, copy_sample, can_build):
    tool = changed_tool
    (project / "src/xpubuild/source/kinds/zipped.py").write_text(SOURCE_KIND)
    before = '    "archive": _is_archive,\n'
    edit(
        project / "src/xpubuild/config/kinds.py", before, '    "zipped": lambda name: name.endswith(".zip"),\n' + before
    )
    main = copy_sample(tool.directory / "sample") / "main"
    sh("git", "-C", main, "archive", "--output", tool.directory / "main.zip", "HEAD")

    flags = ("--source", "main.zip", "--device", "cpu", "--until", "source")
    assert "unzip " in commands_of(tool.json("plan", *flags), "source")
    tool.build(*flags)
    assert (tool.work / "pytorch/setup.py").read_bytes() == (main / "setup.py").read_bytes()
    assert tool.reruns(*flags) == {}
