"""No command loses or hides a commit, an edit or a file of the user's."""

import re
import shlex
from pathlib import Path

import pytest
from harness import commit, edit, git, ran, script, wait_for
from tiny_source import OPS, append_mark, during_compile, marked, marks_in


@pytest.fixture
def xpu(tiny, toolchain):
    tiny.flags = ("--source", tiny.checkout, "--until", "wheel")
    return tiny


def said(done):
    return " ".join((done.stdout + done.stderr).split())


def move_the_pin(tool):
    append_mark(tool.sample / "ops/src/op.cpp", "newer_pin")
    (tool.checkout / "third_party/xpu.txt").write_text(f"{commit(tool.sample / 'ops')}\n")


@pytest.mark.parametrize("branch", ["", "pr"])
def test_a_commit_in_the_ops_is_built_and_stays_checked_out(xpu, branch):
    ops = xpu.checkout / OPS
    xpu.build("--develop")
    if branch:
        git(ops, "switch", "--create", branch)
    append_mark(ops / "src/op.cpp", "mine")
    mine = commit(ops)
    assert "is built as it stands" in said(xpu.run("build", *xpu.flags, "--develop"))
    assert "mine" in marks_in(xpu.checkout / "minitorch")

    move_the_pin(xpu)
    xpu.build("--develop")
    assert (git(ops, "rev-parse", "HEAD"), git(ops, "branch", "--show-current")) == (mine, branch)
    assert "mine" in marks_in(xpu.checkout / "minitorch") and ran(xpu.build("--develop")) == []


def test_ops_that_the_user_left_alone_follow_the_pin(xpu):
    xpu.flags = ("--source", xpu.checkout, "--develop", "--until", "source")
    xpu.build()
    move_the_pin(xpu)
    (xpu.checkout / OPS / "left-by-a-build").touch()
    assert "as it stands" not in said(xpu.run("build", *xpu.flags))
    assert "newer_pin" in marks_in(xpu.checkout / OPS / "src")


def test_ops_that_pytorchs_own_build_left_at_an_older_pin_follow_it_too(xpu):
    git(xpu.checkout, "clone", xpu.sample / "ops", OPS)
    git(xpu.checkout / OPS, "switch", "--detach")
    move_the_pin(xpu)
    xpu.build("--until", "source")
    assert "newer_pin" in marks_in(xpu.work / "pytorch" / OPS / "src")


def test_a_copy_has_the_commits_and_edits_of_the_checkouts_ops(xpu):
    ops = xpu.checkout / OPS
    git(xpu.checkout, "clone", xpu.sample / "ops", OPS)
    append_mark(ops / "src/op.cpp", "committed")
    commit(ops)
    append_mark(ops / "src/op.cpp", "edited")
    assert {"committed", "edited"} <= marks_in(Path(xpu.build()["wheel"]))


def test_ops_that_an_unknown_configure_moves_are_put_back(xpu):
    caffe2, ops = xpu.checkout / "caffe2/CMakeLists.txt", xpu.checkout / OPS
    edit(caffe2, "ops_commit", "renamed")
    xpu.build("--develop", "--until", "source")
    append_mark(ops / "src/op.cpp", "mine")
    mine = commit(ops)
    assert "was moved back" in xpu.build("--develop", code=1)["error"]
    assert git(ops, "rev-parse", "HEAD") == mine


def test_an_edit_in_the_workdir_is_refused_with_a_command_that_builds_it(tiny):
    pristine = tiny.build()
    good_wheel = Path(pristine["wheel"]).read_bytes()
    append_mark(tiny.work / "pytorch/c10/sum.cpp", "edited")
    append_mark(tiny.work / "pytorch/c10/parts/new.cpp", "added")
    tiny.build("--redo", "compile", code=2)
    refusal = tiny.build(code=2)
    assert "c10/parts/new.cpp, c10/sum.cpp" in refusal["error"]

    _, *words = shlex.split(re.search("`(.*)`", refusal["fix"])[1])
    patched = tiny.json(*words, "--until", "wheel")
    assert patched["version"] != pristine["version"] and {"edited", "added"} <= marks_in(Path(patched["wheel"]))
    assert Path(pristine["wheel"]).read_bytes() == good_wheel
    assert [path.name for path in (tiny.work / "displaced").iterdir()] == ["edits.patch"]


