"""The shipped recipes, a user's own, and what a spec makes of them."""

import pytest

from xpubuild.config import recipes
from xpubuild.errors import UsageError


@pytest.mark.parametrize("version", recipes.versions())
def test_each_release_names_a_toolchain_that_has_a_recipe(version):
    assert recipes.toolchain(recipes.release(version).toolchain).version


@pytest.mark.parametrize(
    ("identity", "wsl", "name"),
    [("ubuntu 22.04", False, "ubuntu22"), ("ubuntu 24.04", True, "wsl2"), ("debian 13", False, "debian13")],
)
def test_a_host_gets_its_own_recipe(identity, wsl, name):
    assert recipes.distro_for(identity, wsl).name == name


def test_an_unknown_host_has_no_recipe():
    assert recipes.distro_for("arch rolling", False) is None


def test_a_misspelt_distro_gets_the_likeliest_name():
    with pytest.raises(UsageError) as caught:
        recipes.distro("ubunto22")
    assert "ubuntu22" in caught.value.fix


def test_a_users_recipe_extends_a_shipped_one(tmp_path):
    path = tmp_path / "mint21.toml"
    path.write_text('format = 1\nextends = "ubuntu22"\ntitle = "Linux Mint 21"')
    mine = recipes.distro(str(path))
    assert (mine.title, mine.packages) == ("Linux Mint 21", recipes.distro("ubuntu22").packages)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ('format = 1\nextends = "ubuntu22"\ntitel = "x"', "titel"),
        ('format = 99\nextends = "ubuntu22"', "99"),
        ('format = 1\nextends = "mine.toml"', "mine.toml"),
    ],
)
def test_a_wrong_recipe_is_refused_with_its_cause(tmp_path, text, named):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(UsageError) as caught:
        recipes.distro(str(tmp_path / "mine.toml"))
    assert named in caught.value.message


def test_the_default_is_251_with_intels_bundle_and_pti(spec_for):
    spec = spec_for()
    assert (spec.distro.name, spec.release.version, spec.pti) == ("ubuntu22", "2.5.1", True)
    assert (spec.toolchain.name, spec.toolchain.method) == ("intel-for-pytorch-gpu-dev", "packages")
    assert spec.variables.environment["USE_XPU"] == "1"


def test_a_cpu_build_has_no_toolchain_and_no_targets(spec_for):
    spec = spec_for(device="cpu")
    assert (spec.toolchain, spec.targets, spec.variables.environment["USE_XPU"]) == (None, (), "0")


def test_the_hosts_gpu_chooses_the_target(spec_for):
    assert spec_for(gpus=("0bd5",)).arch_list == "pvc"


def test_a_users_variable_wins_over_the_recipes(spec_for):
    assert spec_for(profile="quick").variables.environment["BUILD_TEST"] == "0"
    assert spec_for(profile="quick", set=["BUILD_TEST=1"]).variables.environment["BUILD_TEST"] == "1"


def test_a_check_that_could_not_fail_is_refused(spec_for, tmp_path):
    (tmp_path / "own.toml").write_text('extends = "2.5.1"\nwhen.always.expect = [{ feature = "NumPy" }]')
    with pytest.raises(UsageError, match="it needs `variable`"):
        spec_for(torch=str(tmp_path / "own.toml"))


def test_verify_wants_evidence_only_of_what_was_asked_for(spec_for):
    def features(**flags):
        return {check.title for check in spec_for(**flags).variables.checks if check.shows_in_libraries}

    assert features() == {"oneDNN's GPU engine", "PTI"}
    assert features(no_pti=True) == {"oneDNN's GPU engine"}
    assert features(set=["USE_MKLDNN=0"]) == {"PTI"}
    assert features(device="cpu") == set()


def test_debians_tree_keeps_onednn_and_kineto_and_owns_up_to_the_stand_in(spec_for):
    spec = spec_for(distro="debian13", sandbox=True, torch="2.6.0", source="distro", xpu_ops="sample", pti=True)
    variables = spec.variables.environment
    assert variables.get("USE_MKLDNN", "1") == variables["USE_KINETO"] == "1"
    assert any("mock's operators" in notice for notice in spec.notices)
    assert spec_for(source="sample").notices == []


@pytest.mark.parametrize(
    "flags",
    [
        {"distro": "windows", "toolchain": "conda"},
        {"device": "cpu", "portable": True},
        {"develop": True},
        {"source": "distro"},
        {"arch": "no-such-gpu!"},
    ],
)
def test_a_combination_that_cannot_work_is_refused_with_a_fix(spec_for, flags):
    with pytest.raises(UsageError) as caught:
        spec_for(**flags)
    assert caught.value.fix
