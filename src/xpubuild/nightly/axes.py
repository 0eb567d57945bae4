"""The axes of a matrix: any option that chooses what is built."""

import re
from dataclasses import dataclass
from pathlib import Path

from xpubuild.redact import without_secrets
from xpubuild.spec import recipes
from xpubuild.spec.options import BUILD_FLAGS, BY_NAME
from xpubuild.spec.settings import settings_from
from xpubuild.spec.tables import as_list
from xpubuild.spec.user_options import UserOptions

# Cells are stored under their names. These begin a name, in this order, even where they have a single value.
NAMING_AXES = ("distro", "ref", "python", "arch", "profile")
AXES = tuple(dict.fromkeys([*NAMING_AXES, *(flag.name for flag in BUILD_FLAGS if flag.can_be_axis)]))


@dataclass(frozen=True)
class AxisValue:
    axis: str
    label: str  # as the reports show it
    options: UserOptions

    @property
    def short_label(self) -> str:
        if recipes.is_recipe_file(self.label):
            return Path(self.label).stem
        return self.label


def takes_as_axis(name: str, value: object) -> bool:
    """Whether a key at the top of the file is an axis. A list for a repeatable option is its one value there."""
    if name in NAMING_AXES:
        return True
    return name in AXES and isinstance(value, list) and BY_NAME[name].kind != "list"


def read_axis(axis: str, values: object, path: Path) -> list[AxisValue]:
    by_label = {}
    for value in as_list(values):
        found = _read_value(axis, value, path)
        by_label[found.label] = found
    return list(by_label.values())


def _read_value(axis: str, value: object, path: Path) -> AxisValue:
    attribute = BY_NAME[axis].attribute
    typed = getattr(settings_from({axis: value}, path).options, attribute)
    if axis == "distro" and not recipes.is_recipe_file(typed):
        typed = recipes.distro(typed).name
    if axis == "arch":
        typed = re.sub(r"\s*,\s*", ",", typed.lower())
    return AxisValue(axis, without_secrets(_label(axis, typed)), UserOptions(**{attribute: typed}))


def _label(axis: str, value: object) -> str:
    if value is True:
        return axis
    if value is False:
        return f"no-{axis}"
    if isinstance(value, tuple):
        return ",".join(value) or "none"
    return str(value)
