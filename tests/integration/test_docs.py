"""The manual's commands run and print what it shows, its examples pass their linters, and its tables are the code's."""

import os
import re
import shlex
import sys

import pytest
import tomli
from harness import ROOT, require, sh

from xpubuild.cli.commands import developing
from xpubuild.config.options import BUILD_FLAGS, in_groups
from xpubuild.pipeline.stages.sequence import STAGE_NAMES
from xpubuild.tasks import COMMANDS

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
OTHER_PAGES = [ROOT / "CHANGELOG.md", ROOT / "tests/reports/README.md"]
MARK = "<!-- The rest is written from the code. -->\n"
DEVELOPING = (developing.test, developing.lint, developing.bench)
INVOKES_FLAGS = {
    "--dry",
    "--help",
    "--print-completion-script",
    "--list",
    "--version",
    "--config",
    "--no-config",
    "--no-dedupe",
}
OTHER_PROGRAMS_FLAGS = {"--upgrade", "--array", "--compile-commands-dir", "--enable-tcp-insecure"}


def page(name):
    return (ROOT / "docs" / name).read_text()


def blocks(language):
    found = []
    for path in PAGES:
        found += re.findall(rf"```{language}\n(.*?)```", path.read_text(), re.S)
    return found


def toml_example(name):
    return next(block for block in blocks("toml") if block.startswith(f"# {name}"))


def users_commands():
    lines = "".join(blocks("sh")).splitlines()
    ours = [line for line in lines if line.startswith(("xpubuild ", "./invokew "))]
    for_developers = [task.name for task in DEVELOPING]
    return sorted({line for line in ours if line.split()[1] not in for_developers})


def prose_of(path):
    return re.sub(r"```.*?```", "", path.read_text(), flags=re.S)


def first_column(text, heading):
    """The names in each row of the table under a heading."""
    section = text.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return [re.findall(r"`(\w+)`", cell) for cell in re.findall(r"(?m)^\| (`[^|]*)\|", section)]


@pytest.fixture
def reader(tool):
    """In a directory with the files that the manual's commands name."""
    require("g++")
    (tool.directory / "docs").symlink_to(ROOT / "docs")
    (tool.directory / "mint21.toml").write_text(toml_example("mint21.toml"))
    (tool.directory / "kernel.cpp").write_text("#include <sycl/sycl.hpp>\n")
    failed = sh("g++", "-c", "kernel.cpp", check=False, cwd=tool.directory, env={"PATH": os.environ["PATH"]})
    (tool.directory / "build.log").write_text(failed.stderr)
    (tool.directory / "import.log").write_text("ImportError: libsycl.so.7: cannot open shared object file\n")
    return tool


def flag_row(flag, prefix=""):
    return f"| {prefix}`{flag.usage}` | {flag.help} |"


def task_row(task):
    shared = [f"`--{flag.name}`" for flag in task.flags if flag in BUILD_FLAGS]
    if len(shared) == len(BUILD_FLAGS):
        shared = ["all"]
    return f"| `{task.name}` | {task.__doc__} | {' '.join(shared)} |"


def tables_of_options():
    lines = [
        "",
        "## Tasks",
        "",
        "| Task | What it does | Which options of the last two tables it uses |",
        "|---|---|---|",
    ]
    lines += map(task_row, COMMANDS)
    lines += ["", "| A task's own flag | Meaning |", "|---|---|"]
    for task in COMMANDS:
        lines += [flag_row(flag, f"`{task.name}` ") for flag in task.flags if flag not in BUILD_FLAGS]
    for title, flags in in_groups(BUILD_FLAGS).items():
        if flags:
            lines += ["", f"## {title}", "", "| Option | Meaning |", "|---|---|", *map(flag_row, flags)]
    return "\n".join(lines) + "\n"


def test_the_options_page_is_the_codes():
    expected = page("options.md").partition(MARK)[0] + MARK + tables_of_options()
    if os.environ.get("UPDATE_DOCS"):
        (ROOT / "docs/options.md").write_text(expected)
    assert page("options.md") == expected, "run this test with UPDATE_DOCS=1"


def test_the_table_of_stages_is_the_codes():
    assert first_column(page("building.md"), "Stages") == [[name] for name in STAGE_NAMES]


def test_the_table_of_layers_is_the_import_linters():
    contracts = tomli.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    layers = next(contract["layers"] for contract in contracts if contract["type"] == "layers")
    documented = []
    section = page("maintainers/architecture.md").partition("\n## Layers\n")[2]
    for number, package in re.findall(r"(?m)^\| (\d )?\| `(\w+)` \|", section):
        if number:
            documented.append([])
        documented[-1].append(package)
    assert documented == [layer.split(" : ") for layer in layers]


