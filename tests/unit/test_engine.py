"""The planner and executor, on stages that only write files."""

import os
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from xpubuild.engine.checkpoints import Checkpoints
from xpubuild.engine.events import Listener, Progress
from xpubuild.engine.executor import execute
from xpubuild.engine.planner import plan
from xpubuild.engine.stage import Stage, action
from xpubuild.errors import Interrupted, XpubuildError

READS = {"a": (), "b": (), "c": ("a",), "d": ("b", "c"), "e": ("d",)}


@pytest.fixture(autouse=True, scope="module")
def no_waiting_for_the_disk():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "fsync", lambda descriptor: None)
        yield


class Joining(Stage):
    """Its output is its input, and the outputs of the stages that it reads."""

    def __init__(self, name, directory, value, fault=None):
        self.name, self.reads, self.directory, self.value, self.fault = name, READS[name], directory, value, fault

    def inputs(self):
        return {"value": self.value}

    def steps(self):
        return [action("join", self.run)]

    def run(self, attempt):
        output = self.directory / self.name
        output.write_text("half")
        if self.fault:
            raise self.fault
        output.write_text(f"{self.value}({','.join((self.directory / name).read_text() for name in self.reads)})")
        attempt.produced(output, "size")


def build(directory, values, faults=None, until="e"):
    stages = [Joining(name, directory, values[name], (faults or {}).get(name)) for name in READS if name <= until]
    return execute(plan(stages, Checkpoints(directory)), Checkpoints(directory), Listener())


EVENTS = st.tuples(
    st.sampled_from(["change", "fail", "interrupt", "until", "delete", "empty", "tear", "forget"]),
    st.sampled_from(list(READS)),
    st.sampled_from("xyz"),
)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.lists(EVENTS, max_size=12))
def test_any_history_ends_as_a_clean_build_would(tmp_path_factory, events):
    directory, values = tmp_path_factory.mktemp("history"), dict.fromkeys(READS, "x")
    for event, name, value in events:
        checkpoint = directory / "state" / f"{name}.json"
        if event == "change":
            values[name] = value
        elif event in ("fail", "interrupt"):
            build(directory, values, {name: XpubuildError("No.") if event == "fail" else Interrupted(15)})
        elif event == "until":
            build(directory, values, until=name)
        elif event == "empty":
            (directory / name).write_text("")
        elif event == "tear" and checkpoint.exists():
            checkpoint.write_bytes(checkpoint.read_bytes()[:40])
        else:
            (checkpoint if event == "forget" else directory / name).unlink(missing_ok=True)
    build(directory, values)
    assert (directory / "e").read_text() == "{e}({d}({b}(),{c}({a}())))".format(**values)
    assert build(directory, values) == {}


class HandingOnItsLength(Joining):
    def run(self, attempt):
        super().run(attempt)
        attempt.hand_on({"length": str(len(self.value))})


class ReadingTheLength(Joining):
    def __init__(self, directory):
        super().__init__("c", directory, "x")
        self.reads = ("a.length",)

    def run(self, attempt):
        pass


@pytest.mark.parametrize(
    ("value", "redo", "planned", "done"),
    [("x", "", "skip", "skip"), ("y", "", "may run", "skip"), ("yy", "", "may run", "run"), ("x", "a", "run", "run")],
)
def test_a_stage_that_reads_a_part_runs_only_if_that_part_changes(tmp_path, value, redo, planned, done):
    checkpoints = Checkpoints(tmp_path)
    execute(
        plan([HandingOnItsLength("a", tmp_path, "x"), ReadingTheLength(tmp_path)], checkpoints), checkpoints, Listener()
    )
    decisions = plan([HandingOnItsLength("a", tmp_path, value), ReadingTheLength(tmp_path)], checkpoints, redo)
    assert decisions[1].action == planned
    outcomes = execute(decisions, checkpoints, Listener())
    assert (decisions[1].action, "c" in outcomes) == (done, done == "run")


def test_a_stage_that_fails_before_its_first_step_has_a_log(tmp_path):
    class Unplannable(Joining):
        def steps(self):
            raise XpubuildError("No steps.")

    stages = [Unplannable("a", tmp_path, "x")]
    outcome = execute(plan(stages, Checkpoints(tmp_path)), Checkpoints(tmp_path), Listener())["a"]
    assert outcome.state == "failed" and "error: No steps." in outcome.log.read_text()


def test_progress_is_on_disk_before_the_stage_ends(tmp_path):
    class Counting(Joining):
        def run(self, attempt):
            attempt.progress(Progress(3, 10))
            seen.append(Checkpoints(tmp_path).read("a"))

    seen = []
    execute(plan([Counting("a", tmp_path, "x")], Checkpoints(tmp_path)), Checkpoints(tmp_path), Listener())
    assert (seen[0].state, seen[0].done, seen[0].total) == ("running", 3, 10) and seen[0].seconds > 0


def test_stages_that_may_overlap_do(tmp_path):
    meeting = threading.Barrier(2, timeout=30)

    class Meeting(Joining):
        overlaps = ("a",)

        def run(self, attempt):
            meeting.wait()

    stages = [Meeting(name, tmp_path, "x") for name in "ab"]
    outcomes = execute(plan(stages, Checkpoints(tmp_path)), Checkpoints(tmp_path), Listener())
    assert [outcome.state for outcome in outcomes.values()] == ["done", "done"]
