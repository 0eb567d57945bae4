"""Reading never writes, and what is in use cannot be cleaned away."""

import contextlib

from harness import Tool, script, snapshot, wait_for
from tiny_source import during_compile

from xpubuild.workdir.cache_directory import claim_cache


def waiting(tool):
    return f"cd {tool.directory}; touch waiting; until [ -f go ]; do sleep 0.1; done"


@contextlib.contextmanager
def in_the_middle_of(tool, *words):
    during_compile(tool.sample, "before", waiting(tool))
    with tool.start(*words) as process:
        try:
            wait_for(lambda: (tool.directory / "waiting").exists() or process.poll() is not None)
            yield
        finally:
            (tool.directory / "go").touch()
    assert process.returncode == 0


def test_a_shell_leaves_a_running_builds_files_alone(tiny):
    with in_the_middle_of(tiny, "build", *tiny.flags):
        before = snapshot(tiny.work / "env")
        assert tiny.run("shell", "--jobs", "7", "--no-compiler-cache", "--command", "echo $MAX_JOBS").stdout == "7\n"
        assert snapshot(tiny.work / "env") == before


def test_the_cache_is_not_cleaned_under_a_build_of_another_workdir(tiny):
    tiny.cache = tiny.directory / "cache"
    claim_cache(tiny.cache)
    elsewhere = Tool(tiny.directory / "elsewhere", tiny.cache)
    with in_the_middle_of(tiny, "build", *tiny.flags, "--redo", "source"):
        assert "is using" in elsewhere.run("clean", "--caches", code=4).stderr
        assert (tiny.cache / "git").exists()
    elsewhere.run("clean", "--caches")
    assert not (tiny.cache / "git").exists()


def test_a_workdir_is_not_emptied_under_a_night(tiny):
    script(tiny.directory / "m.toml", f'source = "{tiny.checkout}"\ndevice = "cpu"\n')
    with in_the_middle_of(tiny, "nightly", "--matrix", "m.toml"):
        tiny.run("clean", "--all", code=4)
    assert list(tiny.directory.glob("public/nights/*/default/record.json"))


def test_a_workdir_is_not_emptied_under_a_shell(tiny):
    tiny.build("--until", "env")
    with in_the_middle_of(tiny, "shell", "--command", waiting(tiny)):
        tiny.run("clean", "--all", code=4)
    tiny.run("clean", "--all")
