"""The machines that people have, and the releases that they want."""

import pytest

from xpubuild.config import recipes
from xpubuild.errors import UsageError
from xpubuild.source.recognising import facts_of_directory
from xpubuild.system.facts import identity_of
from xpubuild.system.inherited import ignored_variables
from xpubuild.system.pythons import choose_python, warning_about

PYPROJECT = """
[build-system]
requires = [
  "cmake>=4.1",  # newer than "ours"
  "scikit-build-core[pyproject]>=1.2; python_version >= '3.12'",
]
build-backend = "scikit_build_core.build"
[project]
requires-python = ">=3.12"
"""
WHEEL_MATRIX = """
PYTORCH_EXTRA_INSTALL_REQUIREMENTS = {
    "13.0": ("umf==9.9 | nvidia-nccl==2"),
    "xpu": (
        "intel-sycl-rt==VERSION | "
        "oneccl==2022.9.0; platform_system == 'Linux' | "
        "intel-pti==1.9.0"
    ),
}
"""


@pytest.fixture
def tree(tmp_path):
    def facts(version, oneapi=""):
        (tmp_path / "version.txt").write_text(version)
        if oneapi:
            (tmp_path / "pyproject.toml").write_text(PYPROJECT)
            (tmp_path / ".github/scripts").mkdir(parents=True, exist_ok=True)
            matrix = tmp_path / ".github/scripts/generate_binary_build_matrix.py"
            matrix.write_bytes(WHEEL_MATRIX.replace("VERSION", oneapi).replace("\n", "\r\n").encode())
        return facts_of_directory(tmp_path)

    return facts


def test_a_newer_tree_builds_with_what_it_pins(spec_for, tree):
    spec = spec_for(ref="main", checkout=tree("2.30.0a0", "2031.2.1"), pip_runtime=True)
    assert spec.toolchain.recipe.packages == ("intel-deep-learning-essentials-2031.2",)
    assert spec.pip_runtime == ["intel-pti==1.9.0", "intel-sycl-rt==2031.2.1", "oneccl==2022.9.0"]
    assert [line for line in spec.release.build_tools if "cmake" in line] == ["cmake>=4.1"]
    assert "scikit-build-core[pyproject]>=1.2; python_version >= '3.12'" in spec.release.build_tools
    assert (spec.base_version, spec.release.python) == ("2.30.0a0", ">=3.12")
    assert "It takes from the source: oneAPI 2031.2" in spec.warnings[1]


def test_what_a_newer_tree_does_not_pin_is_said_to_be_assumed(spec_for, tree):
    assert "It assumes oneAPI 2026.1" in spec_for(checkout=tree("2.30.0a0")).warnings[1]


def test_a_toolchain_without_a_known_installer_gives_way_to_the_newest_that_has_one(spec_for, tree):
    spec = spec_for(distro="windows", checkout=tree("2.30.0a0", "2031.2.1"))
    assert spec.toolchain.version == "2026.1" and "No installer of oneAPI 2031.2 is on record." in spec.warnings


def test_a_confirmed_release_keeps_its_recipe(spec_for, tree):
    assert spec_for(checkout=tree("2.12.0a0", "2031.2.1")).toolchain.version == "2025.3"


def test_the_latest_release_and_one_after_it(spec_for):
    assert spec_for(torch="latest").release.version == recipes.versions()[-1]
    assert (spec_for(torch="2.31").source.ref, spec_for(torch="2.31").base_version) == ("v2.31.0", "2.31.0")


def test_a_refusal_says_when_the_release_is_a_guess(spec_for):
    assert spec_for(ref="release/2.8").release.version == "2.8.0"
    with pytest.raises(UsageError, match="is a guess until `build` has fetched main; --torch"):
        spec_for(ref="main", toolchain="2024.2")


@pytest.mark.parametrize(
    ("distro", "torch", "wanted", "title", "is_untested"),
    [
        ("ubuntu24", "2.14", "2026.0", "2026.0 (packages)", True),
        ("ubuntu24", "2.14", "essentials-2026.1", "2026.1 (packages)", False),
        ("ubuntu24", "2.14", "installer@2025.3", "2025.3 (installer)", True),
        ("debian13", "2.9", "2025.1", "2025.1.0 (conda)", True),
        ("debian13", "2.6", "2025.0", "2025.0 (installer)", False),
        ("debian13", "2.14", "conda", "2025.3.2 (conda)", True),
        ("debian13", "2.14", None, "2026.1 (installer)", False),
    ],
)
def test_a_toolchain_by_its_version(spec_for, distro, torch, wanted, title, is_untested):
    spec = spec_for(distro=distro, torch=torch, **({"toolchain": wanted} if wanted else {}))
    assert spec.toolchain.title.endswith(title) and any("untested" in each for each in spec.warnings) == is_untested


