"""The errors that users can meet. Each says what happened and what to do next."""

import difflib
import errno
from collections.abc import Iterable


class XpubuildError(Exception):
    """Work was started and failed."""

    exit_code = 1

    def __init__(self, message: str, fix: str = "") -> None:
        super().__init__(message)
        self.message = message
        self.fix = fix


class UsageError(XpubuildError):
    """A wrong flag, file or combination."""

    exit_code = 2


class HostNotReady(XpubuildError):
    """The host lacks something, or consent is missing."""

    exit_code = 3


class WorkdirBusy(XpubuildError):
    exit_code = 4


class Interrupted(BaseException):
    """SIGINT or SIGTERM arrived. It is not an Exception, so that no retry loop swallows it."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.exit_code = 128 + signal_number


def nearest(name: str, valid: Iterable[str], otherwise: str = "") -> str:
    """Advice for a name that is not valid: the likeliest ones, or else `otherwise`, or else all of them."""
    names = list(valid)
    close = difflib.get_close_matches(name.lower(), names, n=3, cutoff=0.6)
    if close:
        return f"Did you mean {' or '.join(close)}?"
    return otherwise or f"Choose from: {', '.join(names)}."


def from_os_error(error: OSError) -> XpubuildError:
    """A full disk or a missing permission is no bug of ours, so it gets advice and no traceback."""
    problem = str(error.strerror or error)
    if error.filename:
        problem += f": {error.filename}"
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        place = "on the disk that holds that file" if error.filename else "in the workdir, the cache or TMPDIR"
        return XpubuildError(problem, f"Free some space {place}, and run this again.")
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return XpubuildError(problem, "Make it writable, or choose another --workdir or --cache-dir.")
    return XpubuildError(problem, "Fix that, and run this again.")


def as_failure(error: Exception) -> XpubuildError:
    if isinstance(error, XpubuildError):
        return error
    if isinstance(error, OSError):
        return from_os_error(error)
    return XpubuildError(
        f"xpubuild met an error that it did not expect: {type(error).__name__}: {error}",
        "That is a bug in xpubuild. Please report it, with the traceback.",
    )
