"""Every kind of source, and patches. These stop before anything is compiled."""

import io
import json
import tarfile
import zipfile

import pytest
import tomli_w
from harness import ROOT, Tool, commit, edit, git, script, sh, snapshot

TREE_STAGES = ("--device", "cpu", "--until", "patch")


@pytest.fixture
def sample(can_build, copy_sample, tmp_path):
    return copy_sample(tmp_path / "sample")


@pytest.fixture
def local(sample, tmp_path):
    return Tool(tmp_path / "user", tmp_path / "cache", ("--source", sample / "main", *TREE_STAGES))


def patch_of(directory, path, old, new, target):
    edit(directory / path, old, new)
    target.write_text(git(directory, "diff") + "\n")
    git(directory, "checkout", "--", path)
    return target


def test_a_checkout_is_copied_with_its_edits_and_left_alone(local, sample):
    main = sample / "main"
    edit(main / "third_party/ideep/mkl-dnn/src/prefix_sum.cpp", "index = 1", "index = 2")
    (main / "new file.txt").write_text("new")
    (main / "c10/sum.cpp").unlink()
    before = snapshot(main)
    local.build()
    tree = local.work / "pytorch"
    assert "index = 2" in (tree / "third_party/ideep/mkl-dnn/src/prefix_sum.cpp").read_text()
    assert (tree / "new file.txt").exists() and not (tree / "c10/sum.cpp").exists()
    assert git(tree, "rev-parse", "HEAD") == git(main, "rev-parse", "HEAD")
    assert snapshot(main) == before


def test_a_submodule_is_built_at_the_commit_that_is_checked_out(local, sample):
    (sample / "main/third_party/ideep/later.txt").touch()
    commit(sample / "main/third_party/ideep")
    local.build()
    assert (local.work / "pytorch/third_party/ideep/later.txt").exists()


def test_an_edit_rewrites_only_that_file(local, sample):
    local.build()
    untouched = (local.work / "pytorch/setup.py").stat().st_mtime_ns
    edit(sample / "main/c10/sum.cpp", "values, count)", "values, count - 1)")
    reruns = local.reruns()
    assert list(reruns) == ["source", "patch"] and reruns["source"].startswith("uncommitted edits changed")
    local.build()
    assert "count - 1" in (local.work / "pytorch/c10/sum.cpp").read_text()
    assert (local.work / "pytorch/setup.py").stat().st_mtime_ns == untouched


def test_an_edit_in_the_workdir_is_saved_before_it_is_undone(local):
    local.build()
    (local.work / "pytorch/c10/sum.cpp").write_text("my work")
    local.build("--redo", "source")
    assert [path.read_text() for path in local.work.glob("displaced/*/c10/sum.cpp")] == ["my work"]


def test_what_a_recipe_generates_in_the_tree_is_not_taken_for_an_edit(tool, sample, tmp_path):
    command = ["sed", "-i", "1i // generated", "sum.cpp"]
    recipe = {"format": 1, "extends": "2.5.1", "prepare": [{"folder": "c10", "command": command}]}
    (tmp_path / "own.toml").write_text(tomli_w.dumps(recipe))
    tool.flags = ("--source", sample / "main", "--torch", tmp_path / "own.toml", "--device", "cpu")
    generated = tool.work / "pytorch/c10/sum.cpp"
    tool.build("--until", "configure")
    assert generated.read_text().startswith("// generated\n")
    written = generated.stat().st_mtime_ns

    done = tool.run("build", "--redo", "source", "--until", "configure")
    assert "backup" not in done.stdout + done.stderr
    assert not (tool.work / "displaced").exists()
    assert generated.read_text().count("// generated") == 1
    assert generated.stat().st_mtime_ns == written

    generated.write_text("my work")
    done = tool.run("build", "--redo", "source", "--until", "patch")
    assert "There is a backup of c10/sum.cpp" in done.stdout
    assert [path.read_text() for path in tool.work.glob("displaced/*/c10/sum.cpp")] == ["my work"]


