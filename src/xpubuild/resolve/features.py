"""Which features of the official wheel a build will have, and why it lacks the others."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import msgspec

from xpubuild.config.recipes import numbers
from xpubuild.config.schema import FeatureRecipe, Gap, Platform, Release
from xpubuild.config.values import FALSE, TRUE
from xpubuild.resolve.variables import applies


@dataclass(frozen=True)
class Feature:
    name: str
    recipe: FeatureRecipe
    official: bool
    built: bool
    reason: str = ""  # why those two differ
    variables: dict[str, str] = field(default_factory=dict)


class Conditions(msgspec.Struct, frozen=True):
    platform: Platform
    conditions: Collection[str]
    variables: Mapping[str, str]
    users_variables: Collection[str]
    gcc: str  # empty if it is unknown
    has_component: Callable[[str], bool]

    def has_gap(self, gap: Gap) -> bool:
        if not applies(gap.when, self.conditions) or any(name in self.users_variables for name in gap.unless_set):
            return False
        if gap.turned_off and self.variables.get(gap.turned_off, "").lower() not in FALSE:
            return False
        if gap.given and gap.given not in self.users_variables:
            return False
        if gap.gcc_before and numbers(self.gcc) >= numbers(gap.gcc_before):
            return False
        return not (gap.without and self.has_component(gap.without))


def choose_features(release: Release, conditions: Conditions) -> tuple[Feature, ...]:
    features = tuple(_feature(name, recipe, conditions) for name, recipe in release.features.items())
    if not release.overlay:
        return features
    # A project that is only built like PyTorch has no official wheel, but may imitate parts of one on Linux.
    if conditions.platform != "linux":
        return ()
    return tuple(feature for feature in features if feature.official and feature.name in release.rehearsed_features)


def gcc_for_features(release: Release, platform: Platform) -> str:
    """The oldest gcc that loses none of the official features, or nothing if any will do."""
    official = [feature for feature in release.features.values() if platform in feature.official]
    versions = [gap.gcc_before for feature in official for gap in feature.gaps.values()]
    return max(versions, key=numbers, default="")


def _feature(name: str, recipe: FeatureRecipe, conditions: Conditions) -> Feature:
    official = conditions.platform in recipe.official
    opted_in = conditions.variables.get(recipe.opt_in, "").lower() in TRUE
    if not (official or opted_in):
        return Feature(name, recipe, official=False, built=False)
    gap = next(filter(conditions.has_gap, recipe.gaps.values()), None)
    if gap and official:
        return Feature(name, recipe, official=True, built=False, reason=gap.reason, variables=gap.variables)
    if gap:
        return Feature(name, recipe, official=False, built=False)
    if official:
        return Feature(name, recipe, official=True, built=True)
    return Feature(name, recipe, official=False, built=True, reason=f"{recipe.opt_in} turns it on.")
