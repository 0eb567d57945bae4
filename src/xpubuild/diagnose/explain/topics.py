"""What a message that no narrow rule knows is about, and so which causes to list first."""

import re
from functools import cache
from typing import Annotated

import msgspec

from xpubuild.config.recipes import read_shipped
from xpubuild.config.schema import Data
from xpubuild.diagnose.explain.advice import TABLES, Advice
from xpubuild.diagnose.explain.search import Place

# The names of directories say what is installed, and not what went wrong.
_DIRECTORIES = r"(?<!\S)\S*[\\/]"
_ALWAYS = ""
# The source line, and the marks that Python draws under it.
_QUOTED_LINES = 2


class Topic(Data, frozen=True):
    words: str
    causes: Annotated[tuple[str, ...], msgspec.Meta(min_length=1, max_length=2)]


class _Table(Data, frozen=True):
    row: list[Topic]


@cache
def table() -> _Table:
    return read_shipped(TABLES / "topics.toml", _Table)


def with_topic(advice: Advice, place: Place) -> Advice:
    """The advice, with the causes of the message's topic before its usual ones."""
    message = re.sub(_DIRECTORIES, "", _message(place))
    for topic in table().row:
        if re.search(topic.words, message, re.IGNORECASE):
            return msgspec.structs.replace(advice, causes_if={**advice.causes_if, _ALWAYS: topic.causes})
    return advice


def _message(place: Place) -> str:
    # An uncaught C++ exception has only its type in the first line, and its text in the next.
    if place.after and "what():" in place.after[0]:
        return place.after[0]
    # An assertion without a message is told by its condition, which the traceback quotes.
    if place.line.endswith("AssertionError"):
        return " ".join(line for line in place.before[-_QUOTED_LINES:] if "assert " in line)
    return place.line
