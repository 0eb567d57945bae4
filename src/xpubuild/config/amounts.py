"""Durations and sizes as people write them, such as "1h30m" and "50G". `label` names the value's place in an error."""

import re

from xpubuild.config.flags import Form
from xpubuild.errors import UsageError

_NUMBER = r"([0-9]+(?:\.[0-9]+)?) ?"
# By the first letter of the unit.
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTES = {"k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}

DURATION = Form(rf"(?i)(?:{_NUMBER}(?:s|min|m|h|d) ?)+", "a duration with a unit, such as 90min or 1h30m")
SIZE = Form(rf"(?i){_NUMBER}[kmgt]i?b?", "a size with a unit, such as 20G")


def as_seconds(value: object, label: str) -> float:
    return _positive(value, label, DURATION, _SECONDS)


def as_bytes(value: object, label: str) -> float:
    return _positive(value, label, SIZE, _BYTES)


def bytes_in(size: str) -> float:
    """For a text that has the form SIZE. G, GB and GiB all mean 1024 M."""
    return _sum(size, _BYTES)


def _positive(value: object, label: str, form: Form, units: dict[str, int]) -> float:
    text = str(value).strip()
    if not re.fullmatch(form.pattern, text) or not _sum(text, units):
        raise UsageError(f"{label} cannot be `{value}`.", f"Give {form.description}.")
    return _sum(text, units)


def _sum(text: str, units: dict[str, int]) -> float:
    return sum(float(number) * units[unit] for number, unit in re.findall(rf"{_NUMBER}([a-z])", text.lower()))
