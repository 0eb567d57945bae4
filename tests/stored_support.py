"""For the tests of stored files."""

import json

import msgspec


def assert_holds(opened, stored, place="the file"):
    """Every value that was stored is still there."""
    if isinstance(stored, dict):
        for key in stored.keys() - {"format"}:
            assert_holds(opened[key], stored[key], key)
    elif isinstance(stored, list):
        for one, other in zip(opened, stored, strict=True):
            assert_holds(one, other, place)
    else:
        assert opened == stored, place


def assert_is_whole(opened, file):
    assert_holds(json.loads(msgspec.json.encode(opened)), json.loads(file.read_text()))
