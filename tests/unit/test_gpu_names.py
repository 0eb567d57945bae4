import pytest

from xpubuild.config import recipes
from xpubuild.errors import UsageError


def chosen(spec_for, name, torch="2.10"):
    return spec_for(distro="ubuntu24", torch=torch, arch=name)


@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("a370m", "acm-g11"),
        ("Arc A370M", "acm-g11"),
        ("Intel® Arc™ A770M Graphics", "ats-m150"),
        ("Arc A770 16GB", "ats-m150"),
        ("Arc Pro A60", "acm-g12"),
        ("Arc Pro B70", "bmg-g31"),
        ("Arc B390", "ptl-h"),
        ("140t", "arl-h"),
        ("Arc 140V GPU (16GB)", "lnl-m"),
        ("285h", "arl-h"),
        ("Core Ultra 9 285H", "arl-h"),
        ("Core Ultra 9 285K", "arl-s"),
        ("Intel(R) Core(TM) Ultra 7 155H", "mtl-h"),
        ("Core Ultra 7 165U", "mtl-u"),
        ("Core Ultra 7 258V", "lnl-m"),
        ("Core Ultra X7 358H", "ptl-h"),
        ("0x5693", "acm-g11"),
        ("8086:E20B", "bmg-g21"),
        ("0xbd5", "pvc"),
        ("56a0", "ats-m150"),
        ("Arc B580 [8086:e20b]", "bmg-g21"),
        ("cri", "cri"),
        ("pvc b580", "pvc,bmg-g21"),
    ],
)
def test_a_name_gives_its_target(spec_for, name, target):
    assert chosen(spec_for, name).arch_list == target


@pytest.mark.parametrize("name", ["tgllp", "adl-p", "dg1", "Core i7-1165G7", "13th Gen Intel(R) Core(TM) i9-13900K"])
def test_an_old_gpu_is_called_unsupported(spec_for, name):
    assert "PyTorch does not support this GPU" in chosen(spec_for, name).warnings[0]


def test_an_old_card_is_not_chosen_by_itself(spec_for):
    assert spec_for(gpus=("4905", "56A0")).arch == ["ats-m150"]


@pytest.mark.parametrize("name", ["a375m", "b780", "Core Ultra 9 985Z", "acm-g13", "dg3", "0x1234", "Arc Z1"])
def test_no_other_chip_is_suggested(spec_for, name):
    with pytest.raises(UsageError) as refusal:
        chosen(spec_for, name)
    assert name.lower() in refusal.value.message and "Did you mean" not in refusal.value.fix


def test_a_name_of_several_chips_is_not_guessed(spec_for):
    with pytest.raises(UsageError) as refusal:
        chosen(spec_for, "Iris Xe Graphics")
    assert "tgllp" in refusal.value.fix and "adl-p" in refusal.value.fix


@pytest.mark.parametrize(("name", "oldest"), [("b580", "2.6"), ("a770", "2.6"), ("285h", "2.7"), ("b390", "2.10")])
def test_the_oldest_release_for_a_card_is_named(spec_for, name, oldest):
    [warning] = spec_for(arch=name).warnings
    assert warning.endswith(f"--torch {oldest}.") and not spec_for(arch=name, torch=oldest).warnings


def test_no_id_belongs_to_two_gpus():
    ids = [each for gpu in recipes.gpus().gpus for each in gpu.ids]
    assert len(ids) == len(set(ids))