def test_refs_of_a_remote_follow_the_branch_and_choose_the_recipe(tool, sample):
    main, url = sample / "main", "https://github.com/pytorch/pytorch.git"
    mirrors = {url: main.as_uri(), "https://github.com/pytorch/": sample}
    tool.settings(mirrors)
    (main / "SAMPLE.md").unlink()
    (main / "version.txt").write_text("2.8.0a0\n")
    first = commit(main)
    git(main, "tag", "--annotate", "--message", "A tag", "tagged")
    git(main, "update-ref", "refs/pull/7/head", first)
    (main / "version.txt").write_text("2.17.0a0\n")
    commit(main)
    for ref in ("tagged", "pull/7", first[:8]):
        done = tool.run("build", "--ref", ref, "--device", "cpu", "--until", "source")
        assert git(tool.work / "pytorch", "rev-parse", "HEAD") == first
    assert tool.json("plan")["torch"] == "2.8.0"
    done = tool.run("build", "--ref", "main", "--device", "cpu", "--until", "source")
    assert "using the recipe for 2.16.0" in done.stdout and f"commit changed from {first}" in done.stdout
    assert tool.json("plan")["version"].startswith("2.17.0a0+cpu.")
    assert (tool.work / "pytorch/third_party/ideep/mkl-dnn/CMakeLists.txt").exists()
    moved = commit(main)
    tool.run("build", "--until", "source")
    assert git(tool.work / "pytorch", "rev-parse", "HEAD") == moved
    assert "Did you mean main" in tool.run("build", "--ref", "mian", "--amend", code=2).stderr


def test_the_ops_pin_and_its_override_survive_configures_checkout(tool, sample):
    ops, pin = sample / "ops", (sample / "main/third_party/xpu.txt").read_text().strip()
    newer = commit(ops)
    tool.flags = ("--source", sample / "main", "--until", "source")
    for flags, expected in (((), pin), (("--xpu-ops", ops), newer), (("--xpu-ops", f"{ops}@{pin}"), pin)):
        tool.build(*flags)
        clone = tool.work / "pytorch/third_party/torch-xpu-ops"
        assert (tool.work / "pytorch/third_party/xpu.txt").read_text().strip() == expected
        git(clone, "fetch")
        git(clone, "checkout", expected)
        assert git(clone, "status", "--porcelain") == ""


def test_what_the_compile_would_clone_is_fetched_beforehand(tool, sample, toolchain):
    url = "https://github.com/uxlfoundation/oneDNN"
    script(
        sample / "main/cmake/Modules/FindMKLDNN.cmake",
        f"ExternalProject_Add(x\n GIT_REPOSITORY {url}\n GIT_TAG v3.7.1\n)",
    )
    git(sample / "mkl-dnn", "tag", "v3.7.1")
    tool.settings({url: sample / "mkl-dnn", "https://github.com/other/": sample})
    tool.build("--source", sample / "main", "--toolchain", toolchain, "--until", "env")
    (sample / "mkl-dnn").rename(sample / "gone")
    tool.run("shell", "--command", f"git clone --no-checkout {url} ../x && git -C ../x checkout v3.7.1 --")
    assert (tool.work / "x/src/prefix_sum.cpp").exists()
    assert "refs/heads/main" in tool.run("shell", "--command", "git ls-remote https://github.com/other/ops").stdout


def test_a_damaged_mirror_is_fetched_again(local):
    local.build()
    for file in local.cache.glob("git/*/objects/*/*"):
        file.chmod(0o644)
        file.write_bytes(file.read_bytes()[:10])
    (local.work / "pytorch/CMakeLists.txt").unlink()
    local.build()
    assert "project(Minitorch" in (local.work / "pytorch/CMakeLists.txt").read_text()


