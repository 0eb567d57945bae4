"""From a matrix file to cells."""

import math

import pytest

from xpubuild.config.settings import settings_from
from xpubuild.config.user_options import UserOptions
from xpubuild.errors import UsageError
from xpubuild.files import GIGABYTE, slug
from xpubuild.nightly.matrix import read_matrix, shard_of

TWO_BY_TWO = 'ref = ["a", "b"]\nprofile = ["quick", "debug"]\n'


@pytest.fixture
def read(tmp_path):
    def read_text(text, **given):
        (tmp_path / "m.toml").write_text(text)
        return read_matrix(tmp_path / "m.toml", UserOptions(**given))

    return read_text


def names(cells):
    return [cell.name for cell in cells]


def test_a_matrix_as_people_write_it(tmp_path):
    text = (
        'Distro = ["Ubuntu-22.04", "rhel9"]\narch = ["PVC, A770", "none"]\n'
        'python = "3.11"\n[[Exclude]]\ndistro = "jammy"\narch = "none"\n'
    )
    (tmp_path / "m.toml").write_text(text, "utf-16", newline="\r\n")
    cells = read_matrix(tmp_path / "m.toml", UserOptions()).cells
    assert names(cells) == ["ubuntu22-3.11-pvc+a770", "rhel9-3.11-pvc+a770", "rhel9-3.11-none"]


def test_every_combination_is_a_cell_with_its_own_options(read):
    cells = read(TWO_BY_TWO).cells
    assert names(cells) == ["a-quick", "a-debug", "b-quick", "b-debug"]
    assert cells[1].axes == {"ref": "a", "profile": "debug"}
    assert cells[1].options == UserOptions(ref="a", profile="debug")


def test_names_do_not_depend_on_the_order_or_place_of_the_axes(read):
    moved = 'profile = ["quick", "debug"]\n[matrix]\nref = ["a", "b"]\n'
    assert read(moved).cells == read(TWO_BY_TWO).cells


def test_two_spellings_of_one_value_make_one_cell(read):
    assert names(read('distro = ["jammy", "Ubuntu-22.04"]').cells) == ["ubuntu22"]


def test_without_axes_there_is_one_cell_and_the_defaults_hold(read, tmp_path):
    matrix = read('device = "cpu"')
    [cell] = matrix.cells
    assert (cell.name, cell.options, cell.timeout) == ("default", UserOptions(device="cpu"), 12 * 3600)
    assert (matrix.publish, matrix.keep, matrix.keep_bytes) == (tmp_path / "public", 14, math.inf)


def test_amounts_have_units_and_paths_start_at_the_file(read, tmp_path):
    matrix = read('publish = "site/wheels"\ntimeout = "90 min"\nkeep = 3\nkeep-size = "1.5GiB"')
    assert (matrix.publish, matrix.keep, matrix.keep_bytes) == (tmp_path / "site/wheels", 3, 1.5 * GIGABYTE)
    assert matrix.cells[0].timeout == 90 * 60


@pytest.mark.parametrize(
    ("text", "attribute", "expected"),
    [
        ('torch = ["2.5.1", "2.6.0"]', "torch", {"2.5.1": "2.5.1", "2.6.0": "2.6.0"}),
        ('device = ["xpu", "CPU"]', "device", {"xpu": "xpu", "cpu": "cpu"}),
        ('[matrix]\nxpu-ops = ["sample"]', "xpu_ops", {"sample": "sample"}),
        ("pti = [true, false]", "pti", {"pti": True, "no-pti": False}),
        (
            '[matrix]\nwith = ["none", "vision,audio"]',
            "with_",
            {"none": (), "audio+vision": ("audio", "vision")},
        ),
    ],
    ids=["text", "choice", "ops", "switch", "list"],
)
def test_any_option_that_chooses_what_is_built_can_be_an_axis(read, tmp_path, text, attribute, expected):
    cells = read(text).cells
    assert {cell.name: cell.options.values[attribute] for cell in cells} == expected
    # A cell's build gets its options through a settings file.
    for cell in cells:
        assert settings_from(cell.options.as_settings(), tmp_path / "cell.toml") == cell.options


def test_a_list_for_a_repeatable_option_is_no_axis_at_the_top(read):
    [cell] = read('with = ["vision", "audio"]\ntest = ["true", "false"]').cells
    assert cell.options == UserOptions(with_=("audio", "vision"), test=("true", "false"))


def test_a_password_in_an_axis_reaches_the_build_but_not_the_reports(read):
    [cell] = read('source = ["https://me:hunter22@git.invalid/torch.git"]').cells
    assert "hunter22" in cell.options.options.source
    assert "hunter22" not in cell.name + cell.axes["source"]


