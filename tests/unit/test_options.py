"""Flags, variables and settings files, from what was typed to typed options."""

import pytest

from xpubuild.config.options import BUILD_FLAGS, Options
from xpubuild.config.settings import read_layers, settings_from
from xpubuild.config.user_options import UserOptions
from xpubuild.errors import UsageError


@pytest.fixture
def read(tmp_path):
    def given(flags=None, variables=None, settings=b""):
        (tmp_path / "xpubuild.toml").write_bytes(settings)
        return read_layers(flags or {}, variables or {}, tmp_path).merged

    return given


def test_nothing_given_means_the_defaults(read):
    assert not read()
    assert read().options == Options()


def test_a_flag_wins_over_a_variable_and_that_over_the_file(read):
    settings, variables = b'profile = "debug"\njobs = 3', {"XPUBUILD_PROFILE": "quick"}
    assert read(settings=settings).options.profile == "debug"
    assert read({}, variables, settings).options.profile == "quick"
    options = read({"profile": "release"}, variables, settings).options
    assert (options.profile, options.jobs) == ("release", 3)


def test_build_variables_add_up_over_the_layers_name_by_name(read):
    given = read({"set": ["A=flag"]}, {"XPUBUILD_SET": "A=variable B='two words'"}, b'set = ["B=file", "C=a=b"]')
    assert given.options.variables == {"A": "flag", "B": "two words", "C": "a=b"}


def test_a_switch_can_be_on_off_or_left_to_the_recipe(read):
    assert read().options.pti is None
    assert read(settings=b"pti = true").options.pti is True
    assert read({"no-pti": True}, settings=b"pti = true").options.pti is False


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("key", ["cache-size", "cache_size", "CACHE-SIZE"])
def test_a_settings_file_is_read_as_people_save_it(read, encoding, key):
    text = f'# Mine\r\n{key} = "5G"\r\nprofile = "Quick"\r\n'
    assert read(settings=text.encode(encoding)) == UserOptions(cache_size="5G", profile="quick")


def test_a_path_in_a_file_is_relative_to_that_file(read, tmp_path):
    (tmp_path / "site").mkdir()
    (tmp_path / "site/settings.toml").write_text('workdir = "builds"')
    options = read({"settings": "site/settings.toml", "cache-dir": "cache"}).options
    assert (options.workdir, options.cache_dir) == (str(tmp_path / "site/builds"), str(tmp_path / "cache"))


@pytest.mark.parametrize(
    ("layers", "named"),
    [
        ({"flags": {"profile": "quik"}}, "quick"),
        ({"flags": {"jobs": "0"}}, "--jobs"),
        ({"flags": {"set": ["USE_XPU"]}}, "NAME=VALUE"),
        ({"flags": {"ref": "--upload-pack=x"}}, "--ref"),
        ({"variables": {"XPUBUILD_JOBS": "many"}}, "XPUBUILD_JOBS"),
        ({"variables": {"XPUBUILD_SET": "A='open"}}, "XPUBUILD_SET"),
        ({"settings": b'profil = "quick"'}, "profile"),
        ({"settings": b'cache-size = "1G"\ncache_size = "2G"'}, "twice"),
        ({"settings": b"[mirrors]\njobs = '2'"}, "above the first table"),
    ],
)
def test_a_wrong_value_is_refused_with_its_cause(read, layers, named):
    with pytest.raises(UsageError) as caught:
        read(**layers)
    assert named in caught.value.message + caught.value.fix


def test_only_what_chooses_the_build_is_remembered(read):
    given = read({"arch": "pvc", "jobs": "2", "yes": True})
    assert given.choices() == UserOptions(arch="pvc")
    assert given.without_choices() == UserOptions(jobs=2, yes=True)


def test_options_survive_being_written_as_settings(read, tmp_path):
    given = read({"no-pti": True, "set": ["A=1"], "with": ["vision"], "jobs": "4", "workdir": "w"})
    assert settings_from(given.as_settings(), tmp_path / "again.toml") == given


def test_every_flag_has_a_variable_of_its_own_and_a_sentence_of_help():
    assert len({flag.variable for flag in BUILD_FLAGS}) == len(BUILD_FLAGS)
    assert [flag.name for flag in BUILD_FLAGS if not flag.help.endswith(".")] == []
