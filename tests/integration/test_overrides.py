"""Pull requests and another oneDNN, laid over the source. The repositories have refs as GitHub keeps them."""

import json
import shutil
from pathlib import Path

import pytest
from harness import Tool, commit, edit, git, script

OPS = "third_party/torch-xpu-ops"
NESTED = "third_party/ideep/mkl-dnn"


@pytest.fixture
def user(can_build, copy_sample, tmp_path):
    tool = Tool(tmp_path / "user", tmp_path / "cache")
    tool.sample = copy_sample(tmp_path / "sample")
    tool.flags = ("--source", (tool.sample / "main").as_uri(), "--until", "patch")
    tool.tree = tool.work / "pytorch"
    return tool


def open_pull_request(repository, number, files, into="main", mergeable=True):
    """One commit for each file. Gives the last."""
    git(repository, "switch", "--detach", into)
    for name, text in files.items():
        script(repository / name, text)
        head = commit(repository)
    git(repository, "update-ref", f"refs/pull/{number}/head", head)
    if mergeable:
        git(repository, "switch", "--detach", into)
        git(repository, "merge", "--no-ff", "--no-edit", head)
        git(repository, "update-ref", f"refs/pull/{number}/merge", "HEAD")
    git(repository, "switch", "main")
    return head


def lock_of(result):
    return json.loads(Path(result["lock"]).read_text())


def test_pull_requests_of_both_repositories_are_laid_over_the_source_and_locked(user, tmp_path):
    main, ops = user.sample / "main", user.sample / "ops"
    git(main, "switch", "--create", "stacked")
    script(main / "below.txt", "")
    commit(main)
    first = open_pull_request(main, 1, {"a.txt": "a", "b.txt": "b"}, into="stacked")
    second = open_pull_request(ops, 1, {"c.txt": "c"}, mergeable=False)
    for repository in (main, ops):
        script(repository / "later.txt", "")
        commit(repository)
    patches = ("--patch", "pull/1", "--patch", "xpu-ops:pull/1")
    assert "git apply pull/1" in user.run("plan", *user.flags, *patches[:2]).stdout and not user.cache.exists()

    result = user.build(*patches)
    texts = {path.relative_to(user.tree).as_posix() for path in user.tree.rglob("*.txt")}
    assert {"a.txt", "b.txt", "later.txt", f"{OPS}/c.txt"} <= texts and not {"below.txt", f"{OPS}/later.txt"} & texts
    assert [patch["name"] for patch in lock_of(result)["patches"]] == [f"pull/1@{first}", f"xpu-ops:pull/1@{second}"]
    assert user.reruns(*patches) == {}

    lock = shutil.copy(result["lock"], tmp_path)
    open_pull_request(main, 1, {"a.txt": "pushed again"})
    user.build(*patches)
    assert (user.tree / "a.txt").read_text() == "pushed again" and not (user.tree / "b.txt").exists()
    replayed = user.json("build", "--yes", "--lock", lock, "--trust-lock", "--until", "patch")
    assert (user.tree / "a.txt").read_text() == "a" and replayed["version"] == result["version"]


def test_a_file_of_that_name_wins_and_the_variable_holds_several(user):
    script(user.directory / "pull/1", "--- /dev/null\n+++ b/file.txt\n@@ -0,0 +1 @@\n+x\n")
    open_pull_request(user.sample / "ops", 2, {"c.txt": "c"})
    user.env = {"XPUBUILD_PATCH": "pull/1:xpu-ops:pull/2"}
    user.build()
    assert (user.tree / "file.txt").exists() and (user.tree / OPS / "c.txt").exists()


def test_a_pull_request_that_is_no_patch_is_refused(user):
    main = user.sample / "main"
    git(main, "update-ref", "refs/pull/2/head", "HEAD")
    commit(main / "third_party/ideep")
    open_pull_request(main, 3, {"a.txt": "a"}, mergeable=False)
    for number, complaint in ((1, "has no ref"), (2, "may have been merged"), (3, "moves a submodule")):
        assert complaint in user.build("--patch", f"pull/{number}", code=2)["error"]
    assert not user.work.exists()


@pytest.fixture
def fork(user):
    fork = shutil.copytree(user.sample / "mkl-dnn", user.sample / "fork")
    git(fork, "switch", "--create", "faster")
    (fork / "src/prefix_sum.cpp").rename(fork / "src/faster.cpp")
    commit(fork)
    return fork


def test_another_onednn_takes_the_submodules_place_and_is_locked(user, fork, tmp_path):
    usual = user.build()["version"]
    result = user.build("--onednn", f"{fork.as_uri()}@faster")
    assert [path.name for path in (user.tree / NESTED / "src").iterdir()] == ["faster.cpp"]
    chosen = git(fork, "rev-parse", "HEAD")
    assert result["version"] != usual and lock_of(result)["onednn"]["pin"]["identity"] == chosen

    lock = shutil.copy(result["lock"], tmp_path)
    script(fork / "later.txt", "")
    commit(fork)
    assert "oneDNN changed" in user.reruns("--onednn", f"{fork}@faster")["source"]
    replay = ("build", "--yes", "--lock", lock, "--workdir", "again", "--until", "patch")
    assert f"oneDNN: {fork.as_uri()} at {chosen}" in user.run(*replay, code=3).stderr
    user.run(*replay, "--trust-lock")
    assert not (user.directory / "again/pytorch" / NESTED / "later.txt").exists()
    assert (user.directory / "again/pytorch" / NESTED / "src/faster.cpp").exists()


def test_a_release_that_clones_onednn_is_made_to_clone_the_other_one(user, fork):
    main, address = user.sample / "main", "https://github.com/uxlfoundation/oneDNN"
    script(main / "cmake/Modules/FindMKLDNN.cmake", f"GIT_REPOSITORY {address}\n  GIT_TAG v3.8\n")
    commit(main)
    user.build("--onednn", f"{fork}@faster")
    chosen = git(fork, "rev-parse", "HEAD")
    assert (user.tree / "cmake/Modules/FindMKLDNN.cmake").read_text().split()[-1] == chosen
    [mirror] = user.cache.glob("git/oneDNN-*.git")
    git(user.directory, "clone", "--no-checkout", mirror, "clone")
    git(user.directory / "clone", "checkout", chosen)
    assert (user.directory / "clone/src/faster.cpp").exists() and (user.tree / NESTED / "src/prefix_sum.cpp").exists()


def test_a_checkout_of_onednn_needs_a_ref_since_its_edits_would_be_left_out(user, fork):
    edit(fork / "src/faster.cpp", "+=", "-=")
    assert "PATH@HEAD" in user.build("--onednn", fork, code=2)["fix"]
