"""Turns any exception into an error that a user can act on."""

from xpubuild.errors import XpubuildError, from_os_error


def as_failure(error: Exception) -> XpubuildError:
    if isinstance(error, XpubuildError):
        return error
    if isinstance(error, OSError):
        return from_os_error(error)
    return XpubuildError(
        f"xpubuild met an error that it did not expect: {type(error).__name__}: {error}",
        "That is a bug in xpubuild. Please report it, with the traceback.",
    )
