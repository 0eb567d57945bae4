"""Options add to the workdir's choices, and what is ambiguous is refused."""

import json

import pytest
from harness import commit, git, script, sh


@pytest.fixture
def user(tiny):
    """Has built a checkout with several choices, and from now on types no more than each test says."""
    tiny.starts_afresh = False
    tiny.flags = ()
    tiny.build("--develop", "--set", "A=1", "--set", "B=1", "--until", "source")
    return tiny


def chosen(tool, *flags):
    tool.build(*flags, "--until", "source")
    choices = json.loads((tool.work / "state/build.json").read_text())["effective"]
    assert choices.pop("source") == str(tool.checkout)
    return {name: sorted(value) if isinstance(value, list) else value for name, value in choices.items() if value}


BEFORE = {"device": "cpu", "develop": True, "set_": ["A=1", "B=1"]}


def test_one_more_option_keeps_the_checkout_and_the_other_choices(user):
    assert chosen(user, "--test", "true") == {**BEFORE, "test": ["true"]}
    assert chosen(user, "--set", "B=2", "--torch", "2.6")["set_"] == ["A=1", "B=2"]
    assert "--develop" in user.run("plan").stderr


def test_every_choice_can_be_turned_off_and_the_command_be_repeated(user):
    chosen(user, "--test", "true", "--profile", "quick")
    for _ in range(2):
        off = ("--no-develop", "--set", "A", "--test", "", "--profile", "")
        assert chosen(user, *off) == {"device": "cpu", "set_": ["B=1"]}
    assert chosen(user, "--set", "A=3")["set_"] == ["A=3", "B=1"]


@pytest.mark.parametrize("flags", [("--set", "USE_CUDA"), ("--ref", ""), ("--source", ""), ("--fresh", "--amend")])
def test_a_forgotten_value_is_not_taken_for_turning_off(user, flags):
    assert flags[0] in user.build(*flags, code=2)["error"]


def test_a_command_that_names_its_source_gets_no_remembered_choice_unasked(user):
    script(user.directory / "named.toml", f'source = "{user.checkout}"\ndevice = "cpu"\n')
    source = ("--source", user.checkout, "--device", "cpu")
    for flags in (source, ("--distro", "debian12"), ("--settings", "named.toml")):
        refusal = user.build(*flags, "--until", "source", code=2)
        assert "--set A=... --set B=... --develop" in refusal["error"] and "--fresh" in refusal["fix"]
    assert chosen(user, *source, "--amend") == BEFORE
    assert "This drops what the workdir last had: --set A" in user.run("plan", *source, "--fresh").stderr
    assert chosen(user, *source, "--fresh") == chosen(user, *source) == {"device": "cpu"}
    assert "no build" in user.build("--amend", "--workdir", "new", code=2)["error"]


def test_a_choice_in_the_settings_file_drops_none_and_counts_when_it_changes(user):
    user.settings(profile="quick", set=["C=1"])
    assert chosen(user) == {**BEFORE, "profile": "quick", "set_": ["A=1", "B=1", "C=1"]}
    assert chosen(user, "--profile", "debug", "--set", "C") == chosen(user) == {**BEFORE, "profile": "debug"}
    user.settings(profile="profile")
    assert chosen(user)["profile"] == "profile"
    user.settings()
    assert chosen(user) == BEFORE


def test_bundle_takes_the_workdirs_choices(user):
    said = user.run("bundle", "--output", "b.tar", "--dry")
    assert f"copy {user.checkout}" in said.stdout and "conda" not in said.stdout


def test_a_bundle_for_a_free_threaded_python_gets_that_ones_wheels(user):
    assert "--abi=cp313t" in user.run("bundle", "--output", "b.tar", "--python", "3.13t", "--dry").stdout


def test_bisect_leaves_the_choices_as_it_found_them(user):
    good = git(user.checkout, "rev-parse", "HEAD")
    script(user.checkout / "CMakeLists.txt", "message(FATAL_ERROR)")
    bad = commit(user.checkout)
    assert user.json("bisect", "--good", good, "--bad", bad, "--broken-build")["commit"] == bad
    assert chosen(user) == BEFORE


@pytest.mark.parametrize("variable", ["DEBUG=1", "CMAKE_BUILD_TYPE=Debug"])
def test_pytorchs_own_switch_gives_a_debug_build_with_either_backend(tool, variable):
    flags = ("--source", "sample", "--torch", "2.14", "--device", "cpu", "--set", variable)
    assert "cmake.build-type=Debug" in tool.run("plan", *flags).stdout
    assert "LDFLAGS" not in tool.run("env", *flags).stdout
    assert "contradicts" in tool.run("plan", *flags, "--profile", "quick", code=2).stderr


TWINS = "".join(f"int {name}(int n) {{\n//a\n//b\n//c\n  n += 1;\n//d\n//e\n//f\n  return n;\n}}\n" for name in "fg")


@pytest.mark.parametrize("twin", [0, 1])
def test_a_patch_that_is_in_the_source_is_not_applied_to_a_twin_of_its_code(tiny, twin):
    file = script(tiny.checkout / "c10/twins.cpp", TWINS)
    commit(tiny.checkout)
    lines = TWINS.splitlines(keepends=True)
    lines[4 + 10 * twin] = "  n += 2;\n"
    file.write_text("".join(lines))
    patch = script(tiny.directory / "fix.patch", sh("git", "diff", cwd=tiny.checkout).stdout)
    flags = (*tiny.flags, "--patch", patch, "--until", "patch")
    assert "already in the source" in tiny.run("build", *flags).stdout
    assert (tiny.work / "pytorch/c10/twins.cpp").read_text() == file.read_text()
    file.write_text("\n\n" + file.read_text())
    assert "more context" in tiny.json("build", *flags, code=1)["fix"]


def test_a_series_with_old_macintosh_line_ends_is_applied(tiny):
    for name in "ab":
        script(tiny.directory / f"patches/{name}.patch", f"--- /dev/null\n+++ b/{name}.md\n@@ -0,0 +1 @@\n+A note.\n")
    (tiny.directory / "patches/series").write_bytes(b"# Ours\ra.patch\rb.patch\r")
    tiny.build("--patch", "patches", "--until", "patch")
    assert {"a.md", "b.md"} <= {path.name for path in (tiny.work / "pytorch").iterdir()}
