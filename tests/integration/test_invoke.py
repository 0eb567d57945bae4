"""`invoke`, the wrapper's tasks.py and the console script are one command line, and its tasks are ordinary ones."""

import json
import re
import sys

import pytest
from harness import ROOT, Tool

from xpubuild.workdir.cache_directory import claim_cache
from xpubuild.workdir.ownership import claim

PROGRAMS = {
    "invoke": (sys.executable, "-m", "invoke"),
    "invokew": (sys.executable, "tasks.py"),
    "xpubuild": (sys.executable, "-m", "xpubuild"),
}
OWN_TASKS = """
from pathlib import Path

from invoke import Collection, Exit, call, task

import xpubuild.tasks
from xpubuild.tasks import clean, plan, recipes, shell


@task
def mine(c, note="", test=False):
    plan(c, distro="rhel9", arch=["pvc", "a770"], with_="vision", set_={"MINE": 1}, workdir=Path("w"), json=True)


@task
def mistaken(c):
    for arguments in ({"distor": "rhel9"}, {"profile": "quik"}):
        try:
            plan(c, **arguments)
        except Exit as failure:
            print(failure.code)


@task
def enter(c):
    shell(c, command="true")


@task(pre=[call(recipes, json=True)])
def after(c):
    clean(c, all=True, dry=True)


namespace = Collection(mine, mistaken, enter, after, xpu=xpubuild.tasks)
"""


@pytest.fixture(params=PROGRAMS)
def anyone(request, tmp_path):
    """Each of the three, in a directory that is like the top of a clone."""
    tool = Tool(tmp_path / "clone", tmp_path / "cache", program=PROGRAMS[request.param])
    (tool.directory / "tasks.py").write_text((ROOT / "tasks.py").read_text())
    return tool


@pytest.fixture
def author(tool):
    """Someone with a tasks.py of their own."""
    tool.program = PROGRAMS["invoke"]
    (tool.directory / "tasks.py").write_text(OWN_TASKS)
    return tool


def documents(text):
    return [json.loads(document) for document in re.findall(r"(?ms)^\{$.*?^\}$", text)]


def build_tree_in(workdir):
    claim(workdir)
    (workdir / "pytorch/build").mkdir(parents=True)
    return workdir / "pytorch/build"


def test_tasks_are_listed_and_a_dry_build_is_a_plan(anyone):
    assert "Build PyTorch." in anyone.run("--list").stdout
    plan = anyone.json("build", "--dry", "--distro", "sles15", "--distro=rhel9", "--with", "vision", "--no-pti")
    assert (plan["distro"], plan["stages"][-1]["name"]) == ("rhel9", "companions")
    assert not anyone.work.exists()


def test_tasks_chain_each_with_its_own_flags(anyone):
    text = anyone.run("recipes", "--json", "status", "--workdir", "build", "status", "--json").stdout
    assert [sorted(document)[0] for document in documents(text)] == ["distros", "running"]
    assert f"{anyone.directory / 'build'}: no build is running" in text


def test_a_chain_stops_at_the_first_failure(anyone):
    tree = build_tree_in(anyone.work)
    anyone.run("logs", "clean", code=2)
    assert tree.exists()


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("--version", "no flag --version"),
        ("--debug", "no flag --debug"),
        ("--distor x", "Did you mean --distro"),
        ("--jobs", "--jobs needs a value"),
        ("--set A=1 --set", "--set needs a value"),
        ("--workdir --dry", "--workdir needs a value"),
        ("--yes=no", "--yes takes no value"),
    ],
)
def test_a_wrong_flag_is_refused_before_any_task_starts(anyone, words, advice):
    tree = build_tree_in(anyone.work)
    done = anyone.run("clean", "build", "--json", *words.split(), code=2)
    assert advice in done.stderr and advice in " ".join(json.loads(done.stdout).values())
    assert tree.exists()


def test_a_task_gives_up_the_cache_when_it_ends(tool, can_build):
    claim_cache(tool.cache)
    tool.run("build", "--source", "sample", "--device", "cpu", "--until", "source", "clean", "--caches")
    assert not (tool.cache / "sample").exists()


def test_invoke_yaml_is_a_layer_under_the_settings_file(anyone):
    (anyone.directory / "invoke.yaml").write_text("xpubuild:\n  distro: rhel9\n  arch: pvc\n  torch: '2.6'\n")
    anyone.settings(arch="ats-m150")
    plan = anyone.json("plan", "--torch", "2.5")
    assert (plan["distro"], plan["arch"], plan["torch"]) == ("rhel9", ["ats-m150"], "2.5.1")


