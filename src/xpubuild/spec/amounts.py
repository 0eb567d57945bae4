"""Times and sizes as people write them, such as "90min" and "50G". `label` names the value's place in an error."""

import re

from xpubuild.errors import UsageError
from xpubuild.files import GIGABYTE

_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3600}
_BYTES = {"k": GIGABYTE >> 20, "m": GIGABYTE >> 10, "g": GIGABYTE, "t": GIGABYTE << 10}


def as_seconds(value: object, label: str) -> float:
    return _amount(value, _SECONDS, label, '"90min" or "6h"')


def as_bytes(value: object, label: str) -> float:
    return _amount(value, _BYTES, label, '"50G"')


def _amount(value: object, units: dict[str, int], label: str, example: str) -> float:
    parts = re.fullmatch(r"(\d+(?:\.\d+)?) ?([a-z]+?)(?:i?b)?", str(value).strip().lower())
    if not parts or parts[2] not in units or not float(parts[1]):
        raise UsageError(f"{label} is `{value}`.", f"Give it with a unit, such as {example}.")
    return float(parts[1]) * units[parts[2]]
