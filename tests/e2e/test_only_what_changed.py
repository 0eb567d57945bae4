"""Which stages an edit costs, and the small comforts of the command line. On the tiny source."""

import json
from pathlib import Path

import pytest
from harness import Tool, commit, edit, ran, script, sh
from tiny_source import append_mark, marks_in


def append(path, text="\n"):
    with path.open("a") as file:
        file.write(text)


def test_in_a_checkout_each_kind_of_edit_runs_only_the_stages_that_read_it(tiny):
    tiny.flags = (*tiny.flags[:4], "--develop")
    tiny.build()
    for name, stages in {
        "SAMPLE.md": [],
        "minitorch/__init__.py": ["verify"],
        "minitorch/new.py": ["verify"],
        "c10/common.h": ["compile", "wheel", "verify"],
        "c10/parts/new.cpp": ["configure", "compile", "wheel", "verify"],
        "version.txt": ["configure", "compile", "wheel", "verify"],
    }.items():
        append(tiny.checkout / name)
        assert ran(tiny.build()) == ["source", "patch", *stages], name
        assert ran(tiny.build()) == []
    commit(tiny.checkout)
    assert "configure" not in ran(tiny.build())
    append(tiny.checkout / "minitorch/__init__.py", "raise ImportError\n")
    assert tiny.build(code=1)["failed_stage"] == "verify"


def test_a_copy_is_configured_again_only_for_what_cmake_reads(tiny):
    tiny.build()
    append_mark(tiny.checkout / "c10/common.h", "edited")
    result = tiny.build()
    assert ran(result) == ["source", "patch", "compile", "wheel"] and "edited" in marks_in(Path(result["wheel"]))
    assert ran(tiny.build()) == []
    append_mark(tiny.checkout / "c10/parts/new.cpp", "added")
    assert "added" in marks_in(Path(tiny.build()["wheel"]))
    assert "configure" in ran(tiny.build("--redo", "patch"))


def test_what_configure_wrote_into_the_source_outlasts_an_edit(tiny):
    line = '[[gnu::used]] static const char* generated = \\"MARK\\" \\":generated\\";'
    header = '"${PROJECT_SOURCE_DIR}/c10/common.h"'
    generator = f'file(READ {header} text)\nif(NOT text MATCHES generated)\nfile(APPEND {header} "{line}")\nendif()\n'
    append(tiny.checkout / "CMakeLists.txt", generator)
    tiny.build()
    for name in ("c10/sum.cpp", "c10/common.h", "CMakeLists.txt"):
        append(tiny.checkout / name)
        assert "generated" in marks_in(Path(tiny.build()["wheel"])), name


def test_the_editor_is_given_the_users_paths_and_an_error_names_them(tiny):
    edit(tiny.checkout / "c10/sum.cpp", "return ideep", "return idep")
    assert f"\n{tiny.checkout}/c10/sum.cpp:" in tiny.run("build", *tiny.flags, code=1).stderr
    entries = {entry["file"]: entry for entry in json.loads((tiny.work / "compile_commands.json").read_text())}
    directories = [
        word for word in entries[f"{tiny.checkout}/c10/sum.cpp"]["arguments"] if word.endswith("ideep/include")
    ]
    assert directories == [f"-I{tree}/third_party/ideep/include" for tree in (tiny.checkout, tiny.work / "pytorch")]


def test_a_changed_requirement_installs_or_removes_that_package_alone(tiny):
    tools = ["cmake>=3.19,<4", "ninja", "setuptools==72.1.0", "wheel", "six"]
    recipe = script(tiny.directory / "own.toml", f'format = 1\nextends = "2.5.1"\nbuild_tools = {tools}\n')
    [packages] = tiny.work.glob("venv/lib/*/site-packages")
    untouched = (packages / "cmake/__init__.py").stat().st_ino
    for flags, has_it in ((("--torch", recipe), True), ((), False)):
        lock = json.loads(Path(tiny.build(*flags, "--until", "python")["lock"]).read_text())
        assert (packages / "six.py").exists() == ("six" in lock["python_packages"]) == has_it
        assert "-m venv" not in tiny.run("logs", "--stage", "python").stdout
    assert (packages / "cmake/__init__.py").stat().st_ino == untouched


