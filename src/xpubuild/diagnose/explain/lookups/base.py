"""What all look-ups share."""

import re
from typing import Generic, TypeVar

import msgspec

from xpubuild.config.schema import Data
from xpubuild.diagnose.explain.advice import Advice, Facts

R = TypeVar("R", bound="Row")


class Row(Data, frozen=True):
    advice: str
    # In place of the advice's own kind.
    kind: str = ""


class Lead(msgspec.Struct, frozen=True):
    advice: Advice
    facts: Facts


class Table(Data, Generic[R], frozen=True):
    """The first row that fits counts. It names one of the table's pieces of advice."""

    row: list[R]
    advice: dict[str, Advice]

    def lead(self, row: R, **values: str) -> Lead:
        advice = self.advice[row.advice]
        return Lead(msgspec.structs.replace(advice, kind=row.kind or advice.kind), Facts(values=values))


def fits(expression: str, text: str) -> bool:
    return re.search(expression, text) is not None
