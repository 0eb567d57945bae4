"""A build's features as far as is known: what the spec promises, less what configure then lacked."""

from dataclasses import replace

from xpubuild.environment.build import Build
from xpubuild.resolve.features import Feature

_NOT_IN_THIS_SOURCE = "CMake left it out of this source, which is not the release's own. See the configure stage's log."


def features_of(build: Build, is_configured: bool) -> list[Feature]:
    lacking = build.results.configure().lacking if is_configured else []
    return [_left_out(feature) if feature.name in lacking else feature for feature in build.spec.features]


def _left_out(feature: Feature) -> Feature:
    return replace(feature, built=False, reason=_NOT_IN_THIS_SOURCE if feature.official else "")


def gaps_in_words(build: Build, features: list[Feature]) -> list[str]:
    # Whoever asks for a CPU build expects no likeness.
    if not build.spec.toolchain:
        return []
    lacking = [feature for feature in features if feature.official and not feature.built]
    return [f"Unlike the official wheel, this one has no {item.recipe.title}. {item.reason}" for item in lacking]


def as_json(features: list[Feature]) -> list[dict[str, object]]:
    keys = ("name", "official", "built", "reason")
    return [{key: getattr(feature, key) for key in keys} for feature in features]
