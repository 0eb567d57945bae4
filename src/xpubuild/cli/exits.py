"""The one place where errors become exit codes."""

import signal
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from invoke import Exit

from xpubuild.cli import output
from xpubuild.errors import Interrupted, XpubuildError, as_failure


def reported(error: XpubuildError) -> Exit:
    """Shows the error, and gives what to raise for it."""
    output.error(error)
    output.unfinished("failed", error=error.message, fix=error.fix)
    return Exit(code=error.exit_code)


@contextmanager
def errors_as_exits() -> Iterator[None]:
    """The signal handlers are put back at the end, since another task may follow."""
    on_interrupt, on_terminate = signal.getsignal(signal.SIGINT), signal.signal(signal.SIGTERM, _stop)
    try:
        yield
    except (KeyboardInterrupt, Interrupted) as interruption:
        output.complain("Interrupted.")
        output.unfinished("interrupted")
        raise Exit(code=getattr(interruption, "exit_code", 128 + signal.SIGINT)) from interruption
    except Exception as caught:
        if not isinstance(caught, XpubuildError | OSError):
            output.complain(traceback.format_exc())
        raise reported(as_failure(caught)) from caught
    finally:
        signal.signal(signal.SIGINT, on_interrupt)
        signal.signal(signal.SIGTERM, on_terminate)


def _stop(number: int, _frame: FrameType | None) -> None:
    raise Interrupted(number)
