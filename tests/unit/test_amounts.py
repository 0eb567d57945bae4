import pytest

from xpubuild.config.amounts import as_bytes, as_seconds, bytes_in
from xpubuild.config.settings import read_layers
from xpubuild.errors import UsageError


@pytest.mark.parametrize("text", ["90min", "90 m", "1.5H", "1h30m", "1 h 29 min 60 s", " 5400s "])
def test_a_duration(text):
    assert as_seconds(text, "it") == 5400


@pytest.mark.parametrize("text", ["5MB", "5ms", "90", "1h30", "-1h", "0h", ""])
def test_what_is_no_duration(text):
    with pytest.raises(UsageError, match="`timeout`"):
        as_seconds(text, "`timeout`")


@pytest.mark.parametrize("text", ["2G", "2 GB", "2gib", "2Gi", "2048M", "2.0g"])
def test_a_size_means_the_same_everywhere(text, tmp_path):
    given = read_layers({"cache-size": text}, {}, tmp_path).merged
    assert as_bytes(text, "it") == bytes_in(given.options.cache_size) == 2 << 30


@pytest.mark.parametrize("text", ["2", "2min", "2 apples", "G"])
def test_what_is_no_size(text, tmp_path):
    with pytest.raises(UsageError, match="cannot be"):
        as_bytes(text, "it")
    with pytest.raises(UsageError, match="cannot be"):
        read_layers({"cache-size": text}, {}, tmp_path)
