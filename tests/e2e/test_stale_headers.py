"""An object is kept, or taken from the cache, only if the compiler would read the same bytes today."""

import os
from pathlib import Path

import pytest
from harness import commit, edit, ran, script, sh
from tiny_source import during_compile, marked, marks_in

LONG_AGO = (1_500_000_000, 1_500_000_000)


def header(path, mark):
    """With an old time, as a package manager or an archive leaves it."""
    script(path, marked(path.name, mark))
    os.utime(path, LONG_AGO)
    return path


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def built(tool, *flags):
    result = tool.build(*flags)
    return marks_in(Path(result["wheel"] or tool.checkout / "minitorch")) - {"common"}


@pytest.fixture
def user(tiny):
    """Two directories outside the source are on the search path, and "lib.h" is included from the second."""
    tiny.early, tiny.late = tiny.directory / "early", tiny.directory / "late"
    header(tiny.late / "lib.h", "old")
    append(tiny.checkout / "c10/sum.cpp", '#include "lib.h"\n')
    script(tiny.checkout / ".git/info/exclude", "local*\n")
    tiny.flags += ("--set", f"CXXFLAGS=-I{tiny.early} -isystem {tiny.late}")
    return tiny


def test_a_header_that_hides_a_system_header_counts_in_the_same_tree_and_in_a_new_one(user):
    assert built(user) == {"old"}
    hiding = header(user.checkout / "c10/lib.h", "new")
    assert built(user) == {"new"}
    hiding.unlink()
    assert built(user) == {"old"}
    user.run("clean")
    # The directory did not even exist.
    header(user.early / "lib.h", "outside")
    assert built(user) == {"outside"} and ran(user.build()) == []
    user.run("clean")
    assert user.build()["cache"]["host"]["misses"] == 0


def test_a_new_wheel_is_named_although_an_older_one_has_its_name(user):
    first = user.build()["wheel"]
    header(user.late / "lib.h", "new")
    second = user.build()["wheel"]
    assert Path(first).name == Path(second).name
    assert ("old" in marks_in(Path(first)), "new" in marks_in(Path(second))) == (True, True)


def test_files_that_git_does_not_see_count_whatever_their_times(user):
    user.flags += ("--develop",)
    linked = header(user.directory / "linked.h", "linked")
    (user.checkout / "c10/link.h").symlink_to(linked)
    header(user.checkout / "c10/local.h", "ignored")
    append(user.checkout / "c10/sum.cpp", '#include "local.h"\n#include "link.h"\n')
    assert built(user) == {"old", "linked", "ignored"}
    for file, mark in ((user.checkout / "c10/local.h", "a"), (user.late / "lib.h", "b"), (linked, "c")):
        header(file, mark)
        assert user.reruns()["compile"].endswith(".h changed") and mark in built(user)
    os.utime(linked)
    assert ran(user.build()) == []


@pytest.mark.parametrize(
    "lines",
    [
        '#define NAME "lib.h"\n#include NAME\n',
        '#if __has_include("lib.h")\n#include "lib.h"\n#endif\n',
    ],
)
def test_an_ignored_header_hides_another_however_it_is_included(user, lines):
    user.flags += ("--develop",)
    edit(user.checkout / "c10/sum.cpp", '#include "lib.h"\n', lines)
    append(user.checkout / ".git/info/exclude", "lib.h\n")
    assert built(user) == {"old"}
    header(user.checkout / "c10/lib.h", "new")
    assert built(user) == {"new"}


def test_the_answer_of_has_include_counts_both_ways(user):
    append(user.checkout / "c10/sum.cpp", f"#if __has_include(<sub/extra.h>)\n{marked('', 'has')}#endif\n")
    assert built(user) == {"old"}
    extra = script(user.late / "sub/extra.h", "")
    assert built(user) == {"old", "has"}
    extra.unlink()
    user.run("clean")
    assert built(user) == {"old"}


