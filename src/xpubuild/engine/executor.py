"""Runs a plan, with stages side by side where they allow it."""

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from xpubuild.engine.checkpoints import Checkpoint, Checkpoints, State
from xpubuild.engine.planner import Decision
from xpubuild.engine.stage import Attempt, Listener, run_step
from xpubuild.errors import Interrupted, XpubuildError, from_os_error
from xpubuild.files import tail_of
from xpubuild.host import cancel, leftovers


@dataclass(frozen=True)
class Outcome:
    state: State
    seconds: float
    log: Path | None
    error: XpubuildError | Interrupted | None = None


def execute(
    decisions: Sequence[Decision],
    checkpoints: Checkpoints,
    listener: Listener,
    on_done: Callable[[str], object] = lambda _: None,
) -> dict[str, Outcome]:
    """After a failure, stages that are under way finish, and no other starts."""
    from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

    waiting = [decision for decision in decisions if decision.runs]
    unfinished = [decision.stage.name for decision in waiting]
    running: dict[Future[Outcome], str] = {}
    outcomes: dict[str, Outcome] = {}
    with ThreadPoolExecutor() as pool:
        while True:
            may_start = not cancel.requested() and not any(outcome.error for outcome in outcomes.values())
            for decision in list(waiting) if may_start else ():
                earlier = unfinished[: unfinished.index(decision.stage.name)]
                if all(name in decision.stage.overlaps for name in earlier):
                    waiting.remove(decision)
                    running[pool.submit(_run, decision, checkpoints, listener)] = decision.stage.name
            if not running:
                return outcomes
            # With a time-out, so that signal handlers get to run on Windows too.
            for future in wait(running, timeout=0.25, return_when=FIRST_COMPLETED).done:
                name = running.pop(future)
                outcomes[name] = future.result()
                unfinished.remove(name)
                if outcomes[name].state == "done":
                    on_done(name)


def execute_or_raise(decisions: Sequence[Decision], checkpoints: Checkpoints, listener: Listener) -> None:
    """For a temporary workdir, whose logs go with it: the end of a failed stage's is shown first."""
    with cancel.deferred_signals(), leftovers.owning(os.urandom(12).hex()):
        outcomes = execute(decisions, checkpoints, listener)
        cancel.check()
    for name, outcome in outcomes.items():
        if outcome.error:
            if outcome.log:
                # The last line is the error itself.
                listener.noted(name, "\n".join(tail_of(outcome.log, 8000).splitlines()[-15:-1]))
            raise outcome.error


def _run(decision: Decision, checkpoints: Checkpoints, listener: Listener) -> Outcome:
    stage, started = decision.stage, time.monotonic()
    checkpoint = Checkpoint(state="running", run=os.urandom(8).hex(), inputs=decision.inputs, started=time.time())
    error: XpubuildError | Interrupted | None = None
    log_path = None
    listener.started(stage.name, decision.reason)
    try:
        checkpoint.built_on = {name: found.run for name in stage.needs if (found := checkpoints.read(name))}
        log_path = checkpoints.new_log(stage.name)
        checkpoint.log = checkpoints.stored(log_path)
        with log_path.open("ab", buffering=0) as log:
            attempt = Attempt(stage.name, checkpoint, checkpoints, log, listener)
            try:
                attempt.write(f"# {stage.name}: {decision.reason}")
                # Before the old checkpoint goes, since steps may depend on it.
                steps = stage.steps()
                checkpoints.write(stage.name, checkpoint)
                for step in steps:
                    cancel.check()
                    run_step(step, attempt)
            except (XpubuildError, OSError) as failure:
                attempt.write(f"error: {failure}")
                raise
        checkpoint.state, checkpoint.seconds = "done", time.monotonic() - started
        checkpoints.write(stage.name, checkpoint)
    except Interrupted as interruption:
        checkpoint.state, error = "interrupted", interruption
    except XpubuildError as failure:
        checkpoint.state, error = "failed", failure
    except OSError as failure:
        checkpoint.state, error = "failed", from_os_error(failure)
    checkpoint.seconds = time.monotonic() - started
    if error:
        # On a full disk the checkpoint stays "running", which also means: run again.
        with contextlib.suppress(OSError):
            checkpoints.write(stage.name, checkpoint)
    listener.ended(stage.name, checkpoint.state, checkpoint.seconds)
    return Outcome(checkpoint.state, checkpoint.seconds, log_path, error)