def test_the_source_files_that_the_architecture_names_exist():
    names = re.findall(r"`([\w/]+\.py)`", page("maintainers/architecture.md") + (ROOT / "CONTRIBUTING.md").read_text())
    assert names
    assert [name for name in names if not any((ROOT / "src").rglob(name.removeprefix("src/")))] == []


def test_every_recipe_file_is_described():
    described = page("maintainers/recipe-internals.md")
    assert [path.name for path in ROOT.glob("recipes/*.toml") if f"| `{path.name}` |" not in described] == []


@pytest.mark.parametrize("line", users_commands())
def test_a_command_in_the_docs_runs(reader, can_build, line):
    task, *flags = shlex.split(line, comments=True)[1:]
    if task == "build":
        flags.append("--dry")  # Builds are other tests' work.
    if task == "doctor":
        # It must contact no server, and the sample needs little disk and memory.
        flags += ["--offline", "--source", "sample"]
    assert reader.run(task, *flags).stdout


def without_wheel_ids(text):
    return re.sub(r"\+xpu\.b[0-9a-f]{8}", "+xpu.ID", text)


@pytest.mark.parametrize("block", blocks("console"), ids=lambda block: block.splitlines()[0])
def test_a_command_prints_what_the_docs_show(reader, can_build, block):
    command, *shown = without_wheel_ids(block).splitlines()
    is_refused = shown[0].startswith("error:")
    done = reader.run(*shlex.split(command)[2:], code=2 if is_refused else 0)
    printed = without_wheel_ids(done.stdout + done.stderr).replace(f"{reader.directory}/", "")

    # One iterator for all, so the lines must come in the same order.
    remaining = iter(printed.splitlines())
    for line in shown:
        if line.strip() in ("", "..."):
            continue
        pattern = ".*".join(map(re.escape, line.split("...")))
        assert any(re.fullmatch(pattern, candidate) for candidate in remaining), f"{line}\nis not in\n{printed}"


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path.name)
def test_the_flags_in_the_prose_exist(path):
    known = INVOKES_FLAGS | OTHER_PROGRAMS_FLAGS
    for task in (*COMMANDS, *DEVELOPING):
        known |= {f"--{flag.name}" for flag in task.flags}
    quoted = re.findall(r"`([^`]*)`", prose_of(path))
    ours = [text for text in quoted if text.startswith(("xpubuild ", "./invokew ", "--"))]
    assert set(re.findall(r"--[a-z-]+", " ".join(ours))) - known == set()


def anchors_of(path):
    headings = re.findall(r"(?m)^#+ (.*)", prose_of(path))
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_readme_lists_every_page():
    listed = re.findall(r"(?m)^\| \[.*?]\((.*?)\)", (ROOT / "README.md").read_text())
    assert set(ROOT.glob("docs/**/*.md")) - {ROOT / link for link in listed} == set()


@pytest.mark.parametrize("path", PAGES + OTHER_PAGES, ids=lambda path: path.relative_to(ROOT).as_posix())
def test_the_links_lead_somewhere(path):
    for link in re.findall(r"]\(([^)]+)\)", prose_of(path)):
        file, _, anchor = link.partition("#")
        target = path.parent / (file or path.name)
        assert target.exists(), link
        if anchor:
            assert anchor in anchors_of(target), link


def test_the_example_settings_and_recipe(tool):
    for name in ("xpubuild.toml", "mint21.toml"):
        (tool.directory / name).write_text(toml_example(name))
    plan = tool.run("plan", "--distro", "mint21.toml").stdout
    assert "Linux Mint 21" in plan
    assert "https://git.example/github/pytorch/pytorch.git" in plan


def test_the_example_tasks_and_invoke_yaml(tool):
    (tool.directory / "tasks.py").write_text(next(block for block in blocks("python") if "xpubuild.tasks" in block))
    (tool.directory / "invoke.yaml").write_text(next(block for block in blocks("yaml") if "xpubuild:" in block))
    tool.program = (sys.executable, "-m", "invoke")
    done = tool.run("smoke", code=2)
    assert "torch 2.10" in done.stdout and "no build in" in done.stderr


def test_the_timer_and_the_workflows_pass_their_linters(conda_programs):
    require("systemd-analyze")
    checked = sh("systemd-analyze", "verify", *ROOT.glob("docs/examples/xpubuild-nightly.*"))
    assert "xpubuild-nightly" not in checked.stderr
    workflows = [*ROOT.glob("docs/examples/*.yml"), ROOT / ".github/workflows/ci.yml"]
    assert sh(conda_programs / "bin/actionlint", *workflows).stdout == ""