def test_the_fix_of_a_compile_error_in_the_workdir_becomes_a_patch(tiny):
    edit(tiny.checkout / "c10/sum.cpp", "return ideep", "return idep")
    tiny.build(code=1)
    edit(tiny.work / "pytorch/c10/sum.cpp", "return idep", "return ideep")
    assert "--patch" in tiny.build(code=2)["fix"]
    tiny.build("--patch", tiny.work / "displaced/edits.patch")


def test_redo_patch_sets_edits_and_commits_aside(tiny):
    good_wheel = Path(tiny.build()["wheel"]).read_bytes()
    tree = tiny.work / "pytorch"
    append_mark(tree / "c10/sum.cpp", "edited")
    git(tree, "commit", "--message", "Mine", "c10/sum.cpp")
    append_mark(tree / "minitorch/new.py", "added")
    assert Path(tiny.build("--redo", "patch")["wheel"]).read_bytes() == good_wheel
    assert {"edited", "added"} <= marks_in(tiny.work / "displaced")
    [repository] = tiny.work.glob("displaced/*/.git")
    assert git(repository, "log", "-1", "--format=%s") == "Mine"


def refused_until_redo_patch(tool, good_wheel, file, mark, *flags):
    """The one fate of an edit: it stays, it is saved as a patch, and no wheel has it."""
    for _ in range(2):
        assert file.name in tool.build(*flags, code=2)["error"]
        assert mark in marks_in(file) and mark in marks_in(tool.work / "displaced/edits.patch")
    assert mark not in marks_in(*tool.work.glob("*/*.whl"))
    tool.build("--redo", "patch")
    assert next(tool.work.glob("wheel/*.whl")).read_bytes() == good_wheel


@pytest.mark.parametrize("name", ["c10/sum.cpp", "minitorch/new.py"])
def test_an_edit_in_the_workdir_during_a_build_has_the_same_fate(tiny, name):
    good_wheel = Path(tiny.build()["wheel"]).read_bytes()
    file = tiny.work / "pytorch" / name
    during_compile(tiny.sample, "before", f"echo '{marked(file, 'edited')}' >> {file}")
    refused_until_redo_patch(tiny, good_wheel, file, "edited", "--redo", "compile")


def test_a_file_that_is_added_after_a_kill_has_the_same_fate(tiny):
    good_wheel = Path(tiny.build()["wheel"]).read_bytes()
    kill_during_compile(tiny)
    append_mark(tiny.work / "pytorch/minitorch/new.py", "added")
    refused_until_redo_patch(tiny, good_wheel, tiny.work / "pytorch/minitorch/new.py", "added")


def test_an_edit_has_the_same_fate_when_another_patch_is_given(tiny):
    good_wheel = Path(tiny.build()["wheel"]).read_bytes()
    other = script(tiny.directory / "other.patch", "--- /dev/null\n+++ b/note.md\n@@ -0,0 +1 @@\n+A note.\n")
    append_mark(tiny.work / "pytorch/c10/sum.cpp", "edited")
    assert "`build` will stop, because c10/sum.cpp changed" in tiny.run("plan", *tiny.flags, "--patch", other).stderr
    refused_until_redo_patch(tiny, good_wheel, tiny.work / "pytorch/c10/sum.cpp", "edited", "--patch", other)


def kill_during_compile(tool):
    during_compile(tool.sample, "before", f"touch {tool.directory}/waiting; sleep 600")
    with tool.start("build", *tool.flags, "--redo", "compile") as build:
        wait_for((tool.directory / "waiting").exists)
        build.kill()


