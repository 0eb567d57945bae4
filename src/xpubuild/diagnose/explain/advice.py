"""What the recipes say about a failure, and how that becomes a finding for the install at hand."""

import re
import shlex
from collections.abc import Mapping
from functools import cache
from itertools import chain
from typing import Annotated

import msgspec

from xpubuild.config.recipes import RECIPES, read_shipped
from xpubuild.config.schema import Data
from xpubuild.diagnose.explain.finding import UNKNOWN, Finding, PossibleCause

Kind = Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9-]+$")]

TABLES = RECIPES / "failures/tables"
_CAUSES = RECIPES / "failures/causes"
_ONE_CAUSE = "The log does not show why. The usual cause is this."
_SEVERAL_CAUSES = "The log does not show why. These are the usual causes, likeliest first."


class Advice(Data, frozen=True):
    """With `causes`, `cause` says only what the line means, and there is no `fix`.

    A `fix_if` whose condition holds then takes the place of the list.
    """

    kind: Kind
    cause: str = ""
    fix: str = ""
    fix_if: dict[str, str] = {}
    causes: tuple[str, ...] = ()
    # Causes that the log gives evidence for. They stand before the usual ones.
    causes_if: dict[str, tuple[str, ...]] = {}
    # A long list leaves the search to the reader.
    most_causes: Annotated[int, msgspec.Meta(ge=1)] = 5
    link: str = ""

    @property
    def every_cause(self) -> list[str]:
        return [*self.causes, *chain.from_iterable(self.causes_if.values())]


class Cause(Data, frozen=True):
    """One of the faults that can lie behind a line."""

    cause: str
    check: str
    fix: str
    check_if: dict[str, str] = {}
    fix_if: dict[str, str] = {}
    only_if: tuple[str, ...] = ("",)
    likelier_if: tuple[str, ...] = ()
    # Where `only_if` is neither shown nor ruled out, the cause may still fill a free place at the end.
    last_if: tuple[str, ...] = ()
    link: str = ""


class Facts(msgspec.Struct, frozen=True):
    """What is known beside the line: the signs that hold, and the values for the {names} in a text."""

    signs: frozenset[str] = frozenset()
    values: Mapping[str, str] = {}

    def joined(self, other: "Facts") -> "Facts":
        return Facts(self.signs | other.signs, {**self.values, **other.values})

    def meet(self, *conditions: str) -> bool:
        """Whether any of them holds. In "windows+!conda", the first sign must hold and the second must not."""
        return any(all(map(self._holds, re.findall(r"[^+]+", condition))) for condition in conditions)

    def text(self, general: str, special: Mapping[str, str] | None = None) -> str:
        """The first special text whose condition holds, or else the general one, with its {names} filled in."""
        return re.sub(r"`[^`]*`|[^`]+", self._filled, self._chosen(general, special or {}))

    def _chosen(self, general: str, special: Mapping[str, str]) -> str:
        for condition, text in special.items():
            if self.meet(condition):
                return text
        # A line alone often does not show its system.
        if "windows" in special and not self.meet("linux", "wsl"):
            return f"{general} On Windows: {special['windows']}"
        return general

    def _holds(self, sign: str) -> bool:
        if sign.startswith("!"):
            return sign[1:] not in self.signs
        return sign in self.signs

    def _filled(self, part: re.Match[str]) -> str:
        is_command = part[0].startswith("`")

        def value(name: re.Match[str]) -> str:
            if name[1] not in self.values:
                return name[0]
            # The value may come from a stranger's log, and the reader may paste the command.
            if is_command:
                return shlex.quote(self.values[name[1]])
            return self.values[name[1]]

        return re.sub(r"\{(\w+)\}", value, part[0])


@cache
def known_causes() -> dict[str, Cause]:
    causes: dict[str, Cause] = {}
    for path in sorted(_CAUSES.glob("*.toml")):
        causes |= read_shipped(path, dict[str, Cause])
    return causes


def finding_from(advice: Advice, facts: Facts, line: int, text: str) -> Finding:
    meaning = facts.text(advice.cause)
    if not advice.causes or facts.meet(*advice.fix_if):
        fix = facts.text(advice.fix, advice.fix_if)
        return Finding(advice.kind, line, text, meaning, fix, sure=advice.kind != UNKNOWN, link=advice.link)

    possible = [_worded(cause, facts) for cause in _likeliest(advice, facts)]
    meaning += " " + (_ONE_CAUSE if len(possible) == 1 else _SEVERAL_CAUSES)
    causes = _numbered([each.cause for each in possible])
    fixes = _numbered([f"{each.check} {each.fix}" for each in possible])
    return Finding(advice.kind, line, text, f"{meaning} {causes}", fixes, meaning=meaning, causes=possible)


def _likeliest(advice: Advice, facts: Facts) -> list[Cause]:
    evident = [name for condition, names in advice.causes_if.items() if facts.meet(condition) for name in names]
    usual = sorted(advice.causes, key=lambda name: not facts.meet(*known_causes()[name].likelier_if))
    causes = [known_causes()[name] for name in dict.fromkeys([*evident, *usual])]
    possible = [cause for cause in causes if facts.meet(*cause.only_if)]
    possible += [cause for cause in causes if cause not in possible and facts.meet(*cause.last_if)]
    # Signs that rule out every cause have misled, as a paste from two machines can.
    return (possible or causes)[: advice.most_causes]


def _worded(cause: Cause, facts: Facts) -> PossibleCause:
    return PossibleCause(
        cause=facts.text(cause.cause),
        check=facts.text(cause.check, cause.check_if),
        fix=facts.text(cause.fix, cause.fix_if),
        link=cause.link,
    )


def _numbered(texts: list[str]) -> str:
    return " ".join(f"({number}) {text}" for number, text in enumerate(texts, 1))