def test_verbose_streams_every_line_of_the_logs_without_secrets(tiny):
    append(tiny.checkout / "CMakeLists.txt", 'message(STATUS "It is $ENV{MY_TOKEN}.")\n')
    done = tiny.run("build", *tiny.flags, "--set", "MY_TOKEN=hunter22", "--verbose", "--json")
    assert json.loads(done.stdout)["status"] == "ok" and "hunter22" not in done.stderr and "-- It is ***" in done.stderr
    assert (tiny.work / "logs/compile-1.log").read_text() in done.stderr


def test_debugging_variables_reach_shells_and_tests_and_never_the_build(tiny):
    tiny.flags = tiny.flags[:4]
    tiny.env = {"ONEDNN_VERBOSE": "1", "MINE": "2", "OTHER": "3", "PYTORCH_BUILD_VERSION": "4"}
    seen = "seen [$ONEDNN_VERBOSE $MINE $OTHER]"
    append(tiny.checkout / "CMakeLists.txt", 'message(STATUS "seen [$ENV{ONEDNN_VERBOSE}$ENV{MINE}]")\n')
    version = tiny.build("--pass-env", "MINE", "--test", f'echo "{seen}"')["version"]
    assert "seen []" in tiny.run("logs", "--stage", "configure").stdout
    assert "seen [1 2 ]" in tiny.run("logs", "--stage", "verify").stdout
    shown = tiny.run("shell", "--pass-env", "MINE", "--command", f'echo "{seen}" $PYTORCH_BUILD_VERSION')
    assert shown.stdout == f"seen [1 2 ] {version}\n"


def test_a_failed_assertion_is_shown_as_the_test_wrote_it(tiny):
    tiny.flags = tiny.flags[:4]
    message = " ".join(["a long message"] * 20)
    check = script(tiny.directory / "check.py", f"assert 1 == 2, {message!r}\n")
    done = tiny.start("build", *tiny.flags, "--test", f"python {check}", stderr=-1, text=True)
    said = done.communicate()[1]
    assert done.returncode == 1 and f"\nAssertionError: {message}\n" in said and "no rule knows" not in said.lower()


@pytest.mark.parametrize(
    ("words", "code", "printed"),
    [
        (("--", "printf", "%s|", "$HOME; `a b`", "--json", "-h"), 0, "$HOME; `a b`|--json|-h|"),
        (("--", "sh", "-c", "exit 7"), 7, ""),
        (("--", "no-such-program"), 127, ""),
        (("--",), 2, ""),
        (("--command", "true", "--", "true"), 2, ""),
    ],
)
def test_shell_runs_the_words_after_two_dashes_as_they_are(tiny, words, code, printed):
    tiny.build("--until", "env")
    assert tiny.run("shell", *words, code=code).stdout == printed


def test_packing_runs_ninja_only_if_compile_has_not_just_done_so(tiny):
    for flags, runs_ninja in (((), False), (("--redo", "wheel"), True)):
        assert "common" in marks_in(Path(tiny.build(*flags)["wheel"]))
        assert ("Install the project" in tiny.run("logs", "--stage", "wheel").stdout) == runs_ninja


@pytest.mark.long
def test_a_later_venv_takes_pip_from_the_cache_and_redo_renews_it(tiny, tmp_path):
    first, second = (Tool(tmp_path / name, tmp_path / "cache", tiny.flags) for name in ("first", "the sécond"))
    first.build("--until", "python")
    [seed] = first.cache.glob("pythons/pip-*/")
    script(seed / "from_the_seed.py", "")
    second.build("--until", "python")
    programs = second.work / "venv/bin"
    assert f" from {second.work}/venv/" in sh(programs / "pip", "--version").stdout
    assert sh(programs / "python", "-c", "import from_the_seed", check=False).returncode == 0
    second.build("--until", "python", "--redo", "python")
    assert sh(programs / "python", "-c", "import from_the_seed", check=False).returncode == 1
    assert not (seed / "from_the_seed.py").exists()
