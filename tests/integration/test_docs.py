"""The manual's commands run, its examples pass their linters, and its options are the code's."""

import os
import re
import shlex

import pytest
from harness import ROOT, require, sh

from xpubuild.cli.catalog import COMMANDS
from xpubuild.spec.flags import BUILD_FLAGS, in_groups

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MARK = "<!-- The rest is written from the code. -->\n"


def blocks(language):
    return [block for page in PAGES for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)]


def test_the_options_page_is_the_codes():
    def row(flag, prefix=""):
        return f"| {prefix}`{flag.usage}` | {flag.help} |"

    lines = ["", "## Tasks", "", "| Task | Does | Shared options |", "|---|---|---|"]
    for task in COMMANDS:
        shared = [f"`--{flag.name}`" for flag in task.flags if flag in BUILD_FLAGS]
        lines.append(
            f"| `{task.name}` | {task.__doc__} | {'all' if len(shared) == len(BUILD_FLAGS) else ' '.join(shared)} |"
        )
    lines += ["", "| A task's own flag | Means |", "|---|---|"]
    lines += [row(flag, f"`{task.name}` ") for task in COMMANDS for flag in task.flags if flag not in BUILD_FLAGS]
    for title, flags in in_groups(BUILD_FLAGS).items():
        lines += ["", f"## {title}", "", "| Option | Means |", "|---|---|", *map(row, flags)] if flags else []
    page = ROOT / "docs/options.md"
    expected = page.read_text().partition(MARK)[0] + MARK + "\n".join(lines) + "\n"
    if os.environ.get("UPDATE_DOCS"):
        page.write_text(expected)
    assert page.read_text() == expected, "run this test with UPDATE_DOCS=1"


@pytest.mark.parametrize(
    "line",
    [line for block in blocks("sh") for line in block.splitlines() if line.startswith(("xpubuild", "./invokew build"))],
)
def test_a_command_in_the_docs_runs(tool, can_build, line):
    (tool.folder / "docs").symlink_to(ROOT / "docs")
    words = shlex.split(line, comments=True)[1:]
    # Builds are other tests' work.
    assert tool.run(*words, *(["--dry"] if words[0] == "build" else [])).stdout


def test_flags_and_links_in_the_prose_exist():
    flags = {f"--{flag.name}" for task in COMMANDS for flag in task.flags} | {"--dry", "--print-completion-script"}
    for page in PAGES:
        text = page.read_text()
        for command in re.findall(r"`xpubuild ([^`]*)`", text):
            assert set(re.findall(r"--[a-z-]+", command)) <= flags, (page.name, command)
        for link in re.findall(r"]\(([^)#]+)", text):
            assert (page.parent / link).exists(), (page.name, link)


def test_the_example_settings_and_recipe(tool):
    settings, recipe = (
        next(block for block in blocks("toml") if block.startswith(name)) for name in ("# xpubuild.toml", "# mint21")
    )
    (tool.folder / "xpubuild.toml").write_text(settings)
    (tool.folder / "mint21.toml").write_text(recipe)
    plan = tool.run("plan", "--distro", "mint21.toml").stdout
    assert "Linux Mint 21" in plan and "https://git.example/github/pytorch/pytorch.git" in plan


def test_the_timer_and_the_workflow_pass_their_linters(conda_programs):
    require("systemd-analyze")
    checked = sh("systemd-analyze", "verify", *ROOT.glob("docs/examples/xpubuild-nightly.*"))
    assert "xpubuild-nightly" not in checked.stderr
    assert sh(conda_programs / "bin/actionlint", ROOT / "docs/examples/nightly.yml").stdout == ""
