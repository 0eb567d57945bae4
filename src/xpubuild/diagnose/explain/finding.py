"""What `explain` reports. Its fields are the keys of the JSON."""

import msgspec

UNKNOWN = "unknown"
SOURCE_ERROR = "source-error"


class PossibleCause(msgspec.Struct):
    cause: str
    check: str
    fix: str
    link: str = ""


class Finding(msgspec.Struct):
    kind: str
    line: int
    text: str
    # These two are whole by themselves: they also hold, numbered, what `meaning` and `causes` hold.
    # `fix` is empty if nothing is known but the line.
    cause: str
    fix: str
    context: list[str] = []
    sure: bool = False
    link: str = ""
    meaning: str = ""
    causes: list[PossibleCause] = []