def test_a_tarball_and_a_plain_directory(tool, sample, tmp_path):
    sh("tar", "-czf", tmp_path / "source.tar.gz", "--exclude=.git", "-C", sample, "main")
    sh("tar", "-xzf", tmp_path / "source.tar.gz", "-C", tmp_path)
    for source in ("source.tar.gz", "main"):
        tool.run("build", "--source", tmp_path / source, *TREE_STAGES)
        assert (tool.work / "pytorch/third_party/ideep/include/ideep.h").exists()
        assert tool.run("plan").stdout.startswith("minitorch")
    content = bytearray((tmp_path / "source.tar.gz").read_bytes())
    content[-6] ^= 1
    (tmp_path / "source.tar.gz").write_bytes(content)
    assert "damaged" in tool.run("build", "--source", tmp_path / "source.tar.gz", code=2).stderr


@pytest.mark.parametrize(
    "members", [[("../out", "")], [("/out", "")], [("top/link", "../../out")], [("top/link", "."), ("top/link/x", "")]]
)
def test_a_tarball_that_leads_outside_is_refused(tool, tmp_path, members):
    with tarfile.open(tmp_path / "bad.tar", "w") as tar:
        for name, link in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname = tarfile.SYMTYPE if link else tarfile.REGTYPE, link
            tar.addfile(member, io.BytesIO())
    assert "leads outside" in tool.run("build", "--source", tmp_path / "bad.tar", code=2).stderr
    assert not tool.work.exists()


def test_a_series_is_applied_whole_or_not_at_all(local, sample, tmp_path):
    main, tree = sample / "main", local.work / "pytorch"
    good = patch_of(main, "c10/sum.cpp", "values, count)", "values, 1)", tmp_path / "good.patch")
    clash = patch_of(main, "c10/sum.cpp", "values, count)", "values, 2)", tmp_path / "clash.patch")
    local.build()
    assert list(local.reruns("--patch", good)) == ["patch"]
    error = local.build("--patch", good, "--patch", clash, code=1)["error"]
    assert "clash.patch" in error and "hunk 1 of c10/sum.cpp" in error
    assert (tree / "c10/sum.cpp").read_text() == (main / "c10/sum.cpp").read_text()
    local.build("--patch", good)
    written = (tree / "c10/sum.cpp").stat().st_mtime_ns
    local.build("--patch", good, "--redo", "source")
    assert "values, 1)" in (tree / "c10/sum.cpp").read_text() and (tree / "c10/sum.cpp").stat().st_mtime_ns == written
    local.build()
    assert "values, count)" in (tree / "c10/sum.cpp").read_text()
    git(main, "apply", good)
    assert "already in the source" in local.run("build", *local.flags, "--patch", good).stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_patch_saved_on_windows_applies(local, sample, tmp_path, encoding):
    git(sample / "main", "mv", "c10/sum.cpp", "c10/total.cpp")
    edit(sample / "main/c10/total.cpp", "values, count)", "values, 1)")
    text = git(sample / "main", "diff", "HEAD") + "\n"
    git(sample / "main", "reset", "--hard")
    (tmp_path / "patches").mkdir()
    (tmp_path / "patches/1.PATCH").write_text(text, encoding=encoding, newline="\r\n")
    local.build("--patch", tmp_path / "patches")
    assert b"values, 1); }\n" in (local.work / "pytorch/c10/total.cpp").read_bytes()
    assert not (local.work / "pytorch/c10/sum.cpp").exists()


def test_the_shipped_patches_apply_to_the_real_files(tool, can_build, torch_251_wheel, tmp_path):
    with zipfile.ZipFile(torch_251_wheel) as wheel:
        wheel.extractall(tmp_path / "real", ["torch/serialization.py", "torch/utils/cpp_extension.py"])
    for name, text in (("version.txt", "2.5.0a0"), ("setup.py", ""), ("CMakeLists.txt", "")):
        (tmp_path / "real" / name).write_text(text)
    tool.run("build", "--source", tmp_path / "real", *TREE_STAGES)
    applied = json.loads((tool.work / "state/patch.json").read_text())["result"]["applied"]
    assert applied == (ROOT / "patches/2.5/series").read_text().split()
    compile((tool.work / "pytorch/torch/serialization.py").read_text(), "serialization.py", "exec")