def test_a_stale_hit_that_does_not_link_is_no_failure(user):
    user.flags += ("--set", "LDFLAGS=-Wl,--no-undefined")
    script(user.late / "lib.h", "int first(); int call() { return first(); }\n")
    user.build(code=1)
    user.run("clean")
    header(user.checkout / "c10/lib.h", "new")
    assert built(user) == {"new"}


def test_a_header_that_changes_after_its_compile_is_compiled_in_the_same_build(user):
    line = marked("", "new")
    during_compile(user.sample, "after", f"echo '{line}' > {user.late}/lib.h; touch -d @1 {user.late}/lib.h")
    assert built(user) == {"new"}


def test_without_ccache_a_hiding_header_counts_and_nothing_else_is_compiled(user):
    script(user.directory / "bin/ccache", "#!/bin/sh\necho ccache version 3.7\n")
    user.env = {"PATH": f"{user.directory}/bin:{os.environ['PATH']}"}
    append(user.checkout / "c10/parts/first.cpp", '#if __has_include("first.cpp")\n#endif\n')
    assert built(user) == {"old"}
    [other] = user.work.glob("pytorch/build/**/first.cpp.o")
    made = other.stat().st_mtime_ns
    header(user.early / "lib.h", "new")
    assert built(user) == {"new"} and other.stat().st_mtime_ns == made


@pytest.mark.parametrize("name", ["minitorch/pipes.py", "local-input.txt"])
def test_a_generators_input_counts_although_it_is_plain_python_or_ignored(user, name):
    """PyTorch makes datapipe.pyi from files of its package."""
    user.flags += ("--develop",)
    rule = f"""
add_custom_command(OUTPUT made.txt DEPENDS {name} COMMAND cp ../{name} made.txt)
add_custom_target(generate ALL DEPENDS made.txt)
"""
    append(user.checkout / "CMakeLists.txt", rule)
    header(user.checkout / name, "first")
    commit(user.checkout)
    user.build()
    header(user.checkout / name, "second")
    user.build()
    assert "second" in sh("cat", user.checkout / "build/made.txt").stdout


@pytest.mark.parametrize("place", ["ignored", "outside"])
def test_what_cmake_reads_counts_although_git_does_not_see_it(user, place):
    user.flags += ("--develop",)
    template = header((user.checkout if place == "ignored" else user.directory) / "local.h.in", "first")
    append(user.checkout / "CMakeLists.txt", f"configure_file({template} {user.late}/lib.h COPYONLY)\n")
    assert built(user) == {"first"}
    header(template, "second")
    assert built(user) == {"second"} and ran(user.build()) == []


@pytest.mark.parametrize("way", ["CMakeLists.txt", "LDFLAGS"])
def test_a_static_library_that_is_linked_by_name_counts(user, way):
    def archive(directory, mark):
        source = script(directory / "extra.cpp", f"{marked('', mark)}int extra() {{ return 1; }}\n")
        sh("sh", "-c", f"g++ -fPIC -c {source.name} && ar rcs libextra.a extra.o", cwd=directory)
        os.utime(directory / "libextra.a", LONG_AGO)

    early, late = user.directory / "early one", user.late
    early.mkdir()
    archive(late, "first")
    append(user.checkout / "c10/sum.cpp", "int extra(); int call() { return extra(); }\n")
    append(user.checkout / "CMakeLists.txt", "target_link_libraries(c10 PRIVATE extra)\n")
    if way == "LDFLAGS":
        user.flags += ("--set", f'LDFLAGS=-L"{early}" -L {late}')
    else:
        append(user.checkout / way, f'target_link_directories(c10 PRIVATE "{early}" {late})\n')
    user.flags += ("--develop",)
    assert built(user) == {"old", "first"}
    for directory, mark in ((late, "second"), (early, "hiding")):
        archive(directory, mark)
        assert built(user) == {"old", mark} and ran(user.build()) == []