@pytest.mark.parametrize(
    ("exclusions", "left"),
    [
        ('[[exclude]]\nref = "a"', ["b-quick", "b-debug"]),
        ('[[exclude]]\nref = "a"\nprofile = "debug"', ["a-quick", "b-quick", "b-debug"]),
        ('[[exclude]]\nref = ["a", "b"]\nprofile = "debug"', ["a-quick", "b-quick"]),
        ('[[exclude]]\nref = "a"\n[[exclude]]\nprofile = "debug"', ["b-quick"]),
    ],
    ids=["one axis", "all of its axes", "any of a list", "each by itself"],
)
def test_exclusions(read, exclusions, left):
    assert names(read(TWO_BY_TWO + exclusions).cells) == left


def test_overrides_apply_where_they_hold_and_the_last_wins(read):
    overrides = (
        '[[override]]\nwhere.ref = "b"\njobs = 2\ntimeout = "1h"\n'
        '[[override]]\nwhere = { ref = "b", profile = "debug" }\njobs = 1\n'
    )
    cells = read(f'jobs = 8\ntimeout = "2h"\n{TWO_BY_TWO}{overrides}').cells
    found = [(cell.options.options.jobs, cell.timeout) for cell in cells]
    assert found == [(8, 7200), (8, 7200), (2, 3600), (1, 3600)]


def test_flags_win_over_the_top_of_the_file_and_axes_over_flags(read):
    [cell] = read('jobs = 8\nprofile = "quick"', jobs=3, profile="debug").cells
    assert cell.options == UserOptions(jobs=3, profile="quick")


def test_build_variables_add_up_over_the_layers(read):
    text = 'set = ["A=file", "B=file", "C=file"]\n[[override]]\nset = ["C=override"]'
    [cell] = read(text, set_=("B=flag",)).cells
    assert cell.options.options.variables == {"A": "file", "B": "flag", "C": "override"}


def test_mirrors_add_up_over_the_layers(read):
    text = '[mirrors]\n"https://a.invalid/" = "/file"\n"https://b.invalid/" = "/file"'
    [cell] = read(text, mirrors={"https://b.invalid/": "/settings"}).cells
    assert cell.options.options.mirrors == {"https://a.invalid/": "/file/", "https://b.invalid/": "/settings"}


def test_shards_take_the_cells_in_turn(read):
    cells = read(TWO_BY_TWO).cells
    shards = [names(shard_of(cells, f"{number}/3")) for number in (1, 2, 3)]
    assert shards == [["a-quick", "b-debug"], ["a-debug"], ["b-quick"]]
    assert shard_of(cells, "") == cells


@pytest.mark.parametrize("shard", ["0/2", "3/2", "1", "1/0", "one/two"])
def test_a_wrong_shard_is_refused(shard):
    with pytest.raises(UsageError, match="--shard cannot be"):
        shard_of([], shard)


def test_names_are_safe_as_directories_and_stay_apart():
    texts = ["release/2.5", "release_2.5", "Release_2.5", "../release_2.5", "x" * 50, "x" * 51]
    slugs = [slug(text) for text in texts]
    assert len(set(slugs)) == len(texts)
    assert slugs[1] == "release_2.5"
    assert [name for name in slugs if "/" in name or name.startswith(".") or len(name) > 45] == []


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "is empty"),
        ("python = [3.10]", "final zero"),
        ('profile = ["fast"]', "cannot be `fast`"),
        ("ref = []", "no cell"),
        (f"ref = {[f'r{number}' for number in range(1001)]}", "limit is 1000"),
        ("timeout = 90", "`timeout`"),
        ('timeout = "0h"', "`timeout`"),
        ("keep = 0", "`keep`"),
        ('keep-size = "50 apples"', "`keep-size`"),
        ("publish = 1", "`publish`"),
        ("matrix = 1", "must be a table"),
        ('refs = ["a"]', "unknown key `refs`"),
        ("[matrix]\nkeep = 3", "unknown key `keep`"),
        ("[matrix]\njobs = [1, 2]", "unknown key `jobs`"),
        ('[matrix]\nset = ["A=1", "A=2"]', "unknown key `set`"),
        ('ref = ["a"]\n[[exclude]]\nref = "b"', "no cell has"),
        ('ref = ["a"]\n[[exclude]]\nref = "a"', "leaves no cell"),
        ('ref = ["a"]\n[[exclude]]\nprofile = "debug"', "unknown key `profile`"),
        ('ref = ["a"]\n[[override]]\nwhere.ref = "b"\njobs = 1', "no cell has"),
        ('until = "wheel"', "does not go with until"),
        ("[[override]]\ndevelop = true", "does not go with develop"),
        ('[[override]]\nuntil = "source"', "does not go with until"),
    ],
    ids=lambda value: value[:25],
)
def test_a_wrong_matrix_names_the_cause(read, text, problem):
    with pytest.raises(UsageError, match=problem):
        read(text)
