"""Numbers and lines as people read them."""

import re
import textwrap
from collections.abc import Iterable

# Stands for a space at which no line may be folded. A real no-break space, as in a path, must come through.
GLUE = "\uffff"


def counted(number: int, noun: str, plural: str = "") -> str:
    if number == 1:
        return f"1 {noun}"
    return f"{number} {plural or noun + 's'}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f} s"
    minutes, rest = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {rest:02} s"
    return f"{minutes // 60} h {minutes % 60:02} min"


def at_most(count: int, reasons: list[str]) -> str:
    """The first of them in their order, and how many more there are."""
    if len(reasons) > count:
        reasons = [*reasons[:count], f"and {len(reasons) - count} more"]
    return "; ".join(reasons)


def some_of(names: Iterable[str]) -> str:
    """The first three, and how many more there are."""
    ordered = sorted(names)
    if len(ordered) <= 3:
        return ", ".join(ordered)
    return f"{', '.join(ordered[:3])} and {len(ordered) - 3} more"


def wrap(text: str, width: int, first: str, rest: str, *, break_words: bool = False) -> list[str]:
    """`first` starts the first line, and `rest` each further one."""
    # A command stays on one line, so that it can be copied, if it fits there with its indent and punctuation.
    longest_command = width - len(rest) - 5

    def glued(command: re.Match[str]) -> str:
        return command[0].replace(" ", GLUE) if len(command[1]) <= longest_command else command[0]

    # An address that is cut in two cannot be followed.
    breaks = break_words and not text.startswith("https://")
    wrapper = textwrap.TextWrapper(width, first, rest, break_long_words=breaks, break_on_hyphens=False)
    return [line.replace(GLUE, " ") for line in wrapper.wrap(re.sub(r"`([^`]+)`", glued, text))]
