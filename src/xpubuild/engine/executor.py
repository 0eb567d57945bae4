"""Runs a plan, with stages side by side where they allow it."""

import contextlib
import os
import queue
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec

from xpubuild.engine.checkpoints import Checkpoint, Checkpoints, State
from xpubuild.engine.events import Listener
from xpubuild.engine.planner import Decision, inputs_of
from xpubuild.engine.stage import Attempt, Stage, run_step
from xpubuild.errors import Interrupted, XpubuildError, as_failure
from xpubuild.files import PRIVATE, tail_of
from xpubuild.redact import redactor
from xpubuild.system import cancel, leftovers

# Never a wait without an end: signal handlers must get to run on Windows too.
_TICK_SECONDS = 0.25


class Outcome(msgspec.Struct, frozen=True):
    state: State
    seconds: float
    log: Path | None
    error: XpubuildError | Interrupted | None = None
    # Where in the log our own report of the error begins, in bytes.
    error_position: int = 0


def execute(
    decisions: Sequence[Decision],
    checkpoints: Checkpoints,
    listener: Listener,
    on_done: Callable[[str], object] = lambda _: None,
) -> dict[str, Outcome]:
    """After a failure, stages that are under way finish, and no other starts.

    `on_done` also hears of a stage that turned out to be up to date, which has no outcome.
    """
    unfinished = [_StageRun(decision, checkpoints, listener) for decision in decisions if decision.is_pending]
    finished: queue.SimpleQueue[_StageRun] = queue.SimpleQueue()
    outcomes: dict[str, Outcome] = {}
    try:
        while True:
            has_failed = any(outcome.error for outcome in outcomes.values())
            if not has_failed and not cancel.requested():
                _start_what_can(unfinished, finished, on_done)
            if not any(run.thread for run in unfinished):
                return outcomes
            run = _next_to_end(unfinished, finished)
            unfinished.remove(run)
            outcomes[run.stage.name] = run.outcome
            run.show_log()
            listener.ended(run.stage.name, run.outcome.state, run.outcome.seconds)
            if run.outcome.state == "done":
                on_done(run.stage.name)
    finally:
        for run in unfinished:
            if run.thread:
                run.thread.join()


def _start_what_can(
    unfinished: list["_StageRun"], finished: "queue.SimpleQueue[_StageRun]", on_kept: Callable[[str], object]
) -> None:
    for run in list(unfinished):
        earlier_runs = unfinished[: unfinished.index(run)]
        if run.thread or not all(earlier.stage.name in run.stage.overlaps for earlier in earlier_runs):
            continue
        if run.is_up_to_date():
            unfinished.remove(run)
            on_kept(run.stage.name)
        else:
            run.start(finished.put)


def _next_to_end(unfinished: list["_StageRun"], finished: "queue.SimpleQueue[_StageRun]") -> "_StageRun":
    while True:
        try:
            return finished.get(timeout=_TICK_SECONDS)
        except queue.Empty:
            for run in unfinished:
                run.show_activity()


def run_alone(stage: Stage, reason: str, checkpoints: Checkpoints, listener: Listener) -> None:
    execute_or_raise([Decision(stage, "run", reason)], checkpoints, listener)


def execute_or_raise(decisions: Sequence[Decision], checkpoints: Checkpoints, listener: Listener) -> None:
    """For a temporary workdir, whose logs go with it: the end of a failed stage's is shown first."""
    with cancel.deferred_signals(), leftovers.owning(os.urandom(12).hex()):
        outcomes = execute(decisions, checkpoints, listener)
        cancel.check()
    for name, outcome in outcomes.items():
        if outcome.error is None:
            continue
        if outcome.log:
            # The last line is the error itself.
            last_lines = tail_of(outcome.log, 8000).splitlines()[-15:-1]
            listener.noted(name, "\n".join(last_lines))
        raise outcome.error


class _StageRun:
    """One stage, in a thread of its own."""

    def __init__(self, decision: Decision, checkpoints: Checkpoints, listener: Listener) -> None:
        self.stage = decision.stage
        self.thread: threading.Thread | None = None
        self.outcome = Outcome("running", 0, None)
        self._decision = decision
        self._checkpoints = checkpoints
        self._listener = listener
        self._checkpoint = Checkpoint(state="running", run=os.urandom(8).hex())
        self._attempt: Attempt | None = None
        self._started = 0.0
        self._error_position = 0

    def is_up_to_date(self) -> bool:
        self._decision.decide_again(self._checkpoints)
        return not self._decision.is_pending

    def start(self, when_ended: Callable[["_StageRun"], None]) -> None:
        def run() -> None:
            try:
                self.outcome = self._run()
            finally:
                when_ended(self)

        self._listener.started(self.stage.name, self._decision.reason)
        self.thread = threading.Thread(target=run)
        self.thread.start()

    def show_log(self) -> None:
        if self._attempt:
            self._listener.logged(self._attempt.log_path)

    def show_activity(self) -> None:
        self.show_log()
        if self._attempt:
            self._listener.working(self.stage.name, self._attempt.activity())

    def _run(self) -> Outcome:
        self._started = time.monotonic()
        self._checkpoint.started = time.time()
        try:
            self._run_with_log()
            self._save("done")
        except Interrupted as interruption:
            return self._unfinished("interrupted", interruption)
        except Exception as error:
            return self._unfinished("failed", as_failure(error))
        return self._ended()

    def _run_with_log(self) -> None:
        name = self.stage.name
        self._checkpoint.inputs = inputs_of(self.stage)
        self._checkpoint.read = self._checkpoints.versions_of(self.stage.reads)
        log_path = self._checkpoints.new_log(name)
        self._checkpoint.log = self._checkpoints.stored(log_path)
        if redactor.secrets:
            # Programs write to the log themselves, and a kill leaves it as it is.
            log_path.touch(PRIVATE)
        with log_path.open("ab", buffering=0) as log:
            attempt = self._attempt = Attempt(name, self._checkpoint, self._checkpoints, log, self._listener)
            try:
                self._run_steps(attempt)
            except Exception as error:
                self._error_position = attempt.log_position()
                if not isinstance(error, XpubuildError | OSError):
                    attempt.write(traceback.format_exc())
                attempt.write(f"error: {error}")
                raise
            finally:
                redactor.blot_out(log_path)

    def _run_steps(self, attempt: Attempt) -> None:
        attempt.write(f"# {self.stage.name}: {self._decision.reason}")
        self.stage.begin()
        # Before the old checkpoint goes, since steps may depend on it.
        steps = self.stage.steps()
        self._save("running")
        for number, step in enumerate(steps, 1):
            cancel.check()
            attempt.begin_step(number, steps)
            run_step(step, attempt)

    def _save(self, state: State) -> None:
        self._checkpoint.state = state
        self._checkpoint.seconds = time.monotonic() - self._started
        self._checkpoints.write(self.stage.name, self._checkpoint)

    def _unfinished(self, state: State, error: XpubuildError | Interrupted) -> Outcome:
        # On a full disk the checkpoint stays "running", which also means: run again.
        with contextlib.suppress(OSError):
            self._save(state)
        return self._ended(error)

    def _ended(self, error: XpubuildError | Interrupted | None = None) -> Outcome:
        log = None
        if self._attempt:
            log = self._attempt.log_path
        return Outcome(self._checkpoint.state, self._checkpoint.seconds, log, error, self._error_position)
