"""What `plan` and `doctor` say on the machines that people have."""

import os
import re
import shlex

import pytest
from harness import ROOT, commit, require, script, stand_in_ocloc
from site_mock import as_distro, write_oneapi

SITE = ("--distro", "ubuntu24", "--arch", "pvc", "--driver", "none")


def test_every_path_in_an_installation_means_that_installation(tool):
    root = write_oneapi(tool.directory / "oneapi")
    (tool.directory / "module").symlink_to(root / "compiler/2025.3")
    inside = (
        "",
        "setvars.sh",
        "compiler",
        "compiler/latest",
        "compiler/2025.3/env/vars.sh",
        "compiler/latest/bin/icpx",
    )
    paths = [*(root / each for each in (*inside, "mkl/2025.3")), "module"]
    plans = [tool.json("plan", *SITE, "--torch", "2.12", "--toolchain", path) for path in paths]
    assert all(plan == plans[0] for plan in plans) and plans[0]["pti"] and not plans[0]["warnings"]
    assert {"onemkl", "xccl"} <= {feature["name"] for feature in plans[0]["features"] if feature["built"]}


def test_of_several_versions_the_releases_own_is_taken_unless_the_path_names_one(tool):
    root = write_oneapi(write_oneapi(tool.directory / "oneapi"), "2026.0")
    for torch, path, version in (("2.12", "", "2025.3"), ("2.12", "compiler/2026.0", "2026.0"), ("2.14", "", "2026.0")):
        plan = tool.json("plan", *SITE, "--torch", torch, "--toolchain", root / path)
        assert plan["toolchain"]["version"] == version
        assert ("untested" in " ".join(plan["warnings"])) == (version == "2026.0")


def test_a_branch_is_not_judged_as_the_default_release(tool, can_build, copy_sample):
    root, main = write_oneapi(tool.directory / "oneapi"), copy_sample(tool.directory / "sample") / "main"
    (main / "version.txt").write_text("2.12.0a0\n")
    commit(main)
    flags = ("--arch", "none", "--no-pti", "--ref", "main", "--toolchain", root, "--until", "source")
    tool.build("--source", f"file://{main}", *flags)
    plan = tool.json("plan")
    assert (plan["toolchain"]["version"], plan["torch"]) == ("2025.3", "2.12.1")
    # Nothing is fetched for a plan, so no server is asked.
    (tool.directory / "xpubuild.toml").unlink()
    assert "its release is unknown" in tool.run("plan", *SITE, "--ref", "main", "--toolchain", root).stderr
    refusal = tool.json("plan", *SITE, "--torch", "2.5", "--toolchain", root, code=2)
    assert "--torch 2.12, which fits this one" in refusal["fix"]


def test_dpclang_builds_from_2_14_on(tool):
    script(tool.directory / "dpc/bin/dpclang++", "#!/bin/sh\necho 'DPC++ compiler 7.1.0 build based on:'\n")
    flags = (*SITE, "--toolchain", "dpc")
    assert "dpclang only from 2.14" in tool.json("plan", *flags, "--torch", "2.13", code=2)["error"]
    environment = tool.run("env", *flags, "--torch", "2.14").stdout.replace("'", "")
    for line in ("XPU_SYCL_COMPILER=dpclang", "USE_KINETO=0", "USE_ONEMKL_XPU=0", "dpc/lib/pkgconfig"):
        assert line in environment
    assert "oneapi" not in environment and tool.json("plan", *flags, "--torch", "2.14")["warnings"] == []
    assert "--toolchain" in tool.json("plan", *SITE, "--set", "XPU_SYCL_COMPILER=dpclang", code=2)["fix"]


def test_a_target_that_only_the_installed_ocloc_knows(tool):
    flags = ("plan", "--distro", "ubuntu24", "--arch", "xyz-g1")
    assert "no GPU or AOT target" in tool.json(*flags, code=2)["error"]
    stand_in_ocloc(tool.directory / "bin", known="pvc, xyz-g1")
    tool.env = {"PATH": f"{tool.directory}/bin:{os.environ['PATH']}"}
    assert tool.json(*flags)["warnings"] == ["Only ocloc knows xyz-g1, and PyTorch may not. `probe` will try it."]


def test_exported_build_variables_are_named_once(tool):
    tool.env = {"TORCH_XPU_ARCH_LIST": "arl-h", "DEBUG": "1", "USE_XCCL": "0"}
    flags = ("--source", "sample", "--device", "cpu", "--offline")
    for task in (("plan",), ("doctor",), ("build", "--until", "source"), ("build", "--until", "source")):
        done = tool.run(*task, *flags, code=None)
        assert " ".join((done.stdout + done.stderr).split()).count("DEBUG, TORCH_XPU_ARCH_LIST, USE_XCCL") == 1


@pytest.mark.parametrize("system", ["ID=fedora\nVERSION_ID=43\n", "ID=nixos\n"])
def test_doctor_makes_all_its_checks_on_any_linux_and_its_advice_is_accepted(tool, system):
    require("bwrap")
    as_distro(tool, system)
    checks = {
        check["name"]: check for check in tool.json("doctor", "--torch", "2.13", "--offline", code=None)["checks"]
    }
    assert {"compiler", "python", "ocloc", "toolchain", "gpu", "disk"} <= checks.keys()
    assert tool.json("plan", "--torch", "2.13", *checks["os"]["fix"].partition(": ")[2].split())["stages"]


def test_a_compiler_that_is_nowhere_is_not_offered_as_a_package(tool, can_build):
    refusal = tool.build("--source", "sample", "--device", "cpu", "--set", "CXX=site-g++", code=3)
    assert "full path" in refusal["fix"] and "apt-get" not in refusal["fix"]


def test_what_cannot_be_done_says_why(tool, copy_sample):
    main = copy_sample(tool.directory / "sample") / "main"
    refusal = tool.json("plan", "--source", main, "--develop", "--patch", "xpu-ops:pull/7", code=2)
    assert "`git pull upstream pull/7/head` in your checkout of xpu-ops" in refusal["fix"]
    assert "Triton is downloaded" in tool.json("plan", "--with", "triton@main", code=2)["error"]
    assert "no venv or conda" in tool.json("plan", "--source", "sample", "--into", main, code=2)["error"]


@pytest.mark.parametrize("example", ["build.Dockerfile", "pull-request.yml"])
def test_the_commands_of_the_examples_for_ci_are_accepted(tool, copy_sample, example):
    copy_sample(tool.directory / "sample")
    (tool.directory / "pytorch").symlink_to("sample/main")
    text = (ROOT / "docs/examples" / example).read_text().replace("\\\n", " ")
    line = re.findall(r"(?:xpubuild|invokew) build (.*)", text)[0]
    values = dict(re.findall(r"ARG (\w+)=(.*)", text))
    words = shlex.split(re.sub(r"\$(\w+)", lambda found: values.get(found[1], str(tool.directory)), line))
    assert tool.json("plan", *words)["stages"]