def test_clean_saves_an_ignored_file_that_was_made_after_a_kill(tiny):
    with (tiny.checkout / ".gitignore").open("a") as rules:
        rules.write("*.pt\n")
    kill_during_compile(tiny)
    append_mark(tiny.work / "pytorch/golden.pt", "mine")
    tiny.build()
    tiny.run("clean")
    assert "mine" in marks_in(tiny.work / "displaced")


def test_a_file_that_the_build_itself_rewrites_is_no_edit(tiny):
    with (tiny.checkout / "CMakeLists.txt").open("a") as file:
        file.write('file(WRITE "${PROJECT_SOURCE_DIR}/SAMPLE.md" rewritten)\n')
        file.write('file(WRITE "${PROJECT_SOURCE_DIR}/c10/generated.h" "")\n')
    tiny.build()
    assert ran(tiny.build()) == []


def test_a_file_that_the_build_rewrites_makes_it_configure_only_when_its_source_changes(tiny):
    header = tiny.checkout / "c10/rewritten.h"
    header.write_text("// first\n")
    with (tiny.checkout / "CMakeLists.txt").open("a") as file:
        file.write('file(READ "${PROJECT_SOURCE_DIR}/c10/rewritten.h" text)\n')
        file.write('string(TOUPPER "${text}" text)\n')
        file.write('file(WRITE "${PROJECT_SOURCE_DIR}/c10/rewritten.h" "${text}")\n')
    commit(tiny.checkout)
    tiny.build()
    append_mark(tiny.checkout / "c10/sum.cpp", "edited")
    assert "configure" not in ran(tiny.build())
    for word in ("second", "first"):
        header.write_text(f"// {word}\n")
        tiny.build()
        assert (tiny.work / "pytorch/c10/rewritten.h").read_text() == f"// {word.upper()}\n"


def test_clean_leaves_the_users_files_and_clean_all_saves_them(tiny):
    tree = tiny.work / "pytorch"
    during_compile(tiny.sample, "before", f"echo MARK:meanwhile > {tree}/notes.txt")
    tiny.build()
    append_mark(tree / "my_repro.py", "repro")
    assert ran(tiny.build()) == []
    append_mark(tree / "c10/sum.cpp", "edited")

    tiny.run("clean")
    assert {"repro", "edited"} <= marks_in(tree) and marks_in(tiny.work / "displaced") == {"meanwhile"}
    assert not any((tree / name).exists() for name in ("build", "minitorch/lib", "minitorch/version.py"))
    tiny.run("clean", "--all")
    assert not tree.exists() and marks_in(tiny.work / "displaced") == {"meanwhile", "repro", "edited"}


def test_a_file_of_the_users_where_the_source_gets_one_is_saved(tiny):
    tiny.build("--until", "patch")
    append_mark(tiny.work / "pytorch/tool.py", "mine")
    script(tiny.checkout / "tool.py", "theirs")
    tiny.build("--until", "patch")
    assert marks_in(tiny.work / "displaced") == {"mine"}


def test_clean_saves_an_ignored_file_that_was_made_during_a_build(tiny):
    with (tiny.checkout / ".gitignore").open("a") as rules:
        rules.write("*.pt\n")
    during_compile(tiny.sample, "before", f"echo MARK:mine > {tiny.work}/pytorch/golden.pt")
    tiny.build()
    tiny.run("clean")
    assert [path.name for path in tiny.work.glob("displaced/*/*")] == ["golden.pt"]


def test_clean_all_leaves_the_users_files_among_ours_and_in_a_nightly_cell(tiny):
    tiny.build()
    cell = tiny.work / "cells/default"
    tiny.build("--workdir", cell, "--until", "patch")
    append_mark(cell / "pytorch/c10/sum.cpp", "edited")
    mine = [script(tiny.work / name / "mine.txt", "") for name in ("scratch", "logs", "env", "wheel")]
    tiny.build("--redo", "wheel")
    tiny.run("clean", "--all")
    left = {path for path in tiny.work.rglob("*") if path.is_file() and not path.name.startswith(".")}
    assert left == {*mine, cell / "displaced/clean/c10/sum.cpp"}