def test_a_path_in_invokes_configuration_is_relative_to_its_file(anyone):
    (anyone.directory / "site").mkdir()
    (anyone.directory / "site/other.yaml").write_text("xpubuild: {workdir: there}")
    (anyone.directory / "invoke.yaml").write_text("xpubuild: {workdir: here}")
    assert str(anyone.directory / "site/there") in anyone.run("-e", "-f", "site/other.yaml", "status").stdout


def test_invoke_yaml_counts_in_a_directory_below_it(anyone):
    (anyone.directory / "invoke.yaml").write_text("xpubuild: {workdir: here}")
    program = [anyone.directory / word if word == "tasks.py" else word for word in anyone.program]
    below = Tool(anyone.directory / "docs", anyone.cache, program=program)
    assert str(anyone.directory / "here") in below.run("status").stdout


def test_run_dry_keeps_clean_from_deleting(anyone):
    tree = build_tree_in(anyone.work)
    (anyone.directory / "invoke.yaml").write_text("run: {dry: true}")
    assert "would" in anyone.run("clean").stdout and tree.exists()
    (anyone.directory / "invoke.yaml").unlink()
    anyone.run("clean")
    assert not tree.exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_invoke_yaml_as_people_save_it(tool, encoding):
    text = "# Mine\nXPUBUILD:\n  Workdir: café\n  yes: true\n"
    (tool.directory / "invoke.yaml").write_text(text, encoding, newline="\r\n")
    assert str(tool.directory / "café") in tool.run("status").stdout


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("xpubuild: {distor: rhel9}", "Did you mean distro"),
        ("xpubuild: {torch: 2.10}", "lost a final zero"),
        ("xpubuild: rhel9", "must be a table"),
        ("xpubuild: {distro: [", "line 1"),
        ("- distro", "must be a table"),
    ],
)
def test_a_wrong_invoke_yaml_is_named(tool, text, advice):
    (tool.directory / "invoke.yaml").write_text(text)
    message = tool.run("status", code=2).stderr
    assert advice in message and "invoke.yaml" in message


def test_invokes_configuration_can_be_left_out(tool):
    (tool.directory / "invoke.yaml").write_text("xpubuild: {workdir: here}")
    assert str(tool.work) in tool.run("--no-config", "status").stdout


def test_help_lists_only_a_tasks_own_flags(anyone):
    flags = set(re.findall(r"(?m)^ +(--[a-z-]+)", anyone.run("--help", "status").stdout))
    assert flags - {"--dry"} == {"--workdir", "--cache-dir", "--settings", "--json"}
    assert not anyone.json("status", "--source", "sample", "--set", "A=1", "--yes")["running"]


def test_help_may_stand_anywhere(anyone):
    assert "--trust-lock" in anyone.run("plan", "--distro", "ubuntu22", "--help", "--json").stdout


def test_the_words_after_two_dashes_reach_shell_as_they_are(anyone, tiny):
    tiny.build("--until", "env")
    words = ("printf", "%s|", "a b", "--json", "build", "--set")
    assert anyone.run("shell", "--workdir", tiny.work, "--", *words).stdout == "a b|--json|build|--set|"


def test_a_users_task_calls_ours_whatever_is_on_the_command_line(author):
    [plan] = documents(author.run("mine", "--note", "plan", "--test", "--", "plan", "--version").stdout)
    assert (plan["distro"], plan["arch"], plan["stages"][-1]["name"]) == ("rhel9", ["pvc", "ats-m150"], "companions")
    assert str(author.directory / "w") in json.dumps(plan)
    assert "no build in" in author.run("enter", "--", "false", code=2).stderr


def test_a_users_task_can_catch_our_failure(author):
    done = author.run("mistaken")
    assert done.stdout.split() == ["2", "2"]
    assert "Did you mean --distro" in done.stderr and "Did you mean quick" in done.stderr


def test_our_tasks_serve_as_pre_tasks_and_in_a_namespace(author):
    tree = build_tree_in(author.work)
    text = author.run("after", "xpu.status", "--json", "--arch", "pvc").stdout
    assert [sorted(document)[0] for document in documents(text)] == ["distros", "running"]
    assert "would" in text and tree.exists()
