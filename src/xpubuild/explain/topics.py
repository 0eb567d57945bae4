"""What a message that no narrow rule knows is about, and so which causes to list first."""

import re
from functools import cache
from typing import Annotated

import msgspec

from xpubuild.explain.advice import TABLES, Advice, read_knowledge
from xpubuild.explain.search import Place
from xpubuild.spec.model import Data

# The names of folders say what is installed, and not what went wrong.
_FOLDERS = r"(?<!\S)\S*[\\/]"
_ALWAYS = ""


class Topic(Data, frozen=True):
    words: str
    causes: Annotated[tuple[str, ...], msgspec.Meta(min_length=1, max_length=2)]


class _Table(Data, frozen=True):
    row: list[Topic]


@cache
def table() -> _Table:
    return read_knowledge(TABLES / "topics.toml", _Table)


def with_topic(advice: Advice, place: Place) -> Advice:
    """The advice, with the causes of the message's topic before its usual ones."""
    message = _message(place)
    for topic in table().row:
        if re.search(topic.words, message, re.IGNORECASE):
            return msgspec.structs.replace(advice, causes_if={**advice.causes_if, _ALWAYS: topic.causes})
    return advice


def _message(place: Place) -> str:
    # An uncaught C++ exception has only its type in the first line, and its text in the next.
    text = next((line for line in place.after[:1] if "what():" in line), place.line)
    return re.sub(_FOLDERS, "", text)
