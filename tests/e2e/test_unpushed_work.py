"""A colleague who cannot see the author's checkout rebuilds what it had."""

import shutil
from pathlib import Path

import pytest
from harness import Tool, commit, git
from tiny_source import append_mark, marks_in

SUBMODULE = "third_party/ideep"


@pytest.fixture
def author(tiny):
    """Has built a clone with unpushed commits, in it and in a submodule, and with an edit."""
    clone = tiny.clone = tiny.directory / "clone"
    append_mark(tiny.checkout / "c10/parts/dropped.cpp", "dropped")
    commit(tiny.checkout)
    git(tiny.directory, "clone", "--recursive", tiny.checkout, clone)
    append_mark(clone / SUBMODULE / "include/ideep.h", "inner")
    commit(clone / SUBMODULE)
    append_mark(clone / "c10/parts/new.cpp", "committed")
    (clone / "c10/parts/dropped.cpp").unlink()
    commit(clone)
    append_mark(clone / "c10/sum.cpp", "edited")
    tiny.built = tiny.build("--source", clone)
    return tiny


def rebuilt(author, *flags):
    shutil.rmtree(author.clone)
    colleague = Tool(author.directory / "colleague", author.directory / "empty cache")
    return colleague.build("--trust-lock", "--until", "wheel", *flags)


def test_from_a_report(author):
    assert "is not pushed" in author.run("report", "--output", "report.tar.gz").stdout
    result = rebuilt(author, "--lock", author.directory / "report.tar.gz")
    assert marks_in(Path(result["wheel"])) == {"common", "inner", "committed", "edited"}
    assert result["version"] == author.built["version"]


def test_from_a_report_in_a_checkout_that_has_an_edit_of_its_own(author):
    author.run("report", "--output", "report.tar.gz")
    append_mark(author.checkout / "c10/common.h", "own")
    flags = ("--lock", "report.tar.gz", "--trust-lock", "--source", author.checkout, "--until", "wheel")
    assert {"committed", "edited", "own"} <= marks_in(Path(author.json("build", *flags)["wheel"]))
    commit(author.checkout)
    assert "are left out, since your source is not at their commit" in author.run("build", *flags).stdout


@pytest.mark.long
def test_from_a_bundle_although_nothing_was_ever_pushed(author):
    git(author.clone, "remote", "remove", "origin")
    for name in ("ideep", "mkl-dnn"):
        (author.directory / name).symlink_to(author.sample / name)
    author.build("--source", author.clone, "--redo", "source")
    assert "nobody else can rebuild it" in author.run("report").stderr
    lock = author.work / "xpubuild.lock.json"
    author.run("bundle", "--lock", lock, "--trust-lock", "--output", "all.tar")
    result = rebuilt(author, "--lock", lock, "--offline", "--bundle", author.directory / "all.tar")
    assert Path(result["wheel"]).read_bytes() == Path(author.built["wheel"]).read_bytes()
