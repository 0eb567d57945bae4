"""`plan` for each platform and release, against what Intel and PyTorch publish."""

import pytest
from harness import script, sh

from xpubuild.config import recipes
from xpubuild.config.user_options import UserOptions
from xpubuild.environment.features import as_json
from xpubuild.environment.jobs import choose_jobs
from xpubuild.environment.scripts import describe_build, describe_runtime
from xpubuild.pipeline.prepare import prepare
from xpubuild.pipeline.run import plan_build
from xpubuild.resolve.facts import HostFacts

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
    "2.6": ("2025.0", "pvc,xe-lpg,ats-m150", "ats-m150,mtl-u,mtl-h,xe2-lpg,xe2-hpg", "compiler umf tcm pti"),
    "2.7": ("2025.0", *SINCE_27, "compiler umf tcm ccl mpi mkl pti"),
    "2.8": ("2025.1", *SINCE_27, "compiler umf tcm ccl mpi pti"),
    "2.9": ("2025.2", *SINCE_27, "compiler umf tcm ccl mpi pti"),
    **dict.fromkeys(("2.10", "2.11", "2.12"), ("2025.3", *SINCE_210, "compiler umf tcm ccl mpi pti")),
    "2.13": ("2026.0", *SINCE_210, "compiler umf tcm ccl mpi pti"),
    **dict.fromkeys(("2.14", "2.15", "2.16"), ("2026.1", *SINCE_210, "compiler umf tcm ccl mpi pti")),
}


@pytest.mark.parametrize("version", recipes.versions())
def test_each_release(planned, version):
    toolchain, linux, windows, components = RELEASES[version.rpartition(".")[0]]
    build, text = planned(distro="ubuntu24", torch=version)
    assert (build.spec.toolchain.version, ",".join(build.spec.arch)) == (toolchain, linux)
    scripts = toolchain_scripts(build)
    assert [path.removeprefix("/opt/intel/oneapi/").split("/")[0] for path in scripts] == components.split()
    assert (f"intel-deep-learning-essentials-{toolchain}" in text) == (toolchain != "0.5.3")
    assert ("setup.py" not in text) == (recipes.numbers(version) >= (2, 14))
    if windows:
        build, text = planned(distro="windows", torch=version)
        assert ",".join(build.spec.arch) == windows and f"{toolchain}." in text and "_offline.exe" in text
        assert toolchain_scripts(build)[1].startswith("C:\\Program Files (x86)\\Intel\\oneAPI\\ocloc\\")


def official_features(platform, series):
    first_releases = {"onednn": 4, "mkl": 4, "onemkl": 8, "pti": 5, "xccl": 8, "sycl-tla": 10}
    if platform == "windows":
        first_releases = {"onednn": 4, "mkl": 4, "onemkl": 8, "pti": 7}
    return {name for name, first in first_releases.items() if series >= first}


def lacking_by_default(distro, series):
    lacking = set()
    # conda-forge has no compiler for the others, which get Intel's installers.
    if distro in ("debian12", "debian13", "linux") and series != 7 and series < 13:
        lacking |= {"pti"}
    if distro in ("ubuntu22", "rhel9", "debian12", "linux"):
        lacking.add("sycl-tla")
    if distro == "windows" or (distro, series) == ("rhel9", 5):
        lacking.add("pti")
    return lacking


@pytest.mark.parametrize("distro", recipes.names("distros"))
def test_the_features_of_each_distro_and_release(planned, distro):
    platform = recipes.distro(distro).platform
    for version in recipes.versions():
        series = recipes.numbers(version)[1]
        # 2.4 has no XPU on Windows.
        if (series, distro) == (4, "windows"):
            continue
        official = official_features(platform, series)
        expected = official - lacking_by_default(distro, series)
        features = as_json(planned(distro=distro, torch=version)[0].spec.features)
        assert [item["name"] for item in features] == ["onednn", "mkl", "onemkl", "pti", "xccl", "sycl-tla"]
        assert {item["name"] for item in features if item["official"]} == official, version
        assert {item["name"] for item in features if item["built"]} == expected, version
        assert {item["name"] for item in features if item["reason"]} == official - expected, version


def test_plan_says_what_the_wheel_will_lack(tool):
    flags = ("plan", "--distro", "ubuntu22", "--torch", "2.10")
    assert "has no SYCL-TLA flash attention. It needs gcc 13" in " ".join(tool.run(*flags).stderr.split())
    assert tool.json(*flags)["features"][0] == {"name": "onednn", "official": True, "built": True, "reason": ""}


@pytest.mark.parametrize(("torch", "wanted"), [("2.10", False), ("2.11", True)])
def test_level_zeros_headers_are_installed_and_probed_from_211(planned, torch, wanted):
    text = planned(distro="debian12", torch=torch)[1]
    assert ("libze-dev" in text, "-DWITH_LEVEL_ZERO=1" in text) == (wanted, wanted)


def test_sycl_tlas_targets_are_probed_without_aot(planned):
    assert "-device pvc,bmg" in planned(distro="debian13", torch="2.10", arch="none")[1]


@pytest.mark.parametrize(
    ("torch", "directories"), [("2.7", []), ("2.8", ["mkl\\2025.1"]), ("2.9", ["mkl\\2025.2", "umf\\0.11", "tcm\\1.4"])]
)
def test_the_dlls_that_torch_needs_are_on_path(planned, torch, directories):
    on_path = describe_runtime(planned(distro="windows", torch=torch)[0]).first.get("PATH", [])
    assert on_path == [f"C:\\Program Files (x86)\\Intel\\oneAPI\\{directory}\\bin" for directory in directories]


def test_the_releases_own_toolkit_is_loaded_beside_a_newer_one(tool, can_build, tmp_path):
    """As Intel's Programming Guide has it: toolkits share a root, and each component has one link `latest`."""
    root = tmp_path / "oneapi"
    versions = {"compiler": ("2025.1", "2025.3"), "umf": ("0.10", "1.0"), "mkl": ("2025.1", "2025.3"), "tcm": ("9.9",)}
    for component, installed in versions.items():
        for version in installed:
            script(root / component / version / "env/vars.sh", f'LOADED="$LOADED {component}-{version}"\n')
        (root / component / "latest").symlink_to(installed[-1])
    text = tool.run("env", "--torch", "2.8", "--toolchain", root).stdout
    loaded = sh("bash", "-c", f'{text}\necho "$LOADED $MKLROOT"').stdout.split()
    assert loaded == ["compiler-2025.1", "umf-0.10", "tcm-9.9", str(root / "mkl/2025.1")]
