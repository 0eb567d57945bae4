"""The names that reports give to facts, from recipes/reports.toml."""

import functools
import re

from xpubuild.spec.model import Data
from xpubuild.spec.recipes import RECIPES
from xpubuild.spec.tables import read_table, typed

_FILLERS = ("version", "versions", "id", "info")


class Vocabulary(Data, frozen=True):
    labels: dict[str, frozenset[str]]
    packages: dict[str, frozenset[str]]
    traces: dict[str, str]


@functools.cache
def vocabulary() -> Vocabulary:
    return typed(read_table(RECIPES / "reports.toml", "recipe"), Vocabulary, "reports.toml")


def facts_of_label(label: str) -> list[str]:
    words = re.findall(r"(?:[^\W_]|\+)+", re.sub(r"\([^()]*\)", " ", label.lower()))
    plain = " ".join(word for word in words if word not in _FILLERS)
    return [fact for fact, labels in vocabulary().labels.items() if plain in labels]


def facts_of_package(name: str) -> list[str]:
    return [fact for fact, names in vocabulary().packages.items() if name in names]
