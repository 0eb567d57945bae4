"""Which objects a new header with a known file name makes stale."""

import pytest

from xpubuild.source.hidden_headers import NewHeaders, files_read_by_object, namesakes

OLD = "aten/src/ATen/EmptyTensor.h"


def test_only_a_new_header_with_a_known_name_is_a_suspect():
    assert namesakes([OLD], [OLD, "ops/EmptyTensor.h", "ops/Other.h"]) == ["ops/EmptyTensor.h"]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_ninjas_record_is_read(line_end):
    record = "a.o: #deps 2, deps mtime 1 (VALID)\n    ../a.cpp\n    C:\\my files\\b.h\n\nc.o: #deps 0 (STALE)\n\n"
    assert files_read_by_object(record.replace("\n", line_end)) == {"a.o": ["../a.cpp", "C:/my files/b.h"], "c.o": []}


@pytest.mark.parametrize(
    ("new", "source", "stale"),
    [
        ("ops/src/ATen/xpu/EmptyTensor.h", "#include <ATen/EmptyTensor.h>", False),
        ("ops/src/NotATen/EmptyTensor.h", "#include <ATen/EmptyTensor.h>", False),
        ("ops/src/ATen/EmptyTensor.h", "#include <ATen/EmptyTensor.h>", True),
        ("ops/src/ATen/xpu/EmptyTensor.h", '#include "EmptyTensor.h"', True),
        ("ops/ATen/EmptyTensor.h", '#include "../../ATen/./EmptyTensor.h"', True),
        ("ops/ATen/EmptyTensor.h", r"#include <ATen\EmptyTensor.h>", True),
        ("ops/EmptyTensor.h", "#include HEADER_OF(EmptyTensor)", True),
    ],
)
def test_an_object_is_stale_if_an_include_could_find_the_new_header(new, source, stale):
    texts = {"a.cpp": source, OLD: ""}
    assert NewHeaders([new], texts.get).may_change(list(texts)) == stale


def test_an_object_that_reads_no_header_of_that_name_is_kept():
    assert not NewHeaders(["ops/EmptyTensor.h"], {"a.cpp": ""}.get).may_change(["a.cpp"])
