"""What differs between releases and hosts, against what upstream's sources and CI say."""

import pytest
from doctor_support import spec_on

from xpubuild.config import recipes
from xpubuild.diagnose.doctor.gpu_checks import gpu_checks
from xpubuild.environment.jobs import gigabytes_per_job
from xpubuild.errors import UsageError

ONEAPI = "/opt/intel/oneapi"


def built(spec):
    return {feature.name for feature in spec.built_features}


def reason(spec, name):
    return next(feature.reason for feature in spec.features if feature.name == name)


@pytest.mark.parametrize(("torch", "forces"), [("2.5", True), ("2.6", True), ("2.7", True), ("2.8", False)])
def test_duplicate_symbols_are_allowed_up_to_27(spec_for, torch, forces):
    variables = spec_for(distro="windows", torch=torch).variables.environment
    assert (variables.get("CMAKE_SHARED_LINKER_FLAGS") == "/FORCE:MULTIPLE") == forces


@pytest.mark.parametrize("torch", ["2.7", "2.8", "2.14"])
def test_intel_mpi_does_not_turn_mpi_on(spec_for, torch):
    assert spec_for(torch=torch).variables.environment["USE_MPI"] == "0"


@pytest.mark.parametrize(
    ("identity", "path"),
    [
        ("rhel 9.2", "9.2/lts/2350/unified/intel-gpu-9.2.repo"),
        ("rocky 9.4", "9.4/lts/2350/unified/intel-gpu-9.4.repo"),
        ("rhel 9.5", "9.5/lts/2350/unified/intel-gpu-9.5.repo"),
        ("almalinux 9.6", "9.6/lts/2523/unified/intel-gpu-9.6.repo"),
        ("rhel 9.3", "9.2/lts/2350/unified/intel-gpu-9.2.repo"),
    ],
)
def test_rhels_driver_repository_follows_the_minor_version(spec_for, identity, path):
    assert spec_for(identity=identity).stream.repository.url == f"https://repositories.intel.com/gpu/rhel/{path}"


@pytest.mark.parametrize(
    ("flags", "gcc"),
    [
        ({"distro": "sles15", "torch": "2.6"}, "13"),
        ({"distro": "sles15", "torch": "2.7"}, "13"),
        ({"distro": "sles15", "torch": "2.8"}, "12"),
        ({"distro": "sles15", "torch": "2.5"}, "12"),
        ({"distro": "debian12", "torch": "2.6", "toolchain": "installer"}, "11"),
        ({"distro": "debian12", "torch": "2.6"}, "12"),
        ({"distro": "debian13", "torch": "2.6", "toolchain": "installer"}, "14"),
    ],
)
def test_gcc_12_is_avoided_beside_dpcpp_2025_0(spec_for, flags, gcc):
    assert spec_for(**flags).distro.gcc == gcc


@pytest.mark.parametrize("torch", ["2.12", "2.14"])
def test_a_value_that_would_hide_the_other_variables_is_refused(spec_for, torch):
    with pytest.raises(UsageError, match="unmatched square bracket"):
        spec_for(torch=torch, set=["CXXFLAGS=-DOPEN=["])
    assert spec_for(torch=torch, set=["CXXFLAGS=-DPAIR=[]"]).variables.environment["CXXFLAGS"].endswith("[]")


def test_a_ref_that_is_not_fetched_yet_has_a_provisional_recipe(spec_for):
    assert "release is unknown" in spec_for(ref="main").warnings[0]
    assert spec_for(ref="main", torch="2.14").warnings == spec_for(ref="v2.8.0").warnings == ()


@pytest.mark.parametrize(
    ("torch", "gpus", "warns"),
    [("2.6", ("7D55", "56A0"), True), ("2.6", ("56A0",), False), ("2.7", ("7D55", "56A0"), False)],
)
def test_an_integrated_gpu_beside_a_card_on_windows(tmp_path, torch, gpus, warns):
    spec, host = spec_on("windows 10.0.22631", tmp_path, gpus=gpus, torch=torch)
    assert ("two-gpus" in [check.name for check in gpu_checks(spec, host)]) == warns


