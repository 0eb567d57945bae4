"""`plan` for each platform and release, against what Intel and PyTorch publish."""

import pytest

from xpubuild.buildenv.jobs import choose_jobs
from xpubuild.buildenv.scripts import describe_build
from xpubuild.pipeline.prepare import prepare
from xpubuild.pipeline.run import plan_build
from xpubuild.spec import recipes
from xpubuild.spec.facts import HostFacts
from xpubuild.spec.user_options import UserOptions

GPU = "https://repositories.intel.com/gpu"
IRC = "https://registrationcenter-download.intel.com/akdlm/IRC_NAS"
APT = [
    "https://apt.repos.intel.com/intel-for-pytorch-gpu-dev all main",
    "apt-get",
    "intel-for-pytorch-gpu-dev-0.5 intel-pti-dev-0.9",
]
RPM = [
    "baseurl=https://yum.repos.intel.com/intel-for-pytorch-gpu-dev",
    "intel-for-pytorch-gpu-dev-0.5 intel-pti-dev-0.9",
]


@pytest.fixture
def planned(tmp_path, monkeypatch):
    elsewhere = HostFacts("another 1", False, tmp_path, tmp_path / "cache", tuple, lambda: None)
    monkeypatch.setattr("xpubuild.pipeline.prepare.host_facts", lambda: elsewhere)

    def plan(**given):
        build = prepare(UserOptions(workdir=str(tmp_path / "work"), **given)).build
        steps = [step for decision in plan_build(build) for step in decision.stage.steps()]
        assert not list(tmp_path.iterdir())
        return build, "\n".join(line for step in steps for line in (*step.shown, *step.downloads))

    return plan


def toolchain_scripts(build):
    return describe_build(build, [], choose_jobs(build)).toolchain_scripts


@pytest.mark.parametrize(
    ("distro", "expected"),
    [
        (
            "ubuntu22",
            [f"{GPU}/ubuntu jammy unified", f"{GPU}/intel-graphics.key", "libze-intel-gpu1", "intel-ocloc", *APT],
        ),
        ("ubuntu24", [f"{GPU}/ubuntu noble unified", *APT]),
        ("wsl2", [f"{GPU}/ubuntu noble unified", *APT]),
        ("rhel9", [f"{GPU}/rhel/9.2/unified/intel-gpu-9.2.repo", "sudo dnf install", "python3.11-devel", *RPM]),
        ("sles15", [f"{GPU}/sles/15sp5/unified/intel-gpu-15sp5.repo", "sudo zypper", "gcc12-c++", "python311", *RPM]),
        (
            "windows",
            [
                f"{IRC}/9d1a91e2-e8b8-40a5-8c7f-5db768a6a60c/w_intel-for-pytorch-gpu-dev_p_0.5.3.37_offline.exe",
                "w_intel-pti-dev_p_0.9.0.37_offline.exe --action=install --eula=accept --silent",
            ],
        ),
    ],
)
def test_each_platform_with_the_bundle_and_pti(planned, distro, expected):
    build, text = planned(distro=distro, driver="rolling", pti=True)
    assert [item for item in expected if item not in text] == []
    assert "a8d6afb511a69687bbb2b7e88a3cf67917e1697e of https://github.com/pytorch/pytorch.git" in text
    assert "'cmake>=3.19,<4'" in text.replace('"', "'") and "setuptools==72.1.0" in text and "dkms" not in text
    variables = build.spec.variables.environment
    assert variables["USE_KINETO"] == ("0" if distro == "windows" else "1")
    assert (variables.get("CMAKE_SHARED_LINKER_FLAGS") == "/FORCE:MULTIPLE") == (distro == "windows")


def test_streams_decide_pti(planned):
    build, text = planned(distro="rhel9")
    assert (
        f"{GPU}/rhel/9.2/lts/2350/unified/intel-gpu-9.2.repo" in text and not build.spec.pti and "intel-pti" not in text
    )
    assert "only the LTS stream" in planned(distro="rhel9", driver="rolling")[0].spec.warnings[0]
    text = planned(distro="rhel9", driver="none", pti=True)[1]
    assert GPU not in text and "intel-pti-dev-0.9" in text
    assert "jammy/lts/2350 unified" in planned(distro="ubuntu22", driver="lts")[1]


SINCE_27 = "pvc,bmg,dg2,arl-h,mtl-h,lnl-m", "mtl,mtl-h,bmg,dg2,arl-h,lnl-m"
SINCE_210 = f"{SINCE_27[0]},ptl-h,ptl-u", f"{SINCE_27[1]},ptl"
RELEASES = {
    "2.4": ("0.5.3", "pvc,xe-lpg", None, "pytorch-gpu-dev-0.5"),
    "2.5": ("0.5.3", "pvc,xe-lpg,ats-m150", "ats-m150,lnl-m,mtl-u,mtl-h", "pytorch-gpu-dev-0.5 pti"),
    "2.6": ("2025.0", "pvc,xe-lpg,ats-m150", "ats-m150,mtl-u,mtl-h,xe2-lpg,xe2-hpg", "compiler umf pti"),
    "2.7": ("2025.0", *SINCE_27, "compiler umf ccl mpi mkl pti"),
    "2.8": ("2025.1", *SINCE_27, "compiler umf ccl mpi pti"),
    "2.9": ("2025.2", *SINCE_27, "compiler umf ccl mpi pti"),
    **dict.fromkeys(("2.10", "2.11", "2.12"), ("2025.3", *SINCE_210, "compiler umf ccl mpi pti")),
    "2.13": ("2026.0", *SINCE_210, "compiler umf ccl mpi pti"),
    "2.14": ("2026.1", *SINCE_210, "compiler umf ccl mpi pti"),
}


@pytest.mark.parametrize("version", recipes.versions())
def test_each_release(planned, version):
    toolchain, linux, windows, components = RELEASES[version.rpartition(".")[0]]
    build, text = planned(distro="ubuntu24", torch=version)
    assert (build.spec.toolchain.version, ",".join(build.spec.arch)) == (toolchain, linux)
    scripts = toolchain_scripts(build)
    assert [path.removeprefix("/opt/intel/oneapi/").split("/")[0] for path in scripts] == components.split()
    assert (f"intel-deep-learning-essentials-{toolchain}" in text) == (toolchain != "0.5.3")
    assert ("setup.py" not in text) == version.startswith("2.14")
    if windows:
        build, text = planned(distro="windows", torch=version)
        assert ",".join(build.spec.arch) == windows and f"{toolchain}." in text and "_offline.exe" in text
        assert toolchain_scripts(build)[1].startswith("C:\\Program Files (x86)\\Intel\\oneAPI\\ocloc\\")
