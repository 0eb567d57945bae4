"""The sample, cut down to build in a second or two. Each file leaves a mark in the result, to show what was built."""

import re
import shutil
import zipfile

from harness import commit, edit, git, script

OPS = "third_party/torch-xpu-ops"
_MARK = re.compile(rb"MARK:\w+")

_MORE_CMAKE = """
file(GLOB parts c10/parts/*.cpp)
target_sources(c10 PRIVATE ${parts})
target_include_directories(c10 PRIVATE c10)
add_custom_target(before COMMAND sh "HOOKS/run" before)
add_dependencies(c10 before)
add_custom_target(after ALL COMMAND sh "HOOKS/run" after DEPENDS c10)
"""
# What PyTorch's configure does to the clone stays. The kernels become plain C++.
_XPU_CMAKE = """
add_library(minitorch_xpu SHARED $<TARGET_OBJECTS:torch_xpu_ops>)
add_dependencies(after minitorch_xpu)
add_dependencies(torch_xpu_ops before)
install(TARGETS minitorch_xpu LIBRARY DESTINATION lib)
"""
_FLAG_MARK = """
#ifdef TINY
#define TEXT(value) #value
#define OF(value) TEXT(value)
[[gnu::used]] static const char* flag = "MARK" ":flag" OF(TINY);
#endif
"""


def marked(name, mark):
    """A line for a file of that name."""
    if str(name).endswith(".py"):
        return f"# MARK:{mark}\n"
    return f'[[gnu::used]] static const char* mark_{mark} = "MARK:{mark}";\n'


def append_mark(path, mark):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.write(marked(path.name, mark))


def marks_in(*paths):
    """Of files, wheels and directories."""
    contents = []
    for path in paths:
        if path.suffix == ".whl":
            with zipfile.ZipFile(path) as wheel:
                contents += map(wheel.read, wheel.namelist())
        elif path.is_dir():
            contents += [file.read_bytes() for file in path.rglob("*") if file.is_file() and file.suffix != ".pyc"]
        elif path.exists():
            contents.append(path.read_bytes())
    return {mark.decode().removeprefix("MARK:") for content in contents for mark in _MARK.findall(content)}


def make_tiny(sample):
    """Changes a copy of the sample's repositories. Gives its checkout of `main`."""
    main, ops = sample / "main", sample / "ops"
    shutil.rmtree(ops / "src")
    (ops / "CMakeLists.txt").write_text("add_library(torch_xpu_ops OBJECT src/op.cpp)\n")
    append_mark(ops / "src/op.cpp", "op")
    (main / "third_party/xpu.txt").write_text(f"{commit(ops)}\n")

    script(
        sample / "hooks/run",
        'hook="$(dirname "$0")/$1"\n[ -f "$hook" ] || exit 0\nmv "$hook" "$hook.done"\n. "$hook.done"\n',
    )
    edit(main / "CMakeLists.txt", "project(Minitorch CXX C)", "project(Minitorch CXX)")
    edit(
        main / "CMakeLists.txt",
        "\nif(USE_XPU)\n  add_sub",
        _MORE_CMAKE.replace("HOOKS", str(sample / "hooks")) + "if(USE_XPU)\n  add_sub",
    )
    caffe2 = main / "caffe2/CMakeLists.txt"
    caffe2.write_text(caffe2.read_text().partition("include(ExternalProject)")[0] + _XPU_CMAKE)
    shutil.rmtree(main / "c10/xpu")
    script(main / "c10/parts/first.cpp", f"#include <common.h>\n{_FLAG_MARK}").chmod(0o644)
    append_mark(main / "c10/common.h", "common")
    commit(main)
    git(main, "branch", "--delete", "--force", "scikit-build-core")
    return main


def during_compile(sample, moment, command):
    """Runs once, `before` or `after` the next build's compiler does."""
    (sample / "hooks" / moment).write_text(f"{command}\n")
