"""The one reader of our JSON, and how it treats other formats."""

import json

import pytest

from xpubuild.config.tables import read_table
from xpubuild.errors import UsageError
from xpubuild.store import FORMAT, read_stored
from xpubuild.workdir.lock import Lock

LOCK = {"version": "1", "options": {}, "source": {"location": "sample", "pin": {"identity": ""}}}


def stored(directory, data):
    (directory / "file.json").write_text(json.dumps(data))
    return directory / "file.json"


def test_an_older_file_is_migrated_and_left_as_it_is(tmp_path):
    file = stored(tmp_path, {"format": 1, **LOCK})
    before = file.read_bytes()
    lock = read_stored(file, Lock)
    assert (lock.format, lock.xpubuild, file.read_bytes()) == (FORMAT, "0.1.0", before)


@pytest.mark.parametrize("number", [0, FORMAT + 1])
def test_an_unknown_format_is_refused(tmp_path, number):
    with pytest.raises(UsageError, match=f"has format {number}"):
        read_stored(stored(tmp_path, {"format": number, **LOCK}), Lock)


@pytest.mark.parametrize("data", [LOCK, [], {"format": 1}, {"format": 1, **LOCK, "source": 3}, {"format": "1", **LOCK}])
def test_a_damaged_file_counts_as_absent(tmp_path, data):
    assert read_stored(stored(tmp_path, data), Lock) is None


def test_a_cache_needs_no_format(tmp_path):
    assert read_stored(stored(tmp_path, {"a": 1}), dict[str, int]) == {"a": 1}


@pytest.mark.parametrize("line", ["", "format = 1", 'Format = "1"', f"format = {FORMAT}"])
def test_users_toml_is_the_same_in_every_format(tmp_path, line):
    (tmp_path / "x.toml").write_text(f'{line}\ndevice = "cpu"')
    assert read_table(tmp_path / "x.toml", "settings file") == {"device": "cpu"}
