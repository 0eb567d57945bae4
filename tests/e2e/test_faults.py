"""Full disks, damaged state, and other single faults. test_campaign.py has the random signals."""

import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from harness import Tool, on_a_copy, processes_in, ran, require_root, script, sh, until_it_starts, wait_for

CPU = ("--source", "sample", "--device", "cpu")


@pytest.fixture(scope="module")
def built(can_build, cache, tmp_path_factory):
    tool = Tool(tmp_path_factory.mktemp("cpu"), cache, (*CPU, "--until", "wheel"))
    tool.wheel = Path(tool.build()["wheel"]).read_bytes()
    return tool


@pytest.fixture
def cpu(built):
    with on_a_copy(built.directory):
        yield built


def ends_well(tool):
    result = tool.build()
    assert Path(result["wheel"]).read_bytes() == tool.wheel
    return ran(result)


def test_a_second_build_is_told_who_holds_the_workdir_and_leftovers_are_ended(cpu):
    hang = script(
        cpu.directory / "hang.cmake",
        "execute_process(COMMAND sh -c \"trap '' TERM; setsid sleep 600 & touch hanging; wait\")\n",
    )
    with cpu.start("build", *cpu.flags, "--set", f"CMAKE_PROJECT_INCLUDE_BEFORE={hang}") as build:
        wait_for(lambda: list(cpu.work.glob("pytorch/**/hanging")))
        assert f"process {build.pid}" in cpu.run("build", *cpu.flags, code=4).stderr
        cpu.run("clean", code=4)
        assert cpu.json("status")["running"] and "setup.py" in cpu.run("logs").stdout
        # With the watchdog gone too, it falls to the next run.
        for child in psutil.Process(build.pid).children():
            if "leftovers" in " ".join(child.cmdline()):
                child.kill()
        build.kill()
    assert processes_in(cpu.work) and cpu.states()["configure"] == "interrupted"
    ends_well(cpu)
    assert not processes_in(cpu.work)


@pytest.mark.parametrize("content", ["", '{"format": 1, "sta', "\0" * 100])
def test_a_damaged_checkpoint_reruns_its_stage(cpu, content):
    (cpu.work / "state/wheel.json").write_text(content)
    assert cpu.reruns() == {"wheel": "its checkpoint is damaged"}
    assert ends_well(cpu) == ["wheel"]


def test_a_checkpoint_whose_result_has_another_shape_counts_as_damaged(cpu):
    file = cpu.work / "state/system.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"result": {"packages": {"git": "2.39"}}}))
    assert cpu.reruns() == {"system": "its checkpoint is damaged"}
    assert ends_well(cpu) == ["system"]


def test_what_a_kill_left_half_written_is_removed(cpu):
    directories = [cpu.work, *cpu.work.glob("venv/lib/*/site-packages")]
    directories += [cpu.work / name for name in ("state", "dist", "env", "wheel", "verify", "pytorch/build")]
    debris = [script(directory / ".some.file.77-78.partial", "half") for directory in directories]
    cpu.build("--redo", "system")
    assert [path for path in debris if path.exists()] == []


def test_bytecode_that_a_full_disk_cut_short_is_dropped(cpu):
    bytecode = next(cpu.work.glob("venv/lib/*/site-packages/setuptools/__pycache__/dist.*.pyc"))
    bytecode.write_bytes(bytecode.read_bytes()[:4096])
    assert ran(cpu.build("--redo", "wheel")) == ["wheel"]


def test_a_newer_checkpoint_is_refused_and_kept(cpu):
    checkpoint = cpu.work / "state/wheel.json"
    checkpoint.write_text(json.dumps({"format": 3}))
    assert "Upgrade" in cpu.build(code=2)["fix"] and json.loads(checkpoint.read_text()) == {"format": 3}


def test_a_cut_short_library_and_a_failing_test_spoil_no_wheel(cpu):
    library = cpu.work / "pytorch/build/lib/libc10.so"
    library.write_bytes(library.read_bytes()[:100])
    assert ends_well(cpu) == ["compile", "wheel"]
    # The same name, with other content.
    (cpu.work / "pytorch/minitorch/lib/extra.so").write_bytes((cpu.work / "pytorch/build/lib/libc10.so").read_bytes())
    assert cpu.json("build", *CPU, "--redo", "wheel", "--test", "false", code=1)["failed_stage"] == "verify"
    assert cpu.wheel in [wheel.read_bytes() for wheel in cpu.work.glob("dist/*.whl")]
    assert next(cpu.work.glob("wheel/*.whl")).read_bytes() != cpu.wheel


def test_a_damaged_checksum_in_dist_is_written_again(cpu):
    checksum = next(cpu.work.glob("dist/*.sha256"))
    good = checksum.read_bytes()
    checksum.write_bytes(b"\xff")
    cpu.build("--redo", "wheel")
    assert checksum.read_bytes() == good


