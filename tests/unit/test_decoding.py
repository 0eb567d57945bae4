"""Users' text files, as editors and shells save them."""

import pytest

from xpubuild.files import decode


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
@pytest.mark.parametrize("text", ["a.patch\n", "a€.patch\n", "©.patch\n", "# Réglages\ncafé", ""])
def test_text_is_the_same_in_every_encoding(text, encoding):
    assert decode(text.replace("\n", "\r\n").encode(encoding)) == text


@pytest.mark.parametrize("text", ["€.patch\n", "补丁.patch", "é"])
def test_short_utf8_is_taken_for_nothing_else(text):
    assert decode(text.encode()) == text


def test_a_binary_file_is_no_text():
    assert decode(b"\x7fELF\x02\x01\x01\0\0\0") is None
