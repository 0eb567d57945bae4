"""The headers that a search meets, and that a compile did not read."""

import pytest
from harness import script

from xpubuild.cache.includes import Headers, SearchPath, search_paths


@pytest.mark.parametrize(
    ("line", "new", "is_met"),
    [
        ("#include <ATen/Empty.h>", "first/ATen/Empty.h", True),
        ("#include <ATen/Empty.h>", "last/ATen/Empty.h", False),
        ("#include <ATen/Empty.h>", "first/ATen/xpu/Empty.h", False),
        ("#include <ATen/Empty.h>", "src/ATen/Empty.h", False),
        ('#  include"ATen/Empty.h"', "src/ATen/Empty.h", True),
        ('#include "../old/ATen/./Empty.h"', "src/ATen/Empty.h", False),
        ("#include_next <ATen/Empty.h>", "first/ATen/Empty.h", True),
        ("#include HEADER_OF(Empty)", "src/ATen/Empty.h", True),
        ("// It came with -include.", "first/ATen/Empty.h", True),
        ("#if FMT_HAS_INCLUDE( <extra.h> )", "last/extra.h", True),
        ("#if 0\n#include <extra.h>\n#endif", "last/extra.h", False),
    ],
)
def test_a_new_header_is_met_if_it_comes_before_one_that_was_read_or_is_asked_for(tmp_path, line, new, is_met):
    read = {str(script(tmp_path / "src/a.cpp", f"{line}\n")), str(script(tmp_path / "old/ATen/Empty.h", ""))}
    paths = [SearchPath((), tuple(str(tmp_path / name) for name in ("first", "old", "last")))]
    assert Headers().unread(read, paths) == set()
    new = str(script(tmp_path / new, ""))
    assert Headers().with_unread(read, paths) == [new] * is_met
    assert Headers().unread(read | {new}, paths) == set()


def test_the_search_path_has_the_compilers_order():
    command = ["g++", "-idirafter", "/z", "-isystem/s", "-I/usr/include", "-I", "../a", "-iquote", "/q", "-c", "a.cpp"]
    paths = search_paths(command, "/top/build", {"host": ["/usr/include"]}, {"CPATH": "/c"})
    assert paths == [SearchPath(("/q",), ("/top/a", "/c", "/s", "/usr/include", "/z"))]


def test_a_kernel_has_a_search_path_for_each_pass():
    command = ["icpx", "-fsycl", "-I/d", "-fsycl-host-compiler=g++", '-fsycl-host-compiler-options=-I"/a b" -O2']
    paths = search_paths(command, "/", {"host": ["/gcc"], "sycl": ["/sycl"]}, {})
    assert [path.angled for path in paths] == [("/d", "/sycl"), ("/a b", "/gcc")]
