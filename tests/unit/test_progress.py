"""What a long stage shows while it works."""

import itertools
from types import SimpleNamespace

import pytest

from xpubuild.cli.terminal import Terminal
from xpubuild.engine.events import Activity, Progress
from xpubuild.pipeline.ninja import SlowSteps, Watcher

HOST_FILES = [f"host{number}.cpp.o" for number in range(98)]


def lines_shown(capsys, activities):
    terminal = Terminal()
    for activity in activities:
        terminal.working("system", activity)
    return capsys.readouterr().out.splitlines()


def test_a_step_that_cannot_count_its_work_is_never_silent_for_over_a_minute(capsys):
    terminal, spoke_at = Terminal(), [0]
    for second in range(3600):
        terminal.working("system", Activity(1, 2, "making the root", second, None, "Unpacking gcc"))
        shown = capsys.readouterr().out
        if shown:
            assert "step 1 of 2, making the root" in shown and "Unpacking gcc" in shown
            spoke_at.append(second)
    assert spoke_at[1] <= 5 and spoke_at[-1] >= 3540
    assert max(later - earlier for earlier, later in itertools.pairwise(spoke_at)) <= 60
    assert len(spoke_at) < 100


def test_a_short_step_says_nothing(capsys):
    assert lines_shown(capsys, [Activity(1, 1, "checking", 1, None, "")]) == []


def test_the_time_left_follows_the_share_of_time_and_not_the_count(capsys):
    start = Activity(1, 1, "compiling", 0, Progress(0, 100, share=0), "")
    later = Activity(1, 1, "compiling", 60, Progress(90, 100, share=0.25), "")
    assert lines_shown(capsys, [start, later])[0].endswith("90/100 steps, about 3 min 00 s left")


def test_a_password_in_a_programs_output_is_not_shown(capsys):
    line = "Fetching the index of packages from https://me:hunter2hunter2hunter2@mirror.invalid/debian"
    assert "hunter2" not in lines_shown(capsys, [Activity(1, 1, "installing", 10, None, line)])[0]


@pytest.fixture
def spec(spec_for):
    spec = spec_for(arch="pvc")
    spec.layout.build.mkdir(parents=True)
    return spec


def test_a_kernel_weighs_more_than_a_host_file(spec):
    kernel = spec.release.kernel_objects[0].rpartition("/")[2].replace("*", "Add")
    steps = SlowSteps(spec, [*HOST_FILES, kernel, "libtorch.so"])
    after_a_host_file = steps.progress(1, 100).share
    (spec.layout.build / kernel).touch()
    assert after_a_host_file < 0.01 < steps.progress(1, 100).share


def test_the_nested_build_counts_while_it_is_one_running_step(spec):
    nested = spec.layout.build / spec.release.nested_build / "src/xpu_mkldnn_proj-build"
    steps = SlowSteps(spec, [*HOST_FILES, f"{spec.release.nested_build}/stamp"])
    before = steps.progress(98, 99)
    nested.mkdir(parents=True)
    (nested / "build.ninja").write_text("build a.cpp.o: CXX a.cpp\nbuild b.cpp.o: CXX b.cpp\n")
    (nested / ".ninja_log").write_text("# ninja log v5\n0\t900\t1\ta.cpp.o\tabc\n")
    halfway = steps.progress(98, 99)
    assert halfway.detail == "oneDNN at 50%"
    assert before.share < halfway.share < 0.9


def test_ninjas_check_of_its_own_rules_is_not_counted(spec, tmp_path):
    log, shown = tmp_path / "compile.log", []
    log.touch()
    attempt = SimpleNamespace(log_path=log, log_position=lambda: log.stat().st_size, progress=shown.append)
    watcher = Watcher(attempt, SlowSteps(spec, HOST_FILES))
    for line in ("[0/2] Re-checking globbed directories...", "[1/2] Re-running CMake...", "[1/98] Building CXX object"):
        with log.open("a") as file:
            print(line, file=file)
        watcher.show_progress()
    assert [(progress.done, progress.total) for progress in shown] == [(1, 98)]
