"""Files of format 2, from real builds of the sample. Each must open whole."""

from pathlib import Path

import pytest
from stored_support import assert_is_whole

from xpubuild.bisect.verdicts import Search
from xpubuild.nightly.history import Night
from xpubuild.nightly.results import Record, Result
from xpubuild.source.bundle import Manifest
from xpubuild.store import read_stored
from xpubuild.workdir.lock import Lock

STORED = Path(__file__).parents[1] / "stored/format-2"


@pytest.mark.parametrize(
    ("pattern", "kind"),
    [
        ("xpubuild.lock.json", Lock),
        ("xpubuild-bundle.json", Manifest),
        ("bisect/search.json", Search),
        ("public/nights/*/night.json", Night),
        ("public/nights/*/*/record.json", Record),
        ("public/nights/*/*/hosts/*.json", Result),
    ],
)
def test_it_opens_whole(pattern, kind):
    files = list(STORED.glob(pattern))
    assert files
    for file in files:
        assert_is_whole(read_stored(file, kind), file)
