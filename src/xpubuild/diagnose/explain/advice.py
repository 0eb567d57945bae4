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
from xpubuild.diagnose.explain.finding import Finding, PossibleCause

Kind = Annotated[str, msgspec.Meta(pattern=r"^[a-z0-9-]*$")]

TABLES = RECIPES / "failures/tables"
_CAUSES = RECIPES / "failures/causes"


class Advice(Data, frozen=True):
    """With `causes`, `cause` says only what the line means, and there is no `fix`.

    A `fix_if` whose condition holds then takes the place of the list.
    """

    kind: Kind = ""
    cause: str = ""
    # The line arises in no other way than `cause` says.
    sure: bool = False
    fix: str = ""
    fix_if: dict[str, str] = {}
    causes: tuple[str, ...] = ()
    # Causes that the log gives evidence for. They stand before the usual ones.
    causes_if: dict[str, tuple[str, ...]] = {}
    link: str = ""

    @property
    def every_cause(self) -> list[str]:
        return [*self.causes, *chain.from_iterable(self.causes_if.values())]


class Cause(Data, frozen=True):
    """One of the faults that can lie behind a line. The first sentence of `cause` must do alone, on one line."""

    cause: str
    check: str
    fix: str
    check_if: dict[str, str] = {}
    fix_if: dict[str, str] = {}
    only_if: tuple[str, ...] = ("",)
    likelier_if: tuple[str, ...] = ()
    # Most faults show only when a program runs.
    breaks_builds: bool = False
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
        return Finding(advice.kind, line, text, meaning, fix, sure=advice.sure, link=advice.link)

    possible = [_worded(cause, facts) for cause in _likeliest(advice, facts)]
    if not possible:
        return Finding(advice.kind, line, text, meaning, "")
    causes = _numbered([each.cause for each in possible])
    fixes = _numbered([f"{each.check} {each.fix}" for each in possible])
    return Finding(
        advice.kind, line, text, f"{meaning} Likeliest first: {causes}", fixes, meaning=meaning, causes=possible
    )


def _likeliest(advice: Advice, facts: Facts) -> list[Cause]:
    evident = [name for condition, names in advice.causes_if.items() if facts.meet(condition) for name in names]
    usual = sorted(advice.causes, key=lambda name: not facts.meet(*known_causes()[name].likelier_if))
    causes = [known_causes()[name] for name in dict.fromkeys([*evident, *usual])]
    if facts.meet("in-build"):
        causes = [cause for cause in causes if cause.breaks_builds]
    return [cause for cause in causes if facts.meet(*cause.only_if)]


def _worded(cause: Cause, facts: Facts) -> PossibleCause:
    return PossibleCause(
        cause=facts.text(cause.cause),
        check=facts.text(cause.check, cause.check_if),
        fix=facts.text(cause.fix, cause.fix_if),
        link=cause.link,
    )


def _numbered(texts: list[str]) -> str:
    return " ".join(f"({number}) {text}" for number, text in enumerate(texts, 1))