def test_onemkl_is_of_the_compilers_own_oneapi(spec_for):
    [mkl, _] = spec_for(distro="debian13", torch="2.14", toolchain="conda").extra_libraries
    assert "onemkl-sycl-blas==2025.3.1" in mkl.packages


@pytest.mark.parametrize(
    ("release", "recipe"),
    [
        ({"ID": "linuxmint", "VERSION_ID": "22", "ID_LIKE": "ubuntu debian", "UBUNTU_CODENAME": "noble"}, "ubuntu24"),
        ({"ID": "pop", "VERSION_ID": "22.04", "ID_LIKE": "ubuntu debian", "VERSION_CODENAME": "jammy"}, "ubuntu22"),
        ({"ID": "linuxmint", "VERSION_ID": "6", "ID_LIKE": "debian", "DEBIAN_CODENAME": "bookworm"}, "debian12"),
        ({"ID": "eurolinux", "VERSION_ID": "9.4", "ID_LIKE": "rhel fedora centos"}, "rhel9"),
        ({"ID": "almalinux", "VERSION_ID": "8.10", "ID_LIKE": "rhel centos fedora"}, "manylinux"),
        ({"ID": "ubuntu", "VERSION_ID": "26.04", "ID_LIKE": "debian"}, "ubuntu26"),
        ({"ID": "ubuntu", "VERSION_ID": "24.10", "ID_LIKE": "debian", "VERSION_CODENAME": "oracular"}, "linux"),
        ({"ID": "fedora", "VERSION_ID": "43"}, "linux"),
        ({"ID": "arch"}, "linux"),
    ],
)
def test_every_linux_has_a_recipe(spec_for, release, recipe):
    spec = spec_for(identity=identity_of(release), torch="2.13")
    assert (spec.distro.name, spec.on_host) == (recipe, True)


def test_ubuntu_26_gets_a_gcc_and_a_python_that_the_release_can_use(spec_for):
    old, new = (spec_for(identity="darwin", distro="ubuntu26", torch=torch) for torch in ("2.5", "2.14"))
    assert [(spec.distro.gcc, choose_python(spec).version) for spec in (old, new)] == [("14", "3.13"), ("15", "3.14")]


def test_a_newer_python_is_refused_only_for_the_release_itself(spec_for):
    flags = {"identity": "darwin", "distro": "ubuntu24", "torch": "2.14"}
    branch = spec_for(**flags, ref="main", python="3.15")
    assert "untested" in warning_about(choose_python(branch), branch)
    for spec in (spec_for(**flags, python="3.15"), spec_for(**flags, ref="main", python="3.9")):
        with pytest.raises(UsageError, match="needs Python"):
            choose_python(spec)


@pytest.mark.parametrize("compiler", ["icpx", "/opt/llvm/bin/clang++-19"])
def test_a_host_compiler_that_the_ops_refuse_is_refused_by_name(spec_for, compiler):
    with pytest.raises(UsageError, match="cannot be icpx or clang"):
        spec_for(set=[f"CXX={compiler}"])


def test_only_exported_variables_that_would_change_a_build_are_named():
    exported = {
        "DEBUG": "1",
        "USE_XCCL": "0",
        "USE_CUDA": "0",
        "BUILD_NUMBER": "1",
        "BUILD_URL": "x",
        "CXX": "",
        "A": "1",
    }
    assert ignored_variables({"USE_CUDA": "0"}, exported) == ["DEBUG", "USE_XCCL"]


def test_a_users_recipe_for_a_derivative_still_fits_it(tmp_path):
    (tmp_path / "mint.toml").write_text('extends = "ubuntu22"\nmatches = ["linuxmint 21*"]\n')
    mint = identity_of({"ID": "linuxmint", "VERSION_ID": "21.3", "ID_LIKE": "ubuntu", "UBUNTU_CODENAME": "jammy"})
    assert recipes.fits(recipes.distro(str(tmp_path / "mint.toml")), mint, wsl=False)
