"""Wrong input gives exit code 2 and advice, and changes nothing; input as people type it is understood."""

import zipfile

import pytest
from harness import Tool, sh


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("build --distor ubuntu22", "Did you mean --distro"),
        ("build --distro ubunto22", "Did you mean ubuntu22"),
        ("build --torch 2.5.2", "2.5.1"),
        ("build --profile quik", "Did you mean quick"),
        ("build --until compil", "Did you mean compile"),
        ("build --arch pcv", "Did you mean pvc"),
        ("build --arch none,pvc", "Give it alone"),
        ("build --toolchain condo", "Did you mean conda"),
        ("build --source sampel", "Did you mean sample"),
        ("build --with vison", "Did you mean vision"),
        ("build --jobs many", "whole number"),
        ("build --jobs 0", "whole number"),
        ("build --jobs", "needs a value"),
        ("build --version", "no flag --version"),
        ("build --debug", "no flag --debug"),
        ("build -j8", "no flag -j"),
        ("build --cache_dir x", "Did you mean --cache-dir"),
        ("build --test python test.py", "Quote a value"),
        ("build clen", "Did you mean clean"),
        ("build -- --dry", "takes no command"),
        ("shell --", "A command must follow"),
        ("-f missing.yaml build", "Cannot read"),
        ("--distro rhel9 build", "after the task"),
        ("--help biuld", "Did you mean build"),
        ("build --pti --no-pti", "Drop either"),
        ("build --distro ubuntu22 --pti --driver lts", "--driver rolling"),
        ("build --distro rhel9 --pti", "--driver none --pti"),
        ("build --distro wsl2 --arch lunarlake", "Windows only"),
        ("build --distro windows --torch 2.4", "no XPU build"),
        ("build --distro debian12 --torch 2.13 --toolchain conda@2026.0", "--toolchain installer"),
        ("build --distro rhel9 --sandbox", "--sandbox-root"),
        ("build --distro ubuntu22 --set INTEL_MKL_DIR=/opt/intel/oneapi/mkl/2024.2", "clashes"),
        ("build --set USE_CUDA=maybe", "takes 0 or 1"),
        ("build --set USE_XPU=0", "--device cpu"),
        ("build --set use_mpi=0", "USE_MPI"),
        ("build --set NOVALUE", "NAME=VALUE"),
        ("build --ref=--upload-pack=x", "a branch"),
        ("build --source sample --ref main", "Drop --ref"),
        ("build --ref main", "pytorch/pytorch.git, which does not exist"),
        ("build --develop", "--source PATH"),
        ("build --distro debian12 --python 3.7", "--python 3.9"),
        ("build --patch missing.patch", "Cannot read"),
        ("build --lock xpubuild.toml", "not a whole lock file"),
        ("build --bundle xpubuild.toml", "no tarball"),
        ("biuld", "Did you mean build"),
        ("logs --stage compil", "Did you mean compile"),
        ("shell", "no build in"),
        ("verify", "--wheel"),
        ("bisect --good a --bad b", "--test"),
        ("bisect --good a --bad b --tries 0100000", "from 1 to 100"),
    ],
)
def test_a_mistake_gives_advice_and_changes_nothing(tool, line, advice):
    assert advice in tool.run(*line.split(), code=2).stderr
    assert not tool.work.exists() and not list(tool.cache.glob("*/*/*"))


@pytest.mark.parametrize(
    "name", ["torch.whl", "torch-new-cp311-cp311-linux_x86_64.whl", "torch-2.5.1-py3-none-any (1).zip"]
)
def test_a_renamed_wheel_is_refused(tool, name):
    zipfile.ZipFile(tool.directory / name, "w").close()
    assert "under its own name" in tool.run("verify", "--wheel", name, code=2).stderr


def test_the_flags_of_a_build_may_stay_on_the_line(tool):
    assert not tool.json("status", "--source", "sample", "--arch", "none", "--yes")["running"]


def test_a_refused_build_still_gives_its_document(tool):
    refusal = tool.json("build", "--torch", "9", code=2)
    assert refusal.items() >= {"status": "failed", "stages": [], "wheel": None, "lock": None, "findings": []}.items()


@pytest.mark.parametrize("task", ["build", "logs", "bisect"])
def test_help_fits_80_columns_and_names_the_stages(tool, task):
    text = tool.run(task, "--help").stdout
    assert (
        max(map(len, text.splitlines())) <= 80
        and "--workdir DIR" in text
        and "probe, configure" in " ".join(text.split())
    )


def test_a_recipe_of_ones_own(tool):
    (tool.directory / "mine.toml").write_text(
        'extends = "ubuntu22"\n[streams.rolling.repository]\nsuite = "jammy/mine"\n'
    )
    assert "jammy/mine unified" in tool.run("plan", "--distro", "mine.toml").stdout
    for text, advice in (
        ('extends = "ubuntu22"\npakages = []', "Did you mean packages"),
        ('extends = "ubuntu22"\n[streams.rolling.repository]\nsiute = "x"', "Did you mean suite"),
        ('extends = "mine.toml"', "extends itself"),
        ('extends = "ubuntu22"\nformat = 3', "Upgrade xpubuild"),
        ('extends = "ubuntu22"\npackages = "git"', "under `packages`"),
    ):
        (tool.directory / "mine.toml").write_text(text)
        assert advice in tool.run("plan", "--distro", "mine.toml", code=2).stderr


def test_a_recipe_for_another_host_offers_the_sandbox(tool):
    if "22.04" in sh("cat", "/etc/os-release").stdout:
        pytest.skip("this host fits that recipe")
    assert "--sandbox" in tool.run("build", "--distro", "ubuntu22", "--yes", code=3).stderr
    assert not tool.work.exists()


def test_a_directory_of_someone_else_is_refused(tool):
    (tool.work / "pytorch").mkdir(parents=True)
    (tool.cache / "git").mkdir(parents=True)
    for words in (["build", "--source", "sample", "--yes"], ["clean", "--all"], ["clean", "--caches"]):
        assert "did not make" in tool.run(*words, code=2).stderr
    assert (tool.work / "pytorch").exists() and (tool.cache / "git").exists()


def test_clean_follows_no_link(tool, tmp_path):
    (tmp_path / "precious/build").mkdir(parents=True)
    tool.work.mkdir()
    (tool.work / ".xpubuild").touch()
    for name in ("pytorch", "venv", "dist"):
        (tool.work / name).symlink_to(tmp_path / "precious")
    tool.run("clean")
    tool.run("clean", "--all")
    assert (tmp_path / "precious/build").is_dir()


def test_names_mean_what_they_say(tmp_path):
    tool = Tool(tmp_path, tmp_path / "cache")
    for distro, torch in (("Ubuntu22", "v2.5.1"), ("ubuntu-22.04", "2.5")):
        plan = tool.json("plan", "--distro", distro, "--torch", torch, "--arch", "PVC, Arc A770")
        assert (plan["distro"], plan["torch"], plan["arch"]) == ("ubuntu22", "2.5.1", ["pvc", "ats-m150"])
