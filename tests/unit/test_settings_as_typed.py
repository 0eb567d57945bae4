"""Flags, variables and settings files, as people type and save them."""

import pytest

from xpubuild.config.settings import read_layers
from xpubuild.config.user_options import UserOptions
from xpubuild.errors import UsageError


def test_flags_win_over_variables_and_those_over_settings(tmp_path):
    (tmp_path / "xpubuild.toml").write_text(
        'jobs = 1\nprofile = "debug"\narch = "pvc"\nno_pti = true\n[set]\nA = 1\nB = true\n'
    )
    given = read_layers({"jobs": "3", "set": ["A=3"]}, {"XPUBUILD_JOBS": "2", "XPUBUILD_PROFILE": "quick"}, tmp_path)
    assert given.merged == UserOptions(jobs=3, profile="quick", arch="pvc", pti=False, set_=("A=3", "B=1"))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_settings_as_editors_save_them(tmp_path, encoding):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/s.toml").write_text('# Réglages\nProfile = "Quick"\nCACHE_DIR = "café"\n', encoding, newline="\r\n")
    given = read_layers({"settings": "in/s.toml"}, {}, tmp_path).merged
    assert given == UserOptions(profile="quick", cache_dir=str(tmp_path / "in/café"))


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("python = 3.10", "lost a final zero"),
        ("My settings\njobs = 2", "line 1"),
        ('workdir = "C:\\temp"', "control character"),
        ('[mirrors]\n"a" = "b"\njobs = "2"', "stands under"),
        ("jbos = 2", "unknown key"),
        ("\njobs =\u00a02", "non-breaking space in line 2"),
        ("#" * (2 << 20), "limit of 1 MB"),
    ],
    ids=lambda value: value[:20],
)
def test_ambiguous_settings_name_the_cause(tmp_path, text, advice):
    (tmp_path / "xpubuild.toml").write_text(text)
    with pytest.raises(UsageError, match=advice):
        read_layers({}, {}, tmp_path)