def test_an_error_that_nobody_foresaw_fails_its_stage_like_any_other(cpu):
    code = "import zipfile; zipfile.ZipFile = None; from xpubuild.__main__ import main; main()"
    broken = Tool(cpu.directory, cpu.cache, cpu.flags, program=(sys.executable, "-c", code))
    result = broken.build("--redo", "wheel", code=1)
    assert result["failed_stage"] == "wheel" and cpu.states()["wheel"] == "failed"
    assert "TypeError" in Path(result["stages"][-1]["log"]).read_text()


def test_a_clock_that_jumped_back(cpu):
    for path in (path for path in cpu.work.rglob("*") if not path.is_symlink()):
        os.utime(path, (path.stat().st_mtime + 86400,) * 2)
    old = 'extern "C" float minitorch_host_sum(const float* values, int count) { return ideep::sum(values, count); }'
    hunk = f"@@ -2,3 +2,3 @@\n \n-{old}\n+{old.replace('return', 'return 1 +')}\n \n"
    patch = script(cpu.directory / "one.patch", f"--- a/c10/sum.cpp\n+++ b/c10/sum.cpp\n{hunk}")
    cpu.build("--patch", patch)
    assert cpu.evaluate("minitorch.host_sum([1])") == 2
    ends_well(cpu)


def test_a_moved_workdir(cpu):
    moved = Tool(cpu.directory / "moved", cpu.cache, cpu.flags)
    cpu.work.rename(moved.work)
    moved.wheel = cpu.wheel
    assert ends_well(moved) == ["python", "env", "probe", "configure", "compile", "wheel"]


def test_a_closed_pipe_does_not_stop_it_and_a_closed_terminal_stops_it_cleanly(cpu):
    with cpu.start("build", *cpu.flags, "--redo", "compile", stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as build:
        build.stdout.close()
    assert build.returncode == 0
    ours, theirs = pty.openpty()
    # Under nohup it would inherit that the signal is ignored, and rightly go on.
    terminal = {"stdout": theirs, "stderr": theirs, "preexec_fn": lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)}
    with cpu.start("build", *cpu.flags, "--redo", "configure", **terminal) as build:
        assert b"configure" in os.read(ours, 100)
        os.close(ours)
        os.close(theirs)
        build.send_signal(signal.SIGHUP)
    assert build.returncode == 143
    ends_well(cpu)


@pytest.fixture
def small_disk(tmp_path):
    require_root()
    directory = tmp_path / "disk"
    directory.mkdir()
    sh("mount", "-t", "tmpfs", "-o", "size=400m", "tmpfs", directory)
    yield directory
    sh("umount", "--lazy", directory)


def fill(disk):
    sh("dd", "if=/dev/zero", f"of={disk}/filler", "bs=1M", check=False)


@pytest.mark.parametrize("variable", ["XPUBUILD_CACHE_DIR", "TMPDIR"])
def test_a_full_cache_or_temporary_directory_alone(cpu, small_disk, variable):
    tool = Tool(cpu.directory, cpu.cache, cpu.flags, {variable: str(small_disk / "folder")})
    tool.wheel = cpu.wheel
    (small_disk / "folder").mkdir()
    tool.run("clean", "--stage", "source")
    fill(small_disk)
    assert "space" in tool.run("build", *tool.flags, code={"TMPDIR": 3}.get(variable, 1)).stderr
    (small_disk / "filler").unlink()
    ends_well(tool)


def fill_once_it_starts(tool, stage, disk):
    wait = until_it_starts(tool, stage)
    with tool.start("build", *tool.flags, "--redo", stage, stderr=subprocess.PIPE, text=True) as build:
        wait(build)
        build.send_signal(signal.SIGSTOP)
        fill(disk)
        build.send_signal(signal.SIGCONT)
        said = build.stderr.read()
    return build.returncode, said


def fill_as_the_packer_starts(tool, stage, disk):
    """Packing is too short to be caught from outside, and frees space when it ends."""
    [packages] = tool.work.glob("venv/lib/*/site-packages")
    hook, command = packages / "fill.pth", f"cat /dev/zero >> {disk}/filler"
    hook.write_text(f"import os, sys; 'bdist_wheel' in sys.orig_argv and os.system({command!r})\n")
    done = tool.run("build", *tool.flags, "--redo", stage, code=None)
    hook.unlink()
    # The hook's own block is free again.
    sh("sh", "-c", command, check=False)
    return done.returncode, done.stderr


def test_full_and_read_only_disks(cpu, small_disk):
    tool = Tool(small_disk / "user", small_disk / "cache", cpu.flags, {"TMPDIR": str(small_disk)})
    tool.wheel = cpu.wheel

    # Workdir, cache and temporary directory are all on it. First it fills while each stage runs.
    for stage in ("source", "configure", "compile", "wheel"):
        fail = fill_as_the_packer_starts if stage == "wheel" else fill_once_it_starts
        code, said = fail(tool, stage, small_disk)
        assert code == 1 and "Traceback" not in said, said
        assert "space" in tool.run("build", *tool.flags, code=None).stderr
        (small_disk / "filler").unlink()
    ends_well(tool)
    sh("mount", "-o", "remount,ro", small_disk)
    tool.env = {}
    assert "cannot write" in tool.build("--redo", "wheel", code=3)["error"]
