"""What is built of the ops is never stale. The tiny source, with the sample's own rule for generated code."""

import shutil
import sys

import pytest
from harness import commit, edit, git, require, script, sh
from tiny_source import OPS, append_mark, marks_in

from xpubuild.config import recipes
from xpubuild.config.layout import Layout
from xpubuild.source.ops_codegen import lend_templates

TEMPLATE = "aten/src/ATen/templates/RegisterDispatchKey.cpp"


@pytest.fixture
def xpu(tiny, toolchain):
    tiny.ops = tiny.sample / "ops"
    with (tiny.ops / "CMakeLists.txt").open("a") as file:
        file.write("include(cmake/Codegen.cmake)\n")
    commit(tiny.ops)
    tiny.flags = ("--xpu-ops", tiny.ops, "--until", "compile")
    return tiny


def mark_the_template(checkout, mark):
    edit(checkout / TEMPLATE, "$operators", f"MARK:{mark} $operators")


@pytest.mark.parametrize("release", ["2.5", pytest.param("2.4", marks=pytest.mark.long)])
def test_an_edit_to_the_generator_or_to_a_template_reaches_the_library(xpu, release):
    flags, package = ("--source", xpu.checkout, "--torch", release), xpu.work / "pytorch/minitorch"
    xpu.build(*flags)
    mark_the_template(xpu.checkout, "template")
    xpu.build(*flags)
    assert "template" in marks_in(package)
    edit(xpu.checkout / "torchgen/gen.py", "join(names)", 'join([*names, "MARK:generator"])')
    xpu.build(*flags)
    assert "generator" in marks_in(package)


def test_ops_that_two_checkouts_share_generate_from_the_templates_of_each(xpu):
    first, second = xpu.checkout, shutil.copytree(xpu.checkout, xpu.sample / "second", symlinks=True)
    for checkout in (first, second):
        mark_the_template(checkout, checkout.name)
        xpu.build("--source", checkout, "--torch", "2.6", "--develop")
    assert marks_in(second / "minitorch") & {"main", "second"} == {"second"}
    assert git(xpu.ops, "status", "--porcelain") == ""


def test_after_a_move_to_another_checkout_of_the_ops_an_edit_to_its_header_is_built(xpu):
    script(xpu.ops / "src/op.h", "")
    script(xpu.ops / "src/op.cpp", '#include "op.h"\n')
    other = shutil.copytree(xpu.ops, xpu.sample / "other")
    for ops in (xpu.ops, other):
        xpu.build("--source", xpu.checkout, "--xpu-ops", ops, "--develop")
    append_mark(other / "src/op.h", "other")
    xpu.build("--source", xpu.checkout, "--xpu-ops", other, "--develop")
    assert "other" in marks_in(xpu.checkout / "minitorch")


def test_on_windows_the_templates_that_a_build_deleted_are_back_for_the_next(copy_sample, tmp_path):
    require("cmake", "g++", "make")
    sample, layout = copy_sample(tmp_path / "sample"), Layout(tmp_path / "work", tmp_path / "cache", windows=True)
    shutil.copytree(sample / "main", layout.source)
    shutil.copytree(sample / "ops", layout.source / OPS)
    top = f"cmake_minimum_required(VERSION 3.19)\nproject(p CXX)\nadd_library(c10 c10.cpp)\nadd_subdirectory({OPS})\n"
    script(layout.source / "CMakeLists.txt", top)
    script(layout.source / "c10.cpp", "int one;\n")
    rule = "add_library(torch_xpu_ops)\nset(RELEASE 2.10)\nset(WIN32 ON)\ninclude(cmake/Codegen.cmake)\n"
    script(layout.source / OPS / "CMakeLists.txt", rule)
    sh("cmake", "-S", layout.source, "-B", layout.build, f"-DPython_EXECUTABLE={sys.executable}")
    sh("cmake", "--build", layout.build)

    edit(layout.source / "c10.cpp", "one", "two")
    assert "FileNotFoundError" in sh("cmake", "--build", layout.build, check=False).stderr
    lend_templates(layout, recipes.release("2.10.0").ops_codegen)
    sh("cmake", "--build", layout.build)