def test_without_onemkl_the_build_is_told_to_do_without(spec_for):
    def switch(**flags):
        return spec_for(torch="2.8", **flags).variables.environment.get("USE_ONEMKL_XPU")

    bare = {"toolchain": "/opt/dpcpp", "files": ["/opt/dpcpp/bin/icpx"]}
    assert (switch(**bare), switch(toolchain="conda"), switch()) == ("0", None, None)
    assert switch(**bare, set=["MKLROOT=/opt/mkl"]) is None


def test_the_conda_toolchain_gets_the_libraries_of_the_official_wheel(spec_for):
    def supplied(torch, **flags):
        spec = spec_for(torch=torch, **{"toolchain": "conda", **flags})
        return {library.variable: set(library.packages) for library in spec.extra_libraries}

    assert {"mkl==2025.1.0", "mkl-devel-dpcpp==2025.1.0"} <= supplied("2.8")["MKLROOT"]
    assert {"onemkl-sycl-blas==2025.3.1", "onemkl-sycl-include==2025.3.1"} <= supplied("2.11")["MKLROOT"]
    assert "oneccl-devel==2021.16.1" in supplied("2.9")["CCL_ROOT"]
    assert list(supplied("2.8", set=["MKLROOT=/opt/mkl"])) == ["CCL_ROOT"]
    assert list(supplied("2.8", profile="quick")) == ["MKLROOT"]
    assert supplied("2.6") == supplied("2.8", toolchain="installer") == supplied("2.8", xpu_ops="sample") == {}


def test_sles_gets_gcc_13_for_sycl_tla(spec_for):
    assert [spec_for(distro="sles15", torch=torch).distro.gcc for torch in ("2.9", "2.10")] == ["12", "13"]
    assert spec_for(distro="debian12", torch="2.10").distro.gcc == "12"


def test_a_toolkit_that_the_user_installed_may_lack_a_library(spec_for):
    files = [f"{ONEAPI}/compiler/2025.1/env/vars.sh", f"{ONEAPI}/mkl/2025.1/lib"]
    spec = spec_for(torch="2.8", files=files)
    assert built(spec) == {"onednn", "mkl", "onemkl", "pti"} and "no oneCCL" in reason(spec, "xccl")


def test_the_users_choices_change_the_features(spec_for):
    assert "USE_DISTRIBUTED" in reason(spec_for(torch="2.8", profile="quick"), "xccl")
    assert "xccl" in built(spec_for(torch="2.8", profile="quick", set=["USE_DISTRIBUTED=1"]))
    assert reason(spec_for(torch="2.7", set=["USE_XCCL=1"]), "xccl") == "USE_XCCL turns it on."
    assert built(spec_for(torch="2.10", device="cpu")) == {"onednn", "mkl"}
    assert "sycl-tla" in built(spec_for(torch="2.10", set=["CXX=g++-13"]))
    assert "sycl-tla" not in built(spec_for(torch="2.10", distro="ubuntu24", set=["CXX=/opt/gcc/bin/g++"]))
    assert "sycl-tla" not in built(spec_for(torch="2.14", distro="ubuntu24", profile="profile"))
    assert spec_for(source="sample").features == ()
    assert built(spec_for(source="sample", torch="2.10")) == {"onemkl", "xccl"}


def test_sycl_tla_needs_ocloc_even_without_aot(spec_for):
    spec = spec_for(torch="2.10", distro="ubuntu24", arch="none")
    assert [target.name for target in spec.ocloc_targets] == ["pvc", "bmg"]
    assert spec_for(torch="2.10", distro="ubuntu24", arch="none", set=["CXX=g++-12"]).ocloc_targets == []


