"""`verify` looks for what a build was asked for, in libraries that the real gcc made."""

import pytest
from harness import require, sh

from xpubuild.config.user_options import UserOptions
from xpubuild.environment.runner import Runner
from xpubuild.errors import XpubuildError
from xpubuild.pipeline.prepare import prepare
from xpubuild.wheels.inspection import Inspection

ONEDNN = 'const char* implementation = "ocl:ref:any";'


def link(path, source, *flags):
    sh("gcc", "-shared", "-fPIC", "-o", path, "-x", "c", "-", "-x", "none", *flags, input=source)


@pytest.fixture
def features_of(tmp_path):
    """Of a package whose libtorch_xpu has this source, and whose libtorch_cpu may need PTI."""
    require("gcc")
    package = tmp_path / "torch"
    package.mkdir()

    def inspect(xpu_source, needs_pti):
        link(tmp_path / "libpti_view.so.0.9", "", "-Wl,-soname,libpti_view.so.0.9")
        pti = ["-Wl,--no-as-needed", tmp_path / "libpti_view.so.0.9"] * needs_pti
        link(package / "libtorch_cpu.so", ONEDNN, *pti)
        link(package / "libtorch_xpu.so", xpu_source)
        given = UserOptions(distro="ubuntu22", workdir=str(tmp_path / "work"), cache_dir=str(tmp_path / "cache"))
        build = prepare(given).build
        return Inspection(Runner(build), [package]).check_features(build.spec.variables.checks)

    return inspect


def test_onednn_and_pti_are_found(features_of):
    assert features_of(ONEDNN, needs_pti=True) == ["oneDNN's GPU engine", "PTI"]


def test_a_wheel_without_pti_fails(features_of):
    with pytest.raises(XpubuildError, match="was to have PTI") as raised:
        features_of(ONEDNN, needs_pti=False)
    assert raised.value.fix.endswith("--set USE_KINETO=0.")


def test_onednn_in_the_cpu_library_is_not_the_gpu_engine(features_of):
    with pytest.raises(XpubuildError, match="was to have oneDNN's GPU engine"):
        features_of("", needs_pti=True)


@pytest.mark.parametrize(
    ("absent", "named"), [("", ""), ("libmkl_sycl_blas.so.5", "oneMKL"), ("libccl.so.1", "XCCL"), ("tla", "SYCL-TLA")]
)
def test_each_promised_feature_is_looked_for(tmp_path, absent, named):
    require("gcc")
    package = tmp_path / "torch"
    package.mkdir()
    needed = [tmp_path / name for name in ("libmkl_sycl_blas.so.5", "libccl.so.1") if name != absent]
    for library in needed:
        link(library, "", f"-Wl,-soname,{library.name}")
    link(package / "libtorch_xpu.so", "", "-Wl,--no-as-needed", *needed)
    if absent != "tla":
        link(package / "libtorch-xpu-ops-sycltla-mha_fwd.so", "")
    places = {"workdir": str(tmp_path / "work"), "cache_dir": str(tmp_path / "cache")}
    build = prepare(UserOptions(distro="ubuntu24", torch="2.10", **places)).build
    inspection = Inspection(Runner(build), [package])
    built = [feature.recipe for feature in build.spec.built_features]
    if absent:
        with pytest.raises(XpubuildError, match=f"was to have {named}"):
            inspection.check_features(built)
    else:
        assert len(inspection.check_features(built)) == 3
