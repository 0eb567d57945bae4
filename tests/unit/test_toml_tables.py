import pytest

from xpubuild.config.schema import Distro, Gpus, Keys
from xpubuild.config.suites import read_inline_suite
from xpubuild.config.tables import read_table, typed
from xpubuild.errors import UsageError

NESTINGS = {
    "arrays": lambda depth: "a = " + "[" * depth + "]" * depth,
    "inline-tables": lambda depth: "a = " + "{a = " * depth + "1" + "}" * depth,
    "dotted-keys": lambda depth: "a." * depth + "a = 1",
    "headers": lambda depth: "[" + ".".join("a" * depth) + "]",
}


def read(tmp_path, text):
    path = tmp_path / "settings.toml"
    path.write_text(text)
    return read_table(path, "settings file")


@pytest.mark.parametrize("nesting", NESTINGS)
def test_nesting_up_to_the_limit_is_read(tmp_path, nesting):
    assert list(read(tmp_path, NESTINGS[nesting](100))) == ["a"]


@pytest.mark.parametrize("depth", [101, 100_000])
@pytest.mark.parametrize("nesting", NESTINGS)
def test_deeper_nesting_is_refused_with_the_limit(tmp_path, nesting, depth):
    with pytest.raises(UsageError, match="limit of 100 levels"):
        read(tmp_path, NESTINGS[nesting](depth))


def test_brackets_that_never_close_are_refused_with_the_limit(tmp_path):
    with pytest.raises(UsageError, match="limit of 100 levels"):
        read(tmp_path, "a = " + "[" * 100_000)


def test_a_suite_on_the_command_line_has_the_same_limit(tmp_path):
    with pytest.raises(UsageError, match="limit of 100 levels"):
        read_inline_suite("{a = " * 2000, tmp_path)


def test_brackets_in_text_and_comments_are_no_nesting(tmp_path):
    brackets = "[" * 200
    assert read(tmp_path, f"a = '{brackets}' # {brackets}") == {"a": brackets}


@pytest.mark.parametrize(
    ("kind", "table", "complaint", "advice"),
    [
        (Distro, {"titel": ""}, "`titel`.", "title"),
        (Distro, {"sandbox": {"siute": ""}}, "`siute` under `sandbox`.", "suite"),
        (Keys, {"keys": {"one": {"rmp": ""}}}, "`rmp` under `keys[...]`.", "rpm"),
        (Gpus, {"gpus": [{"clas": ""}]}, "`clas` under `gpus[0]`.", "class"),
        (Distro, {"title - at home": ""}, "`title - at home`.", "title"),
    ],
)
def test_an_unknown_key_is_named_with_its_place_and_the_nearest(kind, table, complaint, advice):
    with pytest.raises(UsageError) as caught:
        typed(table, kind, "The recipe")
    assert caught.value.message == f"The recipe has an unknown key {complaint}"
    assert advice in caught.value.fix