def test_the_wheel_requires_the_runtime_of_the_features_that_it_has(spec_for):
    whole = spec_for(torch="2.8", pip_runtime=True).pip_runtime
    assert {"intel-sycl-rt==2025.1.1", "intel-pti==0.12.3", "mkl==2025.1.0", "oneccl==2021.15.2"} <= set(whole)
    lean = spec_for(torch="2.8", pip_runtime=True, set=["USE_ONEMKL_XPU=0", "USE_XCCL=0"]).pip_runtime
    assert "umf==0.10.0" in lean and not [name for name in lean if name.startswith(("mkl", "onemkl", "oneccl"))]


@pytest.mark.parametrize(
    "flags",
    [
        {"torch": "2.5"},
        {"torch": "2.6", "toolchain": "conda"},
        {"torch": "2.8", "portable": True},
        {"torch": "2.8", "device": "cpu"},
        {"torch": "2.8", "distro": "windows"},
    ],
)
def test_a_pip_runtime_that_cannot_work_is_refused(spec_for, flags):
    with pytest.raises(UsageError, match="pip"):
        spec_for(pip_runtime=True, **flags)


@pytest.mark.parametrize("flags", [{"profile": "debug"}, {"profile": "profile"}, {"set": ["DEBUG=1"]}])
def test_debug_information_on_windows_is_refused_from_28(spec_for, flags):
    for torch in ("2.8", "2.14"):
        with pytest.raises(UsageError, match="does not build on Windows with debug information"):
            spec_for(distro="windows", torch=torch, **flags)
    spec_for(distro="windows", torch="2.7", **flags)
    spec_for(distro="windows", torch="2.8", device="cpu", **flags)
    spec_for(torch="2.8", **flags)


def test_triton_has_a_wheel_for_windows_from_27(spec_for):
    for torch in ("2.5", "2.6"):
        with pytest.raises(UsageError, match="no wheel for Windows"):
            spec_for(distro="windows", torch=torch, **{"with": "triton"})
        spec_for(torch=torch, **{"with": "triton"})
    spec_for(distro="windows", torch="2.7", **{"with": "triton,vision"})


@pytest.mark.parametrize(
    ("typed", "suggested"),
    [("2.14.7", "2.14.1"), ("2.5.2", "2.5.1"), ("2.3", "2.4.0"), ("2.51", "2.5.1"), ("251", "2.5.1")],
)
def test_an_unknown_release_is_answered_with_the_nearest(typed, suggested):
    with pytest.raises(UsageError) as refusal:
        recipes.release_name(typed)
    assert [version for version in recipes.versions() if f" {version}" in refusal.value.fix] == [suggested]


def test_a_portable_wheel_is_built_without_xccl_and_says_so(spec_for):
    spec = spec_for(torch="2.14", portable=True)
    assert spec.variables.environment["USE_XCCL"] == "0" and "--pip-runtime" in reason(spec, "xccl")
    assert "USE_XCCL" not in spec_for(torch="2.6", portable=True).variables.environment
    with pytest.raises(UsageError, match="oneCCL"):
        spec_for(torch="2.7", portable=True, set=["USE_XCCL=1"])


def test_sycl_tla_can_be_left_out_and_needs_more_memory(spec_for):
    whole = spec_for(torch="2.13", distro="ubuntu24", arch="none")
    assert gigabytes_per_job(whole) > 3.3
    for flags in ({"set": ["USE_SYCLTLA=0"]}, {"profile": "quick"}):
        spec = spec_for(torch="2.13", distro="ubuntu24", arch="none", **flags)
        assert "USE_SYCLTLA" in reason(spec, "sycl-tla")
        assert (spec.ocloc_targets, gigabytes_per_job(spec)) == ([], 3)
    assert "sycl-tla" in built(spec_for(torch="2.13", distro="ubuntu24", profile="quick", set=["USE_SYCLTLA=1"]))


@pytest.mark.parametrize("version", recipes.versions())
def test_every_release_pins_its_runtime_and_knows_its_torchvision(version):
    release = recipes.release(version)
    assert all("==" in package for packages in release.pip_runtime.values() for package in packages)
    assert release.companions["vision"].version or release.follows_the_tree
