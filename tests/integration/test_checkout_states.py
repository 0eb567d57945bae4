"""A checkout is built as it stands, in every state that git allows. What is left out is named."""

import os
import shutil

import pytest
from harness import Tool, commit, free_port, git, script, sh


@pytest.fixture
def main(can_build, copy_sample, tmp_path):
    return copy_sample(tmp_path / "sample") / "main"


@pytest.fixture
def copier(main, tmp_path):
    return Tool(tmp_path / "user", tmp_path / "cache", ("--source", main, "--device", "cpu", "--until", "patch"))


def append(file):
    file.write_text(file.read_text() + "// more\n")


def add_a_submodule(main):
    git(main, "submodule", "add", main.parent / "ops", "third_party/lib")


def clone_into_it(main):
    git(main, "clone", "--recursive", main.parent / "ideep", "third_party/mine")
    append(main / "third_party/mine/include/ideep.h")


def clone_into_a_submodule(main):
    git(main, "clone", main.parent / "ops", "third_party/ideep/mine")


def assume_unchanged(main):
    git(main, "update-index", "--assume-unchanged", "c10/sum.cpp", "SAMPLE.md", "LICENSE")
    append(main / "c10/sum.cpp")
    (main / "LICENSE").unlink()


def skip_the_work_tree(main):
    git(main, "update-index", "--skip-worktree", "c10/sum.cpp")
    append(main / "c10/sum.cpp")


def remove_a_submodule(main):
    git(main, "rm", "third_party/ideep")


def untrack_a_submodule(main):
    git(main, "rm", "--cached", "third_party/ideep")
    append(main / "third_party/ideep/include/ideep.h")


def replace_a_submodule_with_files(main):
    git(main, "rm", "third_party/ideep")
    script(main / "third_party/ideep/own.h", "")


def move_a_submodule(main):
    git(main, "mv", "third_party/ideep", "third_party/moved")


def hide_a_submodule_from_status(main):
    git(main, "config", "submodule.third_party/ideep.ignore", "all")
    git(main, "config", "diff.ignoreSubmodules", "all")
    append(main / "third_party/ideep/include/ideep.h")
    commit(main / "third_party/ideep")


@pytest.mark.parametrize(
    "change",
    [
        add_a_submodule,
        clone_into_it,
        clone_into_a_submodule,
        assume_unchanged,
        skip_the_work_tree,
        remove_a_submodule,
        untrack_a_submodule,
        replace_a_submodule_with_files,
        move_a_submodule,
        hide_a_submodule_from_status,
    ],
)
def test_the_copy_equals_the_checkout_and_has_another_id(copier, main, change):
    before = copier.build()["version"]
    change(main)
    assert copier.build()["version"] != before
    sh("diff", "--recursive", "--exclude=.git", main, copier.work / "pytorch")


def test_only_a_submodule_that_is_not_where_the_index_says_is_warned_of(copier, main):
    commit(main / "third_party/ideep")
    [warning] = copier.json("plan", *copier.flags)["warnings"]
    assert "The submodule third_party/ideep" in warning
    git(main, "add", "third_party/ideep")
    assert copier.json("plan", *copier.flags)["warnings"] == []


def test_a_repository_without_a_commit_is_named_as_left_out(copier, main):
    git(main, "init", "empty")
    script(main / "empty/file", "")
    [warning] = copier.json("plan", *copier.flags)["warnings"]
    assert warning.startswith("empty is") and "left out" in warning


@pytest.mark.parametrize("has_git", [True, False])
def test_a_name_that_is_not_utf_8_is_named(copier, main, has_git):
    if not has_git:
        sh("rm", "-r", main / ".git")
    (main / os.fsdecode(b"caf\xe9.txt")).touch()
    assert "caf\\xe9.txt" in copier.build(code=2)["error"]


def test_a_tarball_of_the_same_size_and_time_is_read_again(copier, main, tmp_path):
    copier.flags = ("--source", tmp_path / "source.tar", *copier.flags[2:])
    for _ in range(2):
        append(main / "c10/sum.cpp")
        sh("tar", "-cf", tmp_path / "source.tar", "--exclude=.git", "-C", main.parent, "main")
        os.utime(tmp_path / "source.tar", (1_500_000_000,) * 2)
        copier.build()
    sh("diff", "--recursive", "--exclude=.git", main, copier.work / "pytorch")


def test_an_offline_build_in_place_asks_no_server_for_a_submodule(copier, main):
    git(main, "submodule", "deinit", "--force", "third_party/ideep")
    shutil.rmtree(main / ".git/modules", ignore_errors=True)
    git(main, "config", "submodule.third_party/ideep.url", f"http://127.0.0.1:{free_port()}/ideep")
    assert "transport 'http' not allowed" in copier.build("--develop", "--offline", code=1)["error"]


def test_clean_does_not_claim_to_delete_a_build_directory_of_the_users(copier, main):
    copier.build("--develop")
    mine = script(main / "build/mine", "")
    assert not [action for action in copier.json("clean")["actions"] if action.startswith("delete")]
    assert mine.exists()
