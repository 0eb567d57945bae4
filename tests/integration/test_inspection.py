"""`verify` looks for what a build was asked for, in libraries that the real gcc made."""

import pytest
from harness import require, sh

from xpubuild.buildenv.runner import Runner
from xpubuild.errors import XpubuildError
from xpubuild.pipeline.prepare import prepare
from xpubuild.spec.user_options import UserOptions
from xpubuild.wheels.inspection import Inspection

ONEDNN = 'const char* implementation = "ocl:ref:any";'


@pytest.fixture
def features_of(tmp_path):
    """Of a package whose libtorch_xpu has this source, and whose libtorch_cpu may need PTI."""
    require("gcc")
    package = tmp_path / "torch"
    package.mkdir()

    def link(path, source, *flags):
        sh("gcc", "-shared", "-fPIC", "-o", path, "-x", "c", "-", "-x", "none", *flags, input=source)

    def inspect(xpu_source, needs_pti):
        link(tmp_path / "libpti_view.so.0.9", "", "-Wl,-soname,libpti_view.so.0.9")
        pti = ["-Wl,--no-as-needed", tmp_path / "libpti_view.so.0.9"] * needs_pti
        link(package / "libtorch_cpu.so", ONEDNN, *pti)
        link(package / "libtorch_xpu.so", xpu_source)
        given = UserOptions(distro="ubuntu22", workdir=str(tmp_path / "work"), cache_dir=str(tmp_path / "cache"))
        build = prepare(given).build
        return Inspection(Runner(build), [package]).check_features(list(build.spec.variables.evidence))

    return inspect


def test_onednn_and_pti_are_found(features_of):
    assert features_of(ONEDNN, needs_pti=True) == ["oneDNN's GPU engine", "PTI"]


def test_a_wheel_without_pti_fails(features_of):
    with pytest.raises(XpubuildError, match="was to have PTI"):
        features_of(ONEDNN, needs_pti=False)


def test_onednn_in_the_cpu_library_is_not_the_gpu_engine(features_of):
    with pytest.raises(XpubuildError, match="was to have oneDNN's GPU engine"):
        features_of("", needs_pti=True)
